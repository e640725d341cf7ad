"""The costs that gaps are measured against: best-known values where supplied, else a solver's."""

from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from routelab.config.scoring import ScoringSettings
from routelab.evaluation.solver_cache import cached_reference, solved_references
from routelab.evaluation.supplied import Reference, named_references, supplied_references
from routelab.instances.datasets import Dataset
from routelab.instances.types import Instances


@dataclass(frozen=True)
class References:
    costs: NDArray[np.float64]  # (instance,), in the dataset's order; NaN where there is none
    sources: list[str | None]  # a file's name, or the solver with its effort
    notices: list[str]  # such as supplied solutions that are wrong, and so unused


class PendingReferences:
    """A test's references while they are found: in the user's files, then in the cache, then by solving."""

    def __init__(self, dataset: Dataset, scoring: ScoringSettings) -> None:
        self.dataset, self.scoring = dataset, scoring
        self._notices: list[str] = []
        self._known: list[Reference | None] = [None] * len(dataset)
        self.unsolved: dict[int, Instances] = {}  # single instances, by their place in the dataset
        if scoring.reference == "auto":
            self._known = supplied_references(dataset, self._notices)
            rows = ((part.instances, row) for part in dataset.parts for row in range(len(part.names)))
            self.unsolved = {
                place: instances[row : row + 1]
                for place, (instances, row) in enumerate(rows)
                if self._known[place] is None
            }
        elif scoring.reference != "none":
            self._known = named_references(dataset, Path(scoring.reference).expanduser())

    @property
    def so_far(self) -> References:
        costs = np.array([known[0] if known else np.nan for known in self._known])
        return References(
            costs, [known and known[1] for known in self._known], list(dict.fromkeys(self._notices))
        )

    def add(self, place: int, reference: Reference) -> None:
        self._known[place] = reference
        del self.unsolved[place]

    def add_cached(self) -> None:
        for place, instance in list(self.unsolved.items()):
            if reference := cached_reference(instance, self.scoring.reference_iterations):
                self.add(place, reference)

    def solving(self, workers: int) -> Generator[None, None, None]:
        """Yields after each instance."""
        solved = solved_references(list(self.unsolved.values()), self.scoring.reference_iterations, workers)
        for place, reference in zip(list(self.unsolved), solved, strict=True):
            self.add(place, reference)
            yield


def reference_costs(dataset: Dataset, scoring: ScoringSettings, workers: int = 1) -> References:
    pending = PendingReferences(dataset, scoring)
    pending.add_cached()
    for _ in pending.solving(workers):
        pass
    return pending.so_far
