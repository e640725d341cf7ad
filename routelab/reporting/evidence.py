"""What MLflow holds for each arm and seed of the plan, and the reason for whatever it lacks."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from routelab.errors import InputError
from routelab.study.records import ArmRecord, RunRecord, ScoringRecord
from routelab.tracking.reader import TrackedStudy

VALIDATION = "validation/cost"
TEST_FAILED = "failed on this test"
SCORE_COLUMNS = ["instance", "cost", "reference", "gap"]
_POINT_AXES = ("step", "instances_seen", "trajectories_seen", "seconds", "progress")
DOWNLOADS = 8  # at once, from a server


@dataclass(frozen=True)
class PlannedRun:
    arm: ArmRecord
    seed: int
    key: str | None
    record: RunRecord | None
    points: pa.Table  # one row per metric point
    validation: dict[str, NDArray[np.float64]]  # "value" and each of _POINT_AXES: (validation point,)
    scores: dict[str, pa.Table]  # by test key; a test without results is absent
    policy: str | None  # where its trained policy lies

    @property
    def validation_cost(self) -> float | None:
        """Of its trained policy."""
        costs = self.validation["value"]
        return float(costs[-1]) if self.status == "finished" and len(costs) else None

    @property
    def status(self) -> str:
        return self.record.status if self.record else "missing"

    @property
    def reason(self) -> str | None:
        if self.record:
            return self.record.reason
        if self.arm.untunable:
            return self.arm.untunable
        return "not started" if self.key else "the arm's search has not chosen its settings"

    def missing(self, test: ScoringRecord | None = None) -> str | None:
        """Why the run has no finished training, or no result on `test`. None if it has."""
        if self.status != "finished":
            return f"seed {self.seed} {self.status}" + (f": {self.reason}" if self.reason else "")
        if not test or test.key in self.scores:
            return None
        failure = self.record and self.record.failed_tests.get(test.key)
        return f"seed {self.seed} " + (f"{TEST_FAILED}: {failure}" if failure else "not scored yet")


def missing_seeds(
    runs: Iterable[PlannedRun], tests: Sequence[ScoringRecord], *, name_arms: bool
) -> str | None:
    """Without tests, the runs whose training has not finished."""
    reasons = [
        f"{run.arm.name} {reason}" if name_arms else reason
        for run in runs
        if (reason := run.missing() or next(filter(None, map(run.missing, tests)), None))
    ]
    return "; ".join(reasons) or None


def gather(study: TrackedStudy) -> dict[str, list[PlannedRun]]:
    """Each arm's runs, in the order of the plan's seeds."""
    manifest = study.manifest
    planned = [(arm, seed) for arm in manifest.arms for seed in manifest.seeds if seed in arm.run_keys]
    with ThreadPoolExecutor(1 if study.store.is_database else DOWNLOADS) as pool:
        runs = list(pool.map(partial(_fetch, study), planned))
    for test in manifest.tests:
        _check_same_instances([run for run in runs if test.key in run.scores], test)
    by_arm: dict[str, list[PlannedRun]] = {arm.name: [] for arm in manifest.arms}
    for run in runs:
        by_arm[run.arm.name].append(run)
    return by_arm


def _fetch(study: TrackedStudy, planned: tuple[ArmRecord, int]) -> PlannedRun:
    arm, seed = planned
    key = arm.run_keys.get(seed)
    record = study.record(key) if key else None
    journal = study.journal(key) if key and record else []
    counts = [len(entry.metrics) for entry in journal]
    names = [name for entry in journal for name in entry.metrics]
    numbers = {axis: np.repeat([getattr(entry, axis) for entry in journal], counts) for axis in _POINT_AXES}
    numbers["value"] = np.array([value for entry in journal for value in entry.metrics.values()])
    validated = [position for position, name in enumerate(names) if name == VALIDATION]
    scores, policy = {}, None
    if key and record and record.status == "finished":
        policy = study.policy(key)
        for test in study.manifest.tests:
            if (table := study.scores(key, test.key, SCORE_COLUMNS, ["excess_routes"])) is not None:
                scores[test.key] = table
    points = pa.table({"metric": pa.array(names, pa.string()), **numbers})
    validation = {name: column[validated].astype(np.float64) for name, column in numbers.items()}
    return PlannedRun(arm, seed, key, record, points, validation, scores, policy)


def _check_same_instances(runs: list[PlannedRun], test: ScoringRecord) -> None:
    for run in runs[1:]:
        if not run.scores[test.key]["instance"].equals(runs[0].scores[test.key]["instance"]):
            raise InputError(
                f"test {test.name!r}: runs {runs[0].key} and {run.key} were scored on different instances;"
                f" delete their scores/{test.key}.parquet and launch again"
            )
