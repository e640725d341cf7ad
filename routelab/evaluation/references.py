"""The costs that gaps are measured against: best-known values where supplied, else PyVRP's."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from routelab.config.scoring import ScoringSettings
from routelab.evaluation.solver_cache import Progress, solver_costs
from routelab.evaluation.supplied import named_references, supplied_references
from routelab.instances.datasets import Dataset


@dataclass(frozen=True)
class References:
    costs: NDArray[np.float64]  # (instance,), in the dataset's order; NaN where there is none
    sources: list[str | None]  # a file's name, or the solver with its iterations
    notices: list[str]  # supplied solutions that are wrong, and so unused


def reference_costs(
    dataset: Dataset, scoring: ScoringSettings, workers: int = 1, progress: Progress | None = None
) -> References:
    if scoring.reference == "none":
        return References(np.full(len(dataset), np.nan), [None] * len(dataset), [])
    notices: list[str] = []
    if scoring.reference == "auto":
        supplied = supplied_references(dataset, notices)
    else:
        supplied = named_references(dataset, Path(scoring.reference).expanduser())
    singles = (part.instances[row : row + 1] for part in dataset.parts for row in range(len(part.names)))
    unknown = [instance for instance, known in zip(singles, supplied, strict=True) if known is None]
    solved = iter(solver_costs(unknown, scoring.reference_iterations, workers, progress))
    costs, sources = zip(*(known or next(solved) for known in supplied), strict=True)
    return References(np.array(costs), list(sources), list(dict.fromkeys(notices)))
