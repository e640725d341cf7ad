"""What an instance holds besides its coordinates."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

Per = Literal["node", "instance"]
Unit = Literal["number", "length", "load", "count", "switch"]
_TYPES = {"number": np.float64, "length": np.float64, "load": np.int64, "count": np.int64, "switch": np.bool_}


@dataclass(frozen=True)
class Field:
    """A value for each node, the depot included, or for each instance.

    A `length` is in the units of the coordinates, as times are, and is rescaled with them. A `load` is a
    whole number up to the capacity, which the rules get in a narrow type. A `count` is any whole number.
    """

    name: str
    per: Per = "node"
    unit: Unit = "number"
    _: KW_ONLY
    neutral: float | None = None  # the value that has no effect; without one, data must give the field
    least: float = 0.0
    hidden: bool = False  # seen only on arrival, so that no decoding may try several tours
    in_batch: bool = True  # False for a field that the rules never read

    def __post_init__(self) -> None:
        for key, value, choices in (("per", self.per, get_args(Per)), ("unit", self.unit, get_args(Unit))):
            if value not in choices:
                raise ValueError(f"the field {self.name} has {key}={value!r}; choose {' or '.join(choices)}")

    @property
    def dtype(self) -> Any:
        return _TYPES[self.unit]

    def shape(self, count: int, nodes: int) -> tuple[int, ...]:
        return (count, nodes) if self.per == "node" else (count,)

    def filled(self, values: ArrayLike, count: int, nodes: int, depots: int) -> NDArray[Any]:
        """From one value for all, or from the customers' alone: the depot then gets the neutral one, or 0."""
        values, filled = np.asarray(values), np.full(self.shape(count, nodes), self.neutral or 0, self.dtype)
        without_depot = self.per == "node" and values.shape == (count, nodes - depots)
        given = filled[..., depots * without_depot :]
        try:
            given[...] = values
        except ValueError:
            shapes = f"{values.shape}, not {filled.shape}"
            raise ValueError(f"{self.name} has shape {shapes}: one for each {self.per}") from None
        if self.dtype != np.float64 and values.dtype != self.dtype and (given != values).any():
            wrong = np.broadcast_to(values, given.shape)[given != values][0]
            raise ValueError(f"{self.name} has the unit {self.unit}, so it cannot be {wrong:g}")
        return filled
