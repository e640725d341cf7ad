"""Bringing a study's folder up to its plan."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial

from routelab.cluster.connection import check_address, import_ray, joined_ray, private_ray
from routelab.cluster.resources import allocate, this_machine
from routelab.cluster.timed_runs import check_timed_runs
from routelab.errors import InputError
from routelab.study.folder import RunFolder, StudyFolder
from routelab.study.jobs import JobQueue, JobSource
from routelab.study.ownership import owning
from routelab.study.parsing import folder_manifest
from routelab.study.plan import Plan
from routelab.study.records import RunRecord
from routelab.study.run_files import read_record, write_record
from routelab.tracking.location import check_uri


@dataclass(frozen=True)
class Display:
    """What a launch tells its user. By default nothing."""

    notice: Callable[[str], None] = lambda text: None
    references: Callable[[str, int, int], None] = lambda test, solved, total: None
    training: Callable[[], AbstractContextManager[object]] = nullcontext  # open while runs are at work


@dataclass(frozen=True)
class Launched:
    failed: list[RunRecord]
    tracking_problem: str | None  # why MLflow lacks something; the folder keeps it for later


def run_study(
    plan: Plan,
    folder: StudyFolder,
    *,
    address: str | None = None,
    tracking_uri: str | None = None,
    retry_failed: bool = False,
    display: Display | None = None,
) -> Launched:
    """Train and score what the folder lacks, and mirror it to MLflow. Ray starts only if there is work."""
    display, machine = display or Display(), this_machine()
    _check_folder(folder)
    if tracking_uri:
        check_uri(tracking_uri)
    allocation = None
    if address:
        check_address(address)
    elif plan.trials_left(folder) or plan.missing_jobs(folder, retry_failed=retry_failed):
        allocation = allocate(plan.study, [machine])

    with owning(folder.path), ExitStack() as stack:
        if notice := check_timed_runs(plan, folder, allocation, retry_failed=retry_failed):
            display.notice(notice)
        _drop_torn_records(folder, display)
        source = _job_source(plan, folder, retry_failed)
        if address and not source.exhausted:
            import_ray(address)
            from routelab.cluster.preflight import check_cluster

            check_cluster(address, plan, folder)
        _prepare_tests(plan, folder, machine.cpus, display)
        _mark_interrupted(folder)
        earlier = folder_manifest(folder) if folder.manifest.exists() else None
        write_record(folder.manifest, plan.manifest(folder))
        if not source.exhausted:
            import_ray(address)  # before the recorder's thread imports the same libraries
        from routelab.tracking.recorder import Recorder

        # The recorder creates its store while Ray starts.
        recorder = stack.enter_context(Recorder(folder, tracking_uri))
        stack.callback(_mark_interrupted, folder)
        if not source.exhausted:
            from routelab.cluster.packing import place
            from routelab.cluster.runner import run_jobs

            ray = joined_ray(address) if address else private_ray(machine, plan.study.settings.resources.cpus)
            with display.training(), ray as nodes:
                try:
                    allocation = place(plan, folder, nodes, joined=bool(address), retry_failed=retry_failed)
                    if address:  # only now are the GPUs known
                        check_timed_runs(plan, folder, allocation, retry_failed=retry_failed)
                except InputError:
                    if earlier:  # a refused launch must not leave a finished study looking partial
                        write_record(folder.manifest, earlier)
                    raise
                run_jobs(source, folder, allocation, recorder.changed, display.notice)
    records = (read_record(folder.run(job.key)) for job in plan.known_jobs(folder))
    return Launched(
        [record for record in records if record and record.status != "finished"], recorder.problem
    )


def _job_source(plan: Plan, folder: StudyFolder, retry_failed: bool) -> JobSource:
    if not plan.trials_left(folder):
        return JobQueue(plan.missing_jobs(folder, retry_failed=retry_failed))
    from routelab.search.source import SearchSource

    return SearchSource(plan, folder, retry_failed=retry_failed)


def _check_folder(folder: StudyFolder) -> None:
    if folder.manifest.exists():
        folder_manifest(folder)  # refuses a newer format
    elif RunFolder(folder.path).record.exists():
        raise InputError(f"{folder.path}: this holds a run of `routelab train`; use another --out")


def _prepare_tests(plan: Plan, folder: StudyFolder, workers: int, display: Display) -> None:
    """References come first and use every core: beside the runs they would distort their timings."""
    for key, test in plan.tests.items():
        if not folder.references(key).exists():
            from routelab.study.held_out import prepare_test

            for notice in prepare_test(
                folder, key, test, plan.registry, workers, partial(display.references, test.title)
            ):
                display.notice(notice)


def _drop_torn_records(folder: StudyFolder, display: Display) -> None:
    """A planned run writes its record anew. That of any other would keep MLflow's mirror failing."""
    for path in folder.runs.glob("*/"):
        files = RunFolder(path)
        if files.record.exists() and read_record(files) is None:
            files.record.unlink()
            display.notice(f"{files.record} was damaged; the run keeps its policy, checkpoint and scores")


def _mark_interrupted(folder: StudyFolder) -> None:
    """Close the records of runs that have no worker any more."""
    for path in folder.runs.glob("*/"):
        files = RunFolder(path)
        if (record := read_record(files)) and record.status == "running":
            write_record(files.record, record.model_copy(update={"status": "interrupted"}))
