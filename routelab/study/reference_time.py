"""How long the references that a study lacks would take to solve, from short searches on a few instances."""

from collections.abc import Callable
from itertools import groupby

import numpy as np

from routelab.evaluation.references import PendingReferences
from routelab.instances.datasets import Dataset
from routelab.solvers.base import ReferenceModel
from routelab.study.folder import StudyFolder
from routelab.study.held_out import earlier_references
from routelab.study.plan import Plan
from routelab.training.clock import working_seconds

FIRST_ITERATIONS = 50
SIZE_GROUPS = 3
MOST_TIMED = 20  # instances of one group


def reference_seconds(
    plan: Plan, folder: StudyFolder, datasets: dict[str, Dataset], seconds: float, say: Callable[[str], None]
) -> dict[str, float]:
    """Seconds of one core, by each test's title. Timing takes about `seconds`, and stores nothing."""
    lacking: dict[object, PendingReferences] = {}
    for key, test in plan.tests.items():
        shared = (datasets[key].digest, test.reference_iterations)  # decodings share their references
        is_known = folder.references(key).exists() or earlier_references(
            folder, key, plan.tests, datasets[key]
        )
        if test.reference == "auto" and not is_known and shared not in lacking:
            say(f"Timing the references of {test.title}")
            lacking[shared] = PendingReferences(datasets[key], test, plan.solver)
            lacking[shared].add_cached()
    unsolved = [pending for pending in lacking.values() if pending.unsolved]
    return {pending.scoring.title: _test_seconds(pending, seconds / len(unsolved)) for pending in unsolved}


def _test_seconds(pending: PendingReferences, seconds: float) -> float:
    instances = sorted(pending.unsolved.values(), key=lambda instance: instance.nodes)
    sizes = sum(1 for _ in groupby(instance.nodes for instance in instances))
    groups, total = np.array_split(range(len(instances)), min(sizes, SIZE_GROUPS)), 0.0
    for group in groups:
        times, deadline = [], working_seconds() + seconds / len(groups)
        for place in group[len(group) // 2 :][:MOST_TIMED]:
            model = pending.solver.model(instances[place])
            assert model is not None
            times.append(
                _solve_seconds(model, pending.scoring.reference_iterations, seconds / len(groups) / 8)
            )
            if working_seconds() > deadline:
                break
        # The first solve also loads the solver.
        total += len(group) * float(np.mean(times[1:] or times))
    return total


def _solve_seconds(model: ReferenceModel, wanted: int | None, seconds: float) -> float:
    """Ever longer searches, until the last two tell what an iteration costs."""
    whole = model.iterations(wanted)
    iterations, earlier = min(whole, model.iterations(FIRST_ITERATIONS)), None
    while True:
        started = working_seconds()
        _, is_optimal = model.solve(iterations)
        took = working_seconds() - started
        if is_optimal or iterations == whole:
            return took
        if earlier and took > max(seconds, 2 * earlier[1]):
            return took + (whole - iterations) * (took - earlier[1]) / (iterations - earlier[0])
        iterations, earlier = min(whole, 4 * iterations), (iterations, took)
