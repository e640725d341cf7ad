"""Running a source's jobs as Ray Tune trials.

Every launch makes a new Tuner. Tune's own state is never restored: what is done is in the study's folder.
"""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from routelab.cluster.connection import QUIET_WAIT_SECONDS
from routelab.cluster.resources import Allocation
from routelab.cluster.worker import Assignment, reservation, run_assignment
from routelab.errors import RunError
from routelab.study.folder import StudyFolder
from routelab.study.jobs import Job, JobSource
from routelab.study.ownership import Permit, deferring_signals
from routelab.study.reference_jobs import ReferenceJob, ReferenceQueue
from routelab.study.run_files import end_record, fail_next_test, read_record

RETRIES = 3  # of a job whose worker or node died
NOTIFY_SECONDS = 1.0


def run_jobs(
    source: JobSource,
    folder: StudyFolder,
    allocation: Allocation,
    changed: Callable[[str], None],
    notice: Callable[[str], None] = lambda text: None,
    references: ReferenceQueue | None = None,
) -> None:
    """Return when no job is at work or wanted. `changed` hears the key of each run whose files are changing.

    On Ctrl-C or SIGTERM every run writes a checkpoint, and then this raises KeyboardInterrupt or SystemExit.
    An error that no job can get past, such as a full disk, ends the runs in the same way and is then raised.
    """
    dispatcher = _Dispatcher(source, references, folder, allocation, changed)
    scratch = folder.path / ".tune"  # Tune checks that every worker sees it
    os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(dispatcher.cores)  # else workers start one after another
    try:
        tuner = tune.Tuner(
            tune.with_resources(run_assignment, reservation),
            tune_config=tune.TuneConfig(
                search_alg=dispatcher,
                scheduler=_Pruner(dispatcher),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="trials",
                storage_path=str(scratch),
                failure_config=tune.FailureConfig(max_failures=RETRIES),
                callbacks=[_Listener(dispatcher, notice)],
                verbose=0,
            ),
        )
        with deferring_signals(dispatcher.stop), suppress(_NothingAtWorkError), dispatcher.guarded():
            tuner.fit()
    finally:
        dispatcher.stop()
        shutil.rmtree(scratch, ignore_errors=True)
    if dispatcher.failure:
        raise dispatcher.failure


class _NothingAtWorkError(Exception):
    """Ends a stopped launch whose trials all wait for nodes, which may never come."""


class _Unsaved:
    """Tune pickles its parts to restore them, which we never do. A source may hold locks and connections."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Dispatcher(_Unsaved, Searcher):
    def __init__(
        self,
        source: JobSource,
        references: ReferenceQueue | None,
        folder: StudyFolder,
        allocation: Allocation,
        changed: Callable[[str], None],
    ) -> None:
        super().__init__()
        self.source, self.references = source, references
        self.folder, self.allocation, self.changed = folder, allocation, changed
        self.cores = max(allocation.cores, allocation.slots * allocation.cpus * allocation.workers)
        self.permit = Permit.grant(folder.path)
        self.runs: dict[str, Job] = {}  # by Tune's trial id
        self.solving: dict[str, ReferenceJob] = {}
        self.pruned: set[str] = set()
        self.stopping = False
        self.failure: Exception | None = None

    def stop(self) -> None:
        self.stopping = True
        self.permit.withdraw()

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Keep the first error for the end. Tune would bury it under its own, and drop the runs at work."""
        try:
            yield
        except _NothingAtWorkError:
            raise
        except Exception as error:
            self.failure = self.failure or error
            self.stop()

    def suggest(self, trial_id: str) -> Any:
        with self.guarded():
            if job := None if self.stopping else self._next_job():
                if isinstance(job, ReferenceJob):
                    self.solving[trial_id] = job
                else:
                    self.runs[trial_id] = job
                    self.changed(job.key)
                return {"assignment": Assignment(job, self.folder, self.allocation, self.permit)}
        return None if (self.runs or self.solving) and not self.stopping else Searcher.FINISHED

    def _next_job(self) -> Job | ReferenceJob | None:
        """References go first, so that runs can be scored as they end. They never keep a GPU waiting."""
        allocation, has_slot = self.allocation, len(self.runs) < self.allocation.slots
        if allocation.gpus and has_slot and (run := self.source.next_job()):
            return run
        run_cores = allocation.cpus * allocation.workers
        free = self.cores - len(self.runs) * run_cores - len(self.solving)
        if self.references and free > 0 and (solving := self.references.next_job()):
            return solving
        return self.source.next_job() if has_slot and free >= run_cores else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """A trial whose worker kept dying is closed by the listener, which is told the cause."""
        if not error:
            self.close(trial_id, result or {})

    def close(self, trial_id: str, result: dict[str, Any]) -> None:
        with self.guarded():
            if "fatal" in result:
                raise result["fatal"]
        with self.guarded():
            if trial_id in self.runs:
                self._close_run(self.runs.pop(trial_id), trial_id in self.pruned, result.get("raised"))
                return
            job = self.solving.pop(trial_id)
            if self.references and result.get("solved"):
                self.references.job_ended(job, result["solved"])
            elif not self.stopping:
                raise RunError(f"a reference could not be solved: {result.get('raised')}")

    def _close_run(self, job: Job, pruned: bool, raised: str | None) -> None:
        files = self.folder.run(job.key)
        record = read_record(files)
        if pruned:
            record = end_record(files, job, "pruned")
        elif self.stopping:
            if record is None or record.status == "running":
                record = end_record(files, job, "interrupted")
        elif record is None or record.status in ("running", "interrupted"):
            record = end_record(files, job, "failed", reason=raised or "its worker left no record")
        elif raised and record.status == "finished":
            record = fail_next_test(files, job, record, raised)
        self.changed(job.key)
        if record.status != "interrupted":
            self.source.job_ended(job, record)


class _Pruner(_Unsaved, FIFOScheduler):
    def __init__(self, dispatcher: _Dispatcher) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.dispatcher = dispatcher

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        if "notice" in result:
            return self.CONTINUE
        dispatcher = self.dispatcher
        job, index = dispatcher.runs[trial.trial_id], result["validation_index"]
        with dispatcher.guarded():
            # At the last point there is nothing left to save.
            if (
                dispatcher.source.should_prune(job, index, result["cost"])
                and index < job.settings.validation.points
            ):
                dispatcher.pruned.add(trial.trial_id)
                return self.STOP
        return self.CONTINUE


class _Listener(_Unsaved, tune.Callback):
    def __init__(self, dispatcher: _Dispatcher, notice: Callable[[str], None]) -> None:
        self.dispatcher, self.notice = dispatcher, notice
        self.notified_at, self.said = 0.0, set[str]()
        self.speak_at = time.monotonic() + QUIET_WAIT_SECONDS

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        if any(trial.status == Trial.RUNNING for trial in trials):
            self.speak_at = time.monotonic() + QUIET_WAIT_SECONDS
        elif self.dispatcher.stopping:
            raise _NothingAtWorkError
        elif time.monotonic() >= self.speak_at:
            self.speak_at = float("inf")
            self.notice(
                f"waiting for the cluster to free or add room for a run: {self.dispatcher.allocation}"
            )
        if time.monotonic() - self.notified_at >= NOTIFY_SECONDS:
            self.notified_at = time.monotonic()
            for job in self.dispatcher.runs.values():
                self.dispatcher.changed(job.key)

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        if (text := result.get("notice")) and text not in self.said:
            self.said.add(text)
            self.notice(text)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        cause = str(trial.get_pickled_error()).strip().rpartition("\n")[2][:500]
        self.dispatcher.close(
            trial.trial_id, {"raised": f"its worker was lost {RETRIES + 1} times; last: {cause}"}
        )
