"""One run from start to finish: train or resume, then score."""

import gc
import math
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field

import pyarrow.parquet as pq
import torch

from routelab.errors import InputError, RunError
from routelab.evaluation.policy_files import load_policy
from routelab.evaluation.scoring import score_dataset
from routelab.files import replacing
from routelab.study.folder import RunFolder, StudyFolder
from routelab.study.held_out import load_test
from routelab.study.jobs import Job
from routelab.study.keys import run_key
from routelab.study.provenance import imported_packages, software
from routelab.study.records import JournalEntry, RunRecord
from routelab.study.run_files import Journal, end_record, now_ms, update_record
from routelab.training.loop import Outcome, Progress, train


@dataclass(frozen=True)
class Trial:
    job: Job
    folder: RunFolder
    study: StudyFolder | None = None  # holds the references of the job's tests
    device: str = "cpu"
    threads: int = 1
    observe: Callable[[Progress], None] = lambda progress: None
    should_stop: Callable[[], bool] = lambda: False
    train: Callable[..., Outcome] = train
    reserved: dict[str, str] = field(default_factory=dict)  # workers and GPUs, for the record

    def run(self) -> RunRecord:
        """Leave the record finished or interrupted. An error is recorded, and raised again."""
        torch.set_num_threads(self.threads)
        job, folder, began = self.job, self.folder, time.monotonic()
        record = update_record(folder, job, status="running", reason=None, would_repeat=False, ended_ms=None)

        def end(status: str, **changes: object) -> RunRecord:
            busy = record.busy_seconds + time.monotonic() - began
            return end_record(folder, job, status, busy_seconds=busy, **changes)

        try:
            folder.traceback.unlink(missing_ok=True)
            if folder.policy.exists() and not record.parameters:  # the policy outlived its record
                weights = load_policy(folder.policy, job.registry).parameters()
                update_record(folder, job, parameters=sum(weight.numel() for weight in weights))
            finished = (folder.policy.exists() or self._train()) and self._score()
        except Exception as error:
            reason = str(error)
            if not isinstance(error, RunError | InputError):
                reason = f"{type(error).__name__}: {error} (traceback in {folder.traceback})"
                folder.traceback.write_text(traceback.format_exc(), encoding="utf-8")
            # With the policy stored only a test has failed, and the next launch may not have that test.
            end(
                "failed",
                reason=reason,
                would_repeat=isinstance(error, RunError) and not folder.policy.exists(),
            )
            raise
        finally:
            if self.device != "cpu":  # the worker lives on, beside other runs on its card
                gc.collect()
                torch.cuda.empty_cache()
        return end("finished" if finished else "interrupted")

    def _train(self) -> bool:
        job, journal = self.job, Journal(self.folder)
        if run_key(job.settings, job.seed) != job.key:
            raise InputError(
                "model.checkpoint or routelab itself changed after the launch began; launch again"
            )
        # Recorded first: a run that is killed or pruned has used these resources too.
        provenance = (
            {"threads": str(self.threads)} | self.reserved | software() | imported_packages(job.settings)
        )
        update_record(self.folder, job, provenance=provenance)

        def observe(progress: Progress) -> None:
            journal.append(_journal_entry(progress))
            self.observe(progress)

        outcome = self.train(
            job.settings,
            job.seed,
            self.folder.path,
            device=self.device,
            observe=observe,
            should_stop=self.should_stop,
        )
        provenance = {"engine": outcome.engine, "device": outcome.device} | provenance
        update_record(self.folder, job, parameters=outcome.parameters, provenance=provenance)
        return outcome.finished

    def _score(self) -> bool:
        missing = {key: test for key, test in self.job.tests.items() if not self.folder.scores(key).exists()}
        if not missing:
            return True
        assert self.study is not None
        policy = load_policy(self.folder.policy, self.job.registry).to(self.device)
        for key, test in missing.items():
            if self.should_stop():
                return False
            dataset, references = load_test(self.study, key, test, self.job.registry)
            table = score_dataset(policy, dataset, references, test, engine=self.job.settings.engine)
            with replacing(self.folder.scores(key)) as draft:
                pq.write_table(table, draft)
        return True


def _journal_entry(progress: Progress) -> JournalEntry:
    return JournalEntry(
        step=progress.step,
        instances_seen=progress.instances_seen,
        trajectories_seen=progress.trajectories_seen,
        seconds=progress.seconds,
        progress=progress.progress,
        timestamp_ms=now_ms(),
        metrics={name: value for name, value in progress.metrics.items() if math.isfinite(value)},
    )
