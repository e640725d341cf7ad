"""A longer budget goes on from where a shorter run stood just before its rate began to fall.

Up to there both take the very same steps, so the result equals one long run bit for bit. Runs that differ
only in their budget have one lineage, and states/LINEAGE/N.pt is its checkpoint after N instances.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from routelab.config.run import RunSettings
from routelab.study.folder import StudyFolder
from routelab.study.jobs import Job


def obstacle(settings: RunSettings) -> str | None:
    """Why the early steps of this run depend on its budget, if they do."""
    train = settings.train
    if settings.budget.seconds is not None:
        return "the budget is in seconds"
    if train.schedule not in ("constant", "steps", "wsd"):
        return (
            f"train.schedule {train.schedule} spreads over the whole budget (constant, steps and wsd do not)"
        )
    if settings.grows:
        return "train.start_size grows the instances over a share of the budget"
    for part in settings.parts:
        is_told = part.kind == "baseline" or (part.kind == "loss" and isinstance(part.target, type))
        if is_told and (part.plugin or part.name == "rollout"):
            return f"the {part.kind} {part.name} is told the share of the budget that is used"
    return None


def stable_instances(settings: RunSettings) -> int:
    """Those of the whole batches that every longer budget trains alike. 0 if there are none."""
    train = settings.train
    if obstacle(settings):
        return 0
    share = {"steps": min(train.milestones, default=1), "wsd": 1 - train.cooldown}.get(train.schedule, 1)
    return math.floor(share * (settings.instance_budget or 0) / train.batch_size) * train.batch_size


def stored_state(job: Job, folders: Iterable[StudyFolder]) -> Path | None:
    """The furthest state that the job can go on from."""
    if job.lineage is None:
        return None
    states = [path for folder in folders for path in folder.states(job.lineage).glob("[0-9]*.pt")]
    usable = [path for path in states if path.stem.isdecimal() and _can_start(job, int(path.stem))]
    return max(usable, key=lambda path: int(path.stem), default=None)


def awaited_states(untrained: Iterable[Job]) -> dict[str, int]:
    """By run key: the instances of the furthest state that a shorter one among these jobs will leave it."""
    lineages = defaultdict(list)
    for job in untrained:
        if job.lineage:
            lineages[job.lineage].append((job, stable_instances(job.settings)))
    return {
        job.key: max(shorter)
        for relatives in lineages.values()
        for job, own in relatives
        if (shorter := [instances for _, instances in relatives if instances < own])
    }


def head_starts(untrained: list[Job], folders: list[StudyFolder]) -> dict[str, float]:
    """By run key: the share of its budget that a job will take over from a shorter run."""
    awaited, shares = awaited_states(untrained), {}
    for job in untrained:
        stored = stored_state(job, folders)
        if instances := max(awaited.get(job.key, 0), int(stored.stem) if stored else 0):
            shares[job.key] = instances / (job.settings.instance_budget or 1)
    return shares


def _can_start(job: Job, instances: int) -> bool:
    return instances <= stable_instances(job.settings) and instances < (job.settings.instance_budget or 0)
