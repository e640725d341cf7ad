"""One run from start to finish: train or resume, then score."""

import math
import shutil
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import pyarrow.parquet as pq
import torch

from routelab.config.scoring import ScoringSettings
from routelab.engines.crowding import release_memory, with_room
from routelab.errors import InputError, RunError
from routelab.evaluation.policy_files import load_policy
from routelab.evaluation.scoring import score_dataset
from routelab.files import replacing
from routelab.full_disk import explaining_full_disk, is_full_disk
from routelab.study.continuation import stable_instances, stored_state
from routelab.study.folder import RunFolder, StudyFolder
from routelab.study.held_out import load_test
from routelab.study.jobs import Job
from routelab.study.keys import chained_key, run_key
from routelab.study.parsing import parse_journal
from routelab.study.provenance import hardware, imported_packages, software
from routelab.study.records import JournalEntry, RunRecord
from routelab.study.run_files import (
    Journal,
    end_record,
    now_ms,
    read_journal,
    read_record,
    update_record,
    write_journal,
)
from routelab.study.smoke_test import smoke_test
from routelab.training.checkpoints import Checkpoints, write_checkpoint
from routelab.training.engine_check import checked_engine, scoring_engine
from routelab.training.loop import Outcome, Progress, train

T = TypeVar("T")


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
    notice: Callable[[str], None] = lambda text: None

    def run(self) -> RunRecord:
        """An error in training is recorded and raised again. One in a test is only recorded."""
        torch.set_num_threads(self.threads)
        try:
            with explaining_full_disk((self.study or self.folder).path):
                record = self._finish_training()
                return self._score(record) if record.status == "finished" else record
        finally:
            if self.device != "cpu":  # the worker lives on, beside other runs on its card
                release_memory()

    def _with_room(self, work: Callable[[], T]) -> T | None:
        return with_room(work, self.device, self.notice, self.should_stop)

    def _finish_training(self) -> RunRecord:
        job, folder, began = self.job, self.folder, time.monotonic()
        record = read_record(folder)
        if record and record.status == "finished" and folder.policy.exists():
            return record
        if not folder.policy.exists():
            self._forget_lost_policy(record)
        record = update_record(folder, job, status="running", reason=None, would_repeat=False, ended_ms=None)

        def end(status: str, **changes: object) -> RunRecord:
            busy = record.busy_seconds + time.monotonic() - began
            return end_record(folder, job, status, busy_seconds=busy, **changes)

        try:
            folder.traceback.unlink(missing_ok=True)
            if folder.policy.exists() and not record.parameters:  # the policy outlived its record
                weights = load_policy(folder.policy, job.registry).parameters()
                update_record(folder, job, parameters=sum(weight.numel() for weight in weights))
            finished = folder.policy.exists() or self._with_room(self._train)
        except Exception as error:
            if is_full_disk(error):
                end("interrupted")
            else:
                end("failed", reason=self._reason(error), would_repeat=isinstance(error, RunError))
            raise
        return end("finished" if finished else "interrupted")

    def _forget_lost_policy(self, record: RunRecord | None) -> None:
        """Scores and curves belong to one policy, and training it again need not give the same."""
        scores = self.folder.path / "scores"
        if scores.exists() or (record and record.status == "finished"):
            if scores.exists():
                shutil.rmtree(scores)
            self.folder.journal.unlink(missing_ok=True)
            self.folder.record.unlink(missing_ok=True)

    def _reason(self, error: Exception) -> str:
        if isinstance(error, RunError | InputError):
            return str(error)
        with self.folder.traceback.open("a", encoding="utf-8") as file:
            traceback.print_exception(error, file=file)
        return f"{type(error).__name__}: {error} (traceback in {self.folder.traceback})"

    def _train(self) -> bool:
        job, parent = self.job, self.job.parent
        if (
            chained_key(run_key(job.settings, job.seed, job.resources), parent.key if parent else None)
            != job.key
        ):
            raise InputError(
                "model.checkpoint or routelab itself changed after the launch began; launch again"
            )
        if self.device != "cpu" and any(part.plugin for part in job.settings.parts):
            smoke_test(job.settings, self.device)  # the driver could try only the CPU
        # Recorded first: a run that is killed or pruned has used these resources too.
        provenance = {"threads": str(self.threads)} | self.reserved
        provenance |= hardware(self.device != "cpu") | software() | imported_packages(job.settings)
        update_record(self.folder, job, provenance=provenance)
        self._take_over_shorter_run()
        journal = Journal(self.folder)

        def observe(progress: Progress) -> None:
            journal.append(_journal_entry(progress))
            self.observe(progress)

        settings = job.settings
        if parent and self.study:
            settings = settings.changed({"model": {"checkpoint": str(self.study.run(parent.key).policy)}})
        agreed = self.reserved.get("timed_engine") if settings.budget.seconds else None
        engine = checked_engine(settings, self.device, self.notice, agreed, is_trial=job.role == "tuning")
        outcome = self.train(
            settings.changed({"engine": engine}),
            job.stream_seed,
            self.folder.path,
            device=self.device,
            observe=observe,
            should_stop=self.should_stop,
            keep_at=stable_instances(job.settings) if job.lineage else 0,
            keep=self._keep_for_longer_runs,
        )
        provenance = {"engine": outcome.engine, "device": outcome.device} | provenance
        update_record(self.folder, job, parameters=outcome.parameters, provenance=provenance)
        return outcome.finished

    def _take_over_shorter_run(self) -> None:
        """Its state becomes this run's checkpoint, and its curve the beginning of this one's."""
        job, checkpoints = self.job, Checkpoints(self.folder.path)
        state = stored_state(job, [self.study, *job.reused]) if self.study else None
        if state is None or checkpoints.latest.exists() or checkpoints.previous.exists():
            return
        entries = parse_journal(state.with_suffix(".jsonl").read_bytes())
        for entry in entries:
            entry.progress = entry.instances_seen / (job.settings.instance_budget or 1)
        write_journal(self.folder.journal, entries)
        with replacing(checkpoints.latest) as draft:
            shutil.copyfile(state, draft)

    def _keep_for_longer_runs(self, checkpoint: dict[str, Any]) -> None:
        if self.study and self.job.lineage:
            state = self.study.states(self.job.lineage) / f"{stable_instances(self.job.settings)}.pt"
            write_journal(state.with_suffix(".jsonl"), read_journal(self.folder))
            write_checkpoint(checkpoint, state)

    def _score(self, record: RunRecord) -> RunRecord:
        """A test whose references are still being solved is left to a later job."""
        job, folder = self.job, self.folder
        if record.failed_tests.keys() & job.tests.keys():
            others = {key: why for key, why in record.failed_tests.items() if key not in job.tests}
            record = update_record(folder, job, failed_tests=others)
        for key, test in job.tests.items():
            assert self.study is not None
            if folder.scores(key).exists() or not self.study.references(key).exists() or self.should_stop():
                continue
            began, failed = time.monotonic(), record.failed_tests
            try:
                self._with_room(partial(self._score_test, self.study, key, test))
            except Exception as error:
                if is_full_disk(error):
                    raise
                failed = failed | {key: self._reason(error)}
            busy = record.busy_seconds + time.monotonic() - began
            record = update_record(folder, job, failed_tests=failed, busy_seconds=busy)
        return record

    def _score_test(self, study: StudyFolder, key: str, test: ScoringSettings) -> None:
        registry = self.job.registry.reloaded()  # no plug-in's state may carry from one test to the next
        policy = load_policy(self.folder.policy, registry).to(self.device)
        dataset, references = load_test(study, key, test, registry)
        nodes = max(part.instances.nodes for part in dataset.parts)
        engine = scoring_engine(policy, nodes, test, self.job.settings.engine, self.notice)
        table = score_dataset(policy, dataset, references, test, engine=engine)
        with replacing(self.folder.scores(key)) as draft:
            pq.write_table(table, draft)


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
