"""The costs that gaps are measured against: best-known values where supplied, else a solver's."""

from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from routelab.config.scoring import ScoringSettings
from routelab.errors import InputError
from routelab.evaluation.solver import BUILT_IN, Solver
from routelab.evaluation.solver_cache import cached_reference, solved_references
from routelab.evaluation.supplied import Reference, is_cost_table, named_references, supplied_references
from routelab.instances.datasets import Dataset
from routelab.instances.types import Instances


@dataclass(frozen=True)
class References:
    costs: NDArray[np.float64]  # (instance,), in the dataset's order; NaN where there is none
    sources: list[str | None]  # a file's name, or the solver with its effort
    notices: list[str]  # such as supplied solutions that are wrong, and so unused


class PendingReferences:
    """A test's references while they are found: in the user's files, then in the cache, then by solving."""

    def __init__(self, dataset: Dataset, scoring: ScoringSettings, solver: Solver = BUILT_IN) -> None:
        self.dataset, self.scoring, self.solver = dataset, scoring, solver
        self._notices: list[str] = []
        self._known: list[Reference | None] = [None] * len(dataset)
        self.unsolved: dict[int, Instances] = {}  # single instances, by their place in the dataset
        if scoring.reference == "auto":
            self._begin_auto()
        elif scoring.reference != "none":
            file = Path(scoring.reference).expanduser()
            if solver.plugin_problem and not is_cost_table(file):
                raise InputError(
                    f"{file}: files of tours are read as solutions of a built-in problem; for the"
                    f" {solver.plugin_problem}, give a table of costs"
                )
            self._known = named_references(dataset, file)

    def _begin_auto(self) -> None:
        """Files beside the data may solve another problem on the same points, such as a CVRP for an SDVRP."""
        dataset, solver = self.dataset, self.solver
        if not all(solver.model(part.instances[:1]) for part in dataset.parts):
            self._notices.append(
                f"the {solver.plugin_problem or dataset.problem} has no solver, so costs are compared and"
                " there are no gaps; a file of costs can be given as the reference"
            )
            return
        if not solver.plugin_problem:
            self._known = supplied_references(dataset, self._notices)
        rows = ((part.instances, row) for part in dataset.parts for row in range(len(part.names)))
        self.unsolved = {
            place: instances[row : row + 1]
            for place, (instances, row) in enumerate(rows)
            if self._known[place] is None
        }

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
            if reference := cached_reference(instance, self.scoring.reference_iterations, self.solver):
                self.add(place, reference)

    def solving(self, workers: int) -> Generator[None, None, None]:
        """Yields after each instance."""
        solved = solved_references(
            list(self.unsolved.values()), self.scoring.reference_iterations, self.solver, workers
        )
        for place, reference in zip(list(self.unsolved), solved, strict=True):
            self.add(place, reference)
            yield


def reference_costs(
    dataset: Dataset, scoring: ScoringSettings, workers: int = 1, solver: Solver = BUILT_IN
) -> References:
    pending = PendingReferences(dataset, scoring, solver)
    pending.add_cached()
    for _ in pending.solving(workers):
        pass
    return pending.so_far
