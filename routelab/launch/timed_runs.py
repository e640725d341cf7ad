"""A budget in seconds buys more training on a faster machine, so a study's timed runs must have equal ones.

The engine, its speed revision and `resources` are in a timed run's key. The machine is known only at launch.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from routelab.config.run import RunSettings
from routelab.study.folder import StudyFolder
from routelab.study.plan import Plan
from routelab.study.reuse import reusable
from routelab.study.run_files import read_record

# Of a run's provenance. `gpus: auto` is settled by the machine, and old keys hold no resources.
_COMPARED = ("processor", "gpu", "gpus", "threads", "workers", "timed_engine")

Machine = dict[str, str]


@contextmanager
def on_like_machines(plan: Plan, folder: StudyFolder, offered: list[Machine]) -> Iterator[None]:
    """Checks again afterwards, since a cluster may have grown by other machines."""
    check_timed_runs(plan, folder, offered)
    yield
    check_timed_runs(plan, folder, [])


def check_timed_runs(plan: Plan, folder: StudyFolder, offered: list[Machine]) -> None:
    """Refuse to compare timed runs of unlike machines. This launch would train on those `offered`."""
    machines = [*_stored(plan, folder), *(("this launch", machine) for machine in offered)]
    for name in _COMPARED:
        owners = {machine[name]: owner for owner, machine in machines if name in machine}
        if len(owners) > 1:
            found = " and ".join(f"{owner} has {name} {value}" for value, owner in list(owners.items())[:2])
            raise plan.study.document.error(
                ("run", "budget"),
                f"seconds on unlike machines do not compare, but {found}."
                " Launch on one kind of machine, use another --out, or give the budget in instances",
            )


def trains_timed_runs(plan: Plan, folder: StudyFolder, retry_failed: bool) -> bool:
    return _is_timed(plan) and any(run.budget.seconds for run in runs_ahead(plan, folder, retry_failed))


def _is_timed(plan: Plan) -> bool:
    tuned = plan.study.search.arms.values() if plan.study.search else ()
    return any(arm.settings.budget.seconds for arm in (*plan.study.arms, *tuned))


def _stored(plan: Plan, folder: StudyFolder) -> Iterator[tuple[str, Machine]]:
    if not _is_timed(plan):
        return
    keys = [job.key for job in plan.known_jobs(folder) if job.settings.budget.seconds]
    for arm, trials in plan.searches(folder).items():
        if plan.study.search and plan.study.search.arms[arm].settings.budget.seconds:
            keys += [trial.run_key for trial in trials.begun]
    for files in (reusable(plan.reused, folder, key) or folder.run(key) for key in keys):
        # After a failure before the first checkpoint, none of a run's training counts.
        if (record := read_record(files)) and (record.status == "pruned" or any(files.path.glob("*.pt"))):
            # Before auto could be the cuda engine, no run recorded what it was.
            was_auto = "gpu" in record.provenance and record.settings.get("engine") == "auto"
            earlier = {"timed_engine": "plain"} if was_auto else {}
            yield f"the stored run {record.key}", earlier | record.provenance


def stored_timed_engine(plan: Plan, folder: StudyFolder) -> str | None:
    """What auto was for the stored timed runs on GPUs."""
    return next(
        (machine["timed_engine"] for _, machine in _stored(plan, folder) if "timed_engine" in machine), None
    )


def runs_ahead(plan: Plan, folder: StudyFolder, retry_failed: bool) -> list[RunSettings]:
    """All that the launch may train. An arm's own settings stand for those that its search will propose."""
    missing = plan.missing_jobs(folder, retry_failed=retry_failed, most=True)
    untrained = [job for job in missing if not folder.run(job.key).policy.exists()]
    ahead = [job.settings for job in untrained if not reusable(plan.reused, folder, job.key)]
    if search := plan.study.search:
        left, seeds = plan.trials_left(folder), len(plan.study.settings.seeds)
        for arm in (arm for arm in plan.study.arms if arm.name in left):
            ahead += [search.arms[arm.name].settings] * left[arm.name] + [arm.settings] * seeds
    return ahead
