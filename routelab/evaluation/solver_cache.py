"""PyVRP's tours on disk, one file an instance, shared by all of a user's processes."""

import json
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
from filelock import FileLock
from joblib import Parallel, delayed  # type: ignore[import-untyped]

from routelab.errors import InputError
from routelab.evaluation.solver import REVISION, default_iterations, solve_one
from routelab.files import cache_folder, replacing
from routelab.instances.datasets import instance_hashes
from routelab.instances.types import Instances
from routelab.problems.checker import InfeasibleTour, checked_costs

# Called with the instances solved so far and the number to solve.
Progress = Callable[[int, int], None]


def solver_costs(
    instances: Sequence[Instances], iterations: int | None, workers: int, progress: Progress | None = None
) -> list[tuple[float, str]]:
    """The cost and its source for each single instance, solving only those that the cache lacks."""
    root = cache_folder()
    release = version("pyvrp")
    folder = root / f"references-{REVISION}" / f"pyvrp-{release}"
    jobs = []
    for instance in instances:
        [digest], effort = instance_hashes(instance), iterations or default_iterations(instance)
        jobs.append((instance, effort, folder / digest[:2] / f"{digest[2:32]}-{effort}.json"))
    costs = [_stored_cost(instance, path) for instance, _, path in jobs]
    missing = [place for place, cost in enumerate(costs) if cost is None]
    if progress and missing:
        progress(0, len(missing))
    # joblib's processes, unlike those of multiprocessing, do not run the user's script again.
    pool = Parallel(max(1, min(workers, len(missing))), return_as="generator", idle_worker_timeout=10)
    try:
        for done, cost in enumerate(pool(delayed(_solved_cost)(*jobs[place]) for place in missing)):
            costs[missing[done]] = cost
            if progress:
                progress(done + 1, len(missing))
    except OSError as error:
        raise InputError(
            f"{root}: cannot store references ({error.strerror}); set ROUTELAB_CACHE to another folder"
        ) from None
    return [
        (float(cost or 0), f"PyVRP {release}, {effort} iterations")
        for cost, (_, effort, _) in zip(costs, jobs, strict=True)
    ]


def _stored_cost(instance: Instances, path: Path) -> float | None:
    """The cache holds tours, not costs, so a damaged entry fails the check and is solved again."""
    try:
        return float(checked_costs(instance, np.array([json.loads(path.read_bytes())], np.int64))[0])
    except (OSError, ValueError, TypeError, OverflowError, InfeasibleTour):
        return None


def _solved_cost(instance: Instances, iterations: int, path: Path) -> float:
    path.parent.mkdir(parents=True, exist_ok=True)
    # A process that wants the same instance waits here, and then finds it stored.
    with FileLock(path.parent / "lock"):
        if (cost := _stored_cost(instance, path)) is not None:
            return cost
        tour = solve_one(instance, iterations)
        with replacing(path) as draft:
            draft.write_text(json.dumps(tour))
    return float(checked_costs(instance, np.array([tour]))[0])
