"""Running a source's jobs as Ray Tune trials.

Every launch makes a new Tuner. Tune's own state is never restored: what is done is in the study's folder.
"""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from routelab.cluster.resources import Allocation
from routelab.cluster.worker import Assignment, run_assignment
from routelab.study.folder import StudyFolder
from routelab.study.jobs import Job, JobSource
from routelab.study.ownership import Permit, deferring_signals
from routelab.study.run_files import end_record, read_record

RETRIES = 3  # of a run whose worker or node died
NOTIFY_SECONDS = 1.0
QUIET_WAIT_SECONDS = 20  # with no run at work, until the launch says what it waits for


def run_jobs(
    source: JobSource,
    folder: StudyFolder,
    allocation: Allocation,
    changed: Callable[[str], None],
    notice: Callable[[str], None] = lambda text: None,
) -> None:
    """Return when the source is exhausted. `changed` hears the key of each run whose files are changing.

    On Ctrl-C or SIGTERM every run writes a checkpoint, and then this raises KeyboardInterrupt or SystemExit.
    """
    dispatcher = _Dispatcher(source, folder, allocation, changed)
    scratch = folder.path / ".tune"  # Tune checks that every worker sees it
    # One placement group, so a run gets all its workers or none.
    bundles = [{"CPU": allocation.cpus, "GPU": allocation.gpus}] * allocation.workers
    os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(allocation.slots)  # else workers start one after another
    tuner = tune.Tuner(
        tune.with_resources(run_assignment, tune.PlacementGroupFactory(bundles)),
        tune_config=tune.TuneConfig(
            search_alg=dispatcher,
            scheduler=_Pruner(dispatcher),
            num_samples=-1,
            max_concurrent_trials=allocation.slots,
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
    try:
        with deferring_signals(dispatcher.stop), suppress(_NothingAtWorkError):
            tuner.fit()
    finally:
        dispatcher.stop()
        shutil.rmtree(scratch, ignore_errors=True)


class _NothingAtWorkError(Exception):
    """Ends a stopped launch whose trials all wait for nodes, which may never come."""


class _Unsaved:
    """Tune pickles its parts to restore them, which we never do. A source may hold locks and connections."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Dispatcher(_Unsaved, Searcher):
    def __init__(
        self, source: JobSource, folder: StudyFolder, allocation: Allocation, changed: Callable[[str], None]
    ) -> None:
        super().__init__()
        self.source, self.folder, self.allocation, self.changed = source, folder, allocation, changed
        self.permit = Permit.grant(folder.path)
        self.live: dict[str, Job] = {}  # by Tune's trial id
        self.pruned: set[str] = set()
        self.stopping = False

    def stop(self) -> None:
        self.stopping = True
        self.permit.withdraw()

    def suggest(self, trial_id: str) -> Any:
        if self.stopping or self.source.exhausted:
            return Searcher.FINISHED
        job = self.source.next_job()
        if job is None:
            return None if self.live else Searcher.FINISHED
        self.live[trial_id] = job
        self.changed(job.key)
        return {"assignment": Assignment(job, self.folder, self.allocation, self.permit)}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """A trial whose worker kept dying is closed by the listener, which is told the cause."""
        if not error:
            self.close(trial_id)

    def close(self, trial_id: str, lost: str | None = None) -> None:
        job = self.live.pop(trial_id)
        files = self.folder.run(job.key)
        record = read_record(files)
        if trial_id in self.pruned:
            record = end_record(files, job, "pruned")
        elif self.stopping:
            if record is None or record.status == "running":
                record = end_record(files, job, "interrupted")
        elif lost or record is None or record.status in ("running", "interrupted"):
            reason = lost or "the worker could not write the run's record; is the disk full?"
            record = end_record(files, job, "failed", reason=reason)
        self.changed(job.key)
        if record.status != "interrupted":
            self.source.job_ended(job, record)


class _Pruner(_Unsaved, FIFOScheduler):
    def __init__(self, dispatcher: _Dispatcher) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.dispatcher = dispatcher

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        dispatcher = self.dispatcher
        job, index = dispatcher.live[trial.trial_id], result["validation_index"]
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
        self.notified_at = 0.0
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
            for job in self.dispatcher.live.values():
                self.dispatcher.changed(job.key)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        cause = str(trial.get_pickled_error()).strip().rpartition("\n")[2][:500]
        self.dispatcher.close(trial.trial_id, f"its worker was lost {RETRIES + 1} times; last: {cause}")
