"""A budget in seconds buys more training on more cores, so a study's timed runs must have equal resources.

Resources stay out of a run's key, because `gpus: auto` is settled only once the nodes are known.
"""

from collections.abc import Iterable, Iterator

from routelab.cluster.resources import Allocation
from routelab.study.folder import RunFolder, StudyFolder
from routelab.study.parsing import folder_manifest
from routelab.study.plan import Plan
from routelab.study.run_files import read_record

Compute = dict[str, str]  # what is known of a run's threads, workers, gpus and device


def check_timed_runs(
    plan: Plan, folder: StudyFolder, allocation: Allocation | None, *, retry_failed: bool = False
) -> str | None:
    """Refuse a launch that would compare timed runs with unequal resources.

    Without an allocation the GPUs are not known yet. Returns a notice if `resources` changes nothing.
    """
    wanted = plan.study.settings.resources
    offered = {"threads": str(wanted.cpus), "workers": str(wanted.workers)}
    if allocation:
        offered |= allocation.provenance | {"device": allocation.device("auto")}
    runs = _stored((job.key for job in plan.known_jobs(folder) if job.settings.budget.seconds), folder)
    unlike = _first_difference(runs | _stored(_timed_trials(plan, folder), folder), offered)
    if unlike and _trains_timed_runs(plan, folder, retry_failed):
        raise plan.study.document.error(
            ("resources",),
            f"{unlike}, and this launch would give others {_values(offered)}. With a budget in seconds they"
            " would not compare. Launch with the earlier resources, or use another --out",
        )
    if unlike_each_other := _newly_mixed(runs, folder):
        raise plan.study.document.error(
            ("resources",),
            f"{unlike_each_other}. With a budget in seconds they do not compare. Use another --out",
        )
    return unlike and f"{unlike}, and stays as it is. To train with other resources, use another --out"


def _timed_trials(plan: Plan, folder: StudyFolder) -> Iterator[str]:
    for arm, trials in plan.searches(folder).items():
        if plan.study.search and plan.study.search.arms[arm].settings.budget.seconds:
            yield from (trial.run_key for trial in trials.begun)


def _trains_timed_runs(plan: Plan, folder: StudyFolder, retry_failed: bool) -> bool:
    missing = plan.missing_jobs(folder, retry_failed=retry_failed)
    ahead = [job.settings for job in missing if not folder.run(job.key).policy.exists()]
    if search := plan.study.search:
        searching = plan.trials_left(folder)
        ahead += [arm.settings for arm in (*plan.study.arms, *search.arms.values()) if arm.name in searching]
    return any(settings.budget.seconds for settings in ahead)


def _stored(keys: Iterable[str], folder: StudyFolder) -> dict[str, Compute]:
    return {key: compute for key in keys if (compute := _compute(folder.run(key)))}


def _compute(files: RunFolder) -> Compute:
    """Empty if none of the run's training counts, as after a failure before its first checkpoint."""
    record = read_record(files)
    if record is None or not (record.status == "pruned" or any(files.path.glob("*.pt"))):
        return {}
    given = record.provenance
    on_cpu = record.settings["engine"] == "cpu"  # whatever GPUs the launch has
    names = ("threads", "workers") if on_cpu else ("threads", "workers", "gpus")
    compute: Compute = {name: given[name] for name in names if name in given}
    if "device" in given and not on_cpu:
        compute["device"] = "cpu" if given["device"] == "cpu" else "cuda"
    return compute


def _first_difference(stored: dict[str, Compute], other: Compute) -> str | None:
    for key, compute in stored.items():
        if any(other.get(name, value) != value for name, value in compute.items()):
            return f"the stored run {key} had {_values(compute)}"
    return None


def _newly_mixed(stored: dict[str, Compute], folder: StudyFolder) -> str | None:
    """Earlier launches may each have trained a part of this plan."""
    arms = folder_manifest(folder).arms if stored and folder.manifest.exists() else []
    reported = {key for arm in arms for key in arm.run_keys.values()}
    kinds = {_values(compute): key for key, compute in stored.items() if key not in reported}
    for values, key in kinds.items():
        if unlike := _first_difference(stored, stored[key]):
            return f"{unlike}, and {key} had {values}"
    return None


def _values(compute: Compute) -> str:
    return "(" + ", ".join(f"{name.replace('threads', 'cpus')}: {compute[name]}" for name in compute) + ")"
