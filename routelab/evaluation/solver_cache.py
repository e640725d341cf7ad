"""Solvers' tours on disk, one file an instance, shared by all of a user's processes."""

import json
import re
import signal
from collections.abc import Generator, Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from joblib import Parallel, delayed  # type: ignore[import-untyped]

from routelab.errors import InputError
from routelab.evaluation.solver import BUILT_IN, Solver
from routelab.evaluation.supplied import Reference
from routelab.files import cache_folder, replacing
from routelab.instances.datasets import instance_hashes
from routelab.instances.types import Instances
from routelab.problems.checker import InfeasibleTour

# Part of the cache's key: raise it with any change that alters a solver's tours.
REVISION = 1


def cached_reference(
    instance: Instances, iterations: int | None, solver: Solver = BUILT_IN
) -> Reference | None:
    return _Entry(cache_folder(), instance, iterations, solver).read()


def solved_references(
    instances: Sequence[Instances], iterations: int | None, solver: Solver = BUILT_IN, workers: int = 1
) -> Generator[Reference, None, None]:
    """A reference for each single instance, in order. Each is in the cache before it is yielded."""
    root, workers = cache_folder(), max(1, min(workers, len(instances)))
    # joblib's processes, unlike those of multiprocessing, do not run the user's script again.
    # A terminal sends Ctrl-C to them too, and it is for this process to end them.
    pool = Parallel(
        workers,
        return_as="generator",
        idle_worker_timeout=10,
        initializer=signal.signal,
        initargs=(signal.SIGINT, signal.SIG_IGN),
    )
    try:
        yield from pool(delayed(_solve)(root, instance, iterations, solver) for instance in instances)
    except OSError as error:
        raise InputError(
            f"{root}: cannot store references ({error.strerror}); set ROUTELAB_CACHE to another folder"
        ) from None


def _solve(root: Path, instance: Instances, iterations: int | None, solver: Solver) -> Reference:
    return _Entry(root, instance, iterations, solver).read_or_solve()


class _Entry:
    """One instance's place in the cache. A tour that is proven optimal serves every effort."""

    def __init__(self, root: Path, instance: Instances, iterations: int | None, solver: Solver) -> None:
        if (model := solver.model(instance)) is None:
            raise InputError(
                f"{solver.plugin_problem}: reference_model gives a model for only some instances"
            )
        self._instance, self._solver, self._model = instance, solver, model
        self._iterations, [self._digest] = model.iterations(iterations), instance_hashes(instance)
        name = re.sub(r"[^\w.]+", "-", model.solver.lower()).strip(".")
        self._folder = root / f"references-{REVISION}" / solver.key / name / self._digest[:2]

    def read(self) -> Reference | None:
        """The cache holds tours, not costs, so a damaged entry fails the check and is solved again."""
        for optimal in (True, False):
            with suppress(OSError, ValueError, TypeError, OverflowError, InfeasibleTour):
                return self._checked(json.loads(self._path(optimal).read_bytes()), optimal)
        return None

    def read_or_solve(self) -> Reference:
        self._folder.mkdir(parents=True, exist_ok=True)
        # A process that wants the same instance waits here, and then finds it stored.
        with FileLock(self._folder / "lock"):
            if reference := self.read():
                return reference
            with self._solver.blamed():
                nodes, optimal = self._model.solve(self._iterations)
                reference = self._checked(nodes, optimal)
            with replacing(self._path(optimal)) as draft:
                draft.write_text(json.dumps(list(map(int, nodes))))
        return reference

    def _path(self, optimal: bool) -> Path:
        return self._folder / f"{self._digest[2:32]}-{'optimal' if optimal else self._iterations}.json"

    def _checked(self, nodes: list[int], optimal: bool) -> Reference:
        effort = "optimal" if optimal else f"{self._iterations} iterations"
        return self._solver.cost(self._instance, nodes), f"{self._model.solver}, {effort}"
