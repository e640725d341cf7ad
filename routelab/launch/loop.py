"""The launch, which the command and the Python interface share.

until nothing is wanted:  wanted(plan, folder) -> jobs -> Ray Tune -> folder
folder -> MLflow -> report
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING

from routelab.cluster.connection import check_address, import_ray, joined_ray, private_ray
from routelab.cluster.resources import Allocation, allocate, this_machine
from routelab.engines.gpus import Gpus
from routelab.errors import InputError, RunError
from routelab.full_disk import explaining_full_disk
from routelab.launch.preloading import importing_meanwhile
from routelab.launch.recovery import drop_torn_records, mark_interrupted
from routelab.launch.timed_runs import (
    Machine,
    check_timed_runs,
    on_like_machines,
    runs_ahead,
    stored_timed_engine,
    trains_timed_runs,
)
from routelab.study.folder import RunFolder, StudyFolder
from routelab.study.ownership import owning
from routelab.study.parsing import folder_manifest
from routelab.study.plan import Plan
from routelab.study.provenance import hardware
from routelab.study.run_files import write_record
from routelab.tracking.location import check_uri
from routelab.tracking.recorder import Recorder

if TYPE_CHECKING:
    from routelab.reporting.report import Report

# Imported while runs are at work. The report's own modules would import MLflow beside the recorder's thread.
_FOR_THE_REPORT = (
    "scipy.special",
    *(f"matplotlib.backends.backend_{kind}" for kind in ("agg", "pdf", "svg")),
)


@dataclass(frozen=True)
class Options:
    address: str | None = None  # of a Ray cluster to join
    tracking_uri: str | None = None
    retry_failed: bool = False


@dataclass(frozen=True)
class Display:
    """What a launch tells its user. By default nothing."""

    notice: Callable[[str], None] = lambda text: None
    references: Callable[[str, int, int], None] = lambda test, solved, total: None
    training: Callable[[], AbstractContextManager[object]] = nullcontext  # open while jobs are at work


def run_study(plan: Plan, folder: StudyFolder, options: Options, display: Display) -> "Report":
    """Run what the folder lacks, mirror it to MLflow, and report. Ray starts only if there is work."""
    _check_launch(plan, folder, options, display.notice)
    if options.address:
        check_address(options.address)
    with explaining_full_disk(folder.path):
        with owning(folder.path):
            tracking_problem = _bring_up_to_plan(plan, folder, options, display)
        if tracking_problem:
            raise RunError(
                f"{tracking_problem}\nThe results are kept in {folder.path}."
                " When the store is back, the same command sends them and writes the report."
            )
        from routelab.reporting.report import write_report

        return write_report(folder.path, options.tracking_uri, None, folder.path)


def check_dry_run(plan: Plan, folder: StudyFolder, options: Options, notice: Callable[[str], None]) -> None:
    """Refuse all that a launch would and that shows without Ray."""
    local = _check_launch(plan, folder, options, notice)
    check_timed_runs(plan, folder, _offered(plan, folder, options, local))


def _check_launch(
    plan: Plan, folder: StudyFolder, options: Options, notice: Callable[[str], None]
) -> Allocation | None:
    """Writes no file. Returns what a run would reserve, if there is work for this machine."""
    if folder.path.is_file():
        raise InputError(f"--out {folder.path}: this is a file, not a folder")
    if folder.manifest.exists():
        folder_manifest(folder)  # refuses a newer format
    elif RunFolder(folder.path).record.exists():
        raise InputError(f"{folder.path}: this holds a run of `routelab train`; use another --out")
    if options.tracking_uri:
        check_uri(options.tracking_uri)
    plan.manifest(folder)  # refuses a rule that was edited after its first look
    if options.address or not plan.has_work(folder, retry_failed=options.retry_failed):
        return None
    machine = this_machine(plan.study)
    allocation = allocate(plan.study, [machine])
    if text := Gpus(cards=machine.cards, fault=machine.fault).notice:
        notice(text)
    return allocation


def _bring_up_to_plan(plan: Plan, folder: StudyFolder, options: Options, display: Display) -> str | None:
    """Returns why MLflow lacks something, if it does."""
    from routelab.launch.work import Work

    drop_torn_records(folder, display.notice)
    mark_interrupted(folder)
    work = Work(plan, folder, options.retry_failed, display.notice, display.references)
    with ExitStack() as stack:
        allocation = None if work.is_done else stack.enter_context(_workers(plan, folder, options, display))
        stack.enter_context(on_like_machines(plan, folder, _offered(plan, folder, options, allocation)))
        with _plan_kept_if_refused(folder):
            work.store_plan()
            recorder = stack.enter_context(Recorder(folder, options.tracking_uri))
        if allocation:
            from routelab.cluster.runner import run_jobs

            stack.callback(mark_interrupted, folder)
            with display.training(), importing_meanwhile(*_FOR_THE_REPORT):
                run_jobs(work, folder, allocation, recorder.changed, display.notice, work.references)
            work.store_plan()
    return recorder.problem


def _offered(
    plan: Plan, folder: StudyFolder, options: Options, allocation: Allocation | None
) -> list[Machine]:
    """The machines on which this launch would train timed runs."""
    if not (allocation and trains_timed_runs(plan, folder, options.retry_failed)):
        return []
    if not options.address:
        return [allocation.provenance | hardware(bool(allocation.gpus))]
    from routelab.cluster.preflight import node_hardware

    return [allocation.provenance | each for each in node_hardware(bool(allocation.gpus))]


@contextmanager
def _plan_kept_if_refused(folder: StudyFolder) -> Iterator[None]:
    """A refused launch must not leave a finished study looking partial."""
    earlier = folder_manifest(folder) if folder.manifest.exists() else None
    try:
        yield
    except InputError:
        if earlier:
            write_record(folder.manifest, earlier)
        raise


@contextmanager
def _workers(plan: Plan, folder: StudyFolder, options: Options, display: Display) -> Iterator[Allocation]:
    """Start or join Ray, and yield what each run reserves there."""
    address, threads = options.address, plan.study.settings.resources.cpus
    import_ray(address)
    from routelab.cluster.placement import place
    from routelab.cluster.preflight import check_nodes

    with joined_ray(address) if address else private_ray(this_machine(plan.study), threads) as nodes:
        if address:
            check_nodes(plan, folder)
        runs, engine = runs_ahead(plan, folder, options.retry_failed), stored_timed_engine(plan, folder)
        yield place(plan, runs, nodes, display.notice, joined=bool(address), stored_engine=engine)
