"""The training table: what each arm spent, whether it had converged, and how it stood at equal time."""

import math
from typing import Any

import numpy as np

from routelab.reporting.evidence import PlannedRun, missing_seeds
from routelab.reporting.schemas import arm_labels
from routelab.stats.intervals import estimate
from routelab.study.records import ArmRecord

Provenance = dict[str, str]

LATE = 0.75  # share of the budget at which the last stretch begins
IMPROVING_PERCENT = 0.1  # a larger fall in validation cost over that stretch means "still improving"
PACE_SETTERS = ("engine", "device", "threads", "workers")  # in a run's provenance


def spent(runs: list[PlannedRun]) -> dict[str, float]:
    """Means over the finished runs."""
    records = [run.record for run in runs if run.record and run.status == "finished"]
    return {
        name: estimate([getattr(record, name) for record in records]).mean
        for name in ("instances_seen", "trajectories_seen", "train_seconds", "parameters")
    }


def same_validation(arm: ArmRecord, control: ArmRecord) -> bool:
    """Whether two arms' validation costs come from the same instances and decoding."""
    names = {*arm.settings, *control.settings} - {"validation.points"}
    deciding = [name for name in names if name.startswith(("problem.", "validation."))]
    return all(arm.settings.get(name) == control.settings.get(name) for name in deciding)


def unequal_pace(ours: list[Provenance], theirs: list[Provenance]) -> tuple[str, str, str] | None:
    """What makes two arms' seconds unlike, whatever their settings: its name, and its values in each."""
    for name in PACE_SETTERS:
        first, second = (sorted({run[name] for run in arm if name in run}) for arm in (ours, theirs))
        if first and second and len({*first, *second}) > 1:
            return name, " and ".join(first), " and ".join(second)
    return None


def training_row(runs: list[PlannedRun], control_runs: list[PlannedRun]) -> dict[str, Any]:
    curves = [run for run in runs if _has_curve(run)]
    improvement = estimate([_late_improvement(run) for run in curves]).mean
    return {
        **arm_labels(runs[0].arm),
        "seeds": sum(run.status == "finished" for run in runs),
        **spent(runs),
        "validation_cost": estimate([run.validation["value"][-1] for run in curves]).mean,
        "late_improvement": improvement,
        "still_improving": None if math.isnan(improvement) else improvement > IMPROVING_PERCENT,
        **_at_equal_time(runs, control_runs),
        "missing": missing_seeds(runs, (), name_arms=False),
    }


def _has_curve(run: PlannedRun) -> bool:
    return run.status == "finished" and len(run.validation["value"]) > 0


def _provenances(runs: list[PlannedRun]) -> list[Provenance]:
    return [run.record.provenance for run in runs if run.record and run.status == "finished"]


def _late_improvement(run: PlannedRun) -> float:
    progress, costs = run.validation["progress"], run.validation["value"]
    if len(costs) < 3:  # a line from the untrained policy says nothing about the end
        return math.nan
    before = float(np.interp(LATE * progress[-1], progress, costs))
    return float(100 * (before - costs[-1]) / abs(before)) if before else math.nan


def _at_equal_time(runs: list[PlannedRun], control_runs: list[PlannedRun]) -> dict[str, float]:
    """Each seed's validation costs when the quicker of its two runs ended, the slower one's interpolated."""
    if runs is control_runs or not same_validation(runs[0].arm, control_runs[0].arm):
        return {}
    if unequal_pace(_provenances(runs), _provenances(control_runs)):
        return {}
    times, differences = [], []
    for pair in zip(runs, control_runs, strict=False):  # a decided arm has fewer seeds
        if all(map(_has_curve, pair)) and (seconds := min(run.validation["seconds"][-1] for run in pair)):
            clocks = [run.validation["seconds"] for run in pair]
            if any(seconds < clock[clock > 0][0] for clock in clocks):
                return {}  # a line from the untrained policy would flatter the quicker run
            ours, theirs = (
                np.interp(seconds, run.validation["seconds"], run.validation["value"]) for run in pair
            )
            times.append(seconds)
            differences.append(ours - theirs)
    difference = estimate(differences)
    return {
        "equal_seconds": estimate(times).mean,
        "equal_time_difference": difference.mean,
        "equal_time_ci_low": difference.low,
        "equal_time_ci_high": difference.high,
    }
