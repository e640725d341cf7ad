"""What a reader is given, and what it returns. Nothing in the latter is checked yet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from routelab.instances.fields import Field
from routelab.instances.types import DistanceRule


class Request(NamedTuple):
    path: Path
    fields: Mapping[str, Field]  # of the policy's problem, where that is known
    capacity: int | None  # for a table of stops
    depots: int  # of the policy's problem, or else 1


class StopNames(NamedTuple):
    names: list[str]
    separator: str  # of the table's fields, which its owner's spreadsheet expects


@dataclass(frozen=True)
class Claim:
    """What one file says about one instance: a cost, a tour, or both."""

    file: Path
    cost: float | None
    tour: NDArray[np.int64] | None = None  # as the checker takes it

    def agrees_with(self, cost: float) -> bool:
        """Whether `cost` is the stated one, allowing for few printed digits and for float32."""
        if self.cost is None:
            return True
        decimals = len(np.format_float_positional(self.cost).partition(".")[2])
        relative = 0 if cost.is_integer() or self.cost.is_integer() else 1e-5
        return abs(cost - self.cost) <= max(10.0 ** -max(decimals, 2), relative * abs(cost))


@dataclass(frozen=True)
class NamedArrays:
    """Instances of one size. A depot is node 0, and the fields have the names that problems give them."""

    coordinates: NDArray[np.float64]  # (instance, node, 2)
    fields: dict[str, NDArray[np.float64]]  # (instance, node) or (instance,)
    distance: DistanceRule = "exact"
    claims: Sequence[Claim | None] = ()  # the file's own solution of each instance
    notices: Sequence[str] = ()
    # The rest is for a single instance, as opposed to the rows of a set.
    name: str | None = None  # empty where it goes by its file's name
    labels: NDArray[Any] | None = None  # what the file calls each node
    depot: int = 0  # its zero-based place in the file; the other nodes keep their order behind it
    stop_names: StopNames | None = None
    once_refused: bool = False  # commit 03164af refused such a file, which a test's key must show


def cut_notice(text: str) -> list[str]:
    """Anywhere else a cut loses a whole row or a field."""
    return ["ends in a number, with no EOF or line break; check that it is whole"] * text[-1:].isdigit()
