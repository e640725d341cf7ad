"""Handing out what is wanted, and asking again whenever a result may have changed that."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from routelab.study.folder import StudyFolder
from routelab.study.jobs import Job, JobQueue
from routelab.study.plan import Plan
from routelab.study.records import LookHistory, Manifest, RunRecord
from routelab.study.reference_jobs import ReferenceQueue
from routelab.study.reuse import copy_run, copy_tests, reusable
from routelab.study.run_files import write_record
from routelab.study.wanted import Step, wanted

if TYPE_CHECKING:
    from routelab.search.searches import Searches


class Work:
    """A JobSource. All that it remembers is which jobs are at work, and what has failed in this launch."""

    def __init__(
        self,
        plan: Plan,
        folder: StudyFolder,
        retry_failed: bool = False,
        notice: Callable[[str], None] = lambda text: None,
        progress: Callable[[str, int, int], None] = lambda test, solved, total: None,
    ) -> None:
        self._plan, self._folder, self._retry_failed = plan, folder, retry_failed
        self._live: set[str] = set()
        self._failed: set[Step] = set()
        self._stored: Manifest | None = None
        self._searches: Searches | None = None
        if plan.trials_left(folder):
            from routelab.search import searches  # Optuna is slow to import

            self._searches = searches.Searches(plan, folder)
        copy_tests(plan.reused, folder, list(plan.tests))
        arms = plan.study.arms
        waits = any(arm.parent or arm.settings.budget != arms[0].settings.budget for arm in arms)
        self._has_stages = bool(plan.study.looks) or waits  # so that any run's end may let others start
        self.references = ReferenceQueue(plan, folder, notice, progress)
        self._ask()

    @property
    def is_done(self) -> bool:
        """Before the first job: whether there is none."""
        return not (self._finals or self._others or self._open_searches() or self.references.unsolved)

    def store_plan(self) -> None:
        if (manifest := self._plan.manifest(self._folder)) != self._stored:
            # First, because the comparisons of the plan that is replaced count too.
            if looks := self._plan.reported_looks(self._folder):
                write_record(self._folder.looks, LookHistory(looks=looks))
            write_record(self._folder.manifest, manifest)
            self._stored = manifest

    def next_job(self) -> Job | None:
        """Runs that wait for no search go last: they fill the slots while the last trials end."""
        finals_wait = self._finals or self._searching != self._open_searches()
        if self._searches and not finals_wait and (trial := self._searches.next_job()):
            return trial
        if self._is_outdated():
            self._ask()
            self.store_plan()
            return self.next_job()
        if job := self._finals.next_job() or self._others.next_job():
            self._live.add(job.key)
        return job

    def should_prune(self, job: Job, validation_index: int, cost: float) -> bool:
        assert self._searches is not None
        return self._searches.should_prune(job, validation_index, cost)

    def job_ended(self, job: Job, record: RunRecord) -> None:
        if self._searches and job.role == "tuning":
            self._searches.job_ended(job, record)
            return
        self._live.remove(job.key)
        failed = [test for test in job.tests if test in record.failed_tests]
        self._failed |= {Step(job.key, test) for test in (failed if record.status == "finished" else [None])}
        unscored = not all(self._folder.run(job.key).scores(test).exists() for test in job.tests)
        self._may_want_more |= unscored or self._has_stages

    def _open_searches(self) -> int:
        return self._searches.open if self._searches else 0

    def _is_outdated(self) -> bool:
        """Asking reads every run's record, so it waits until the answer is needed."""
        if self._searching != self._open_searches():
            return True
        changed = self._may_want_more or self._unsolved != self.references.unsolved
        return changed and not (self._finals or self._others)

    def _reuse(self) -> None:
        """Again and again, since a copied round can call for the next."""
        plan, folder = self._plan, self._folder
        while plan.reused:
            keys = [
                job.key for job in plan.missing_jobs(folder, retry_failed=True) if job.key not in self._live
            ]
            if not (found := [run for key in keys if (run := reusable(plan.reused, folder, key))]):
                return
            for run in found:
                copy_run(run, folder)

    def _ask(self) -> None:
        self._reuse()
        jobs = wanted(self._plan, self._folder, self._failed, retry_failed=self._retry_failed)
        jobs = [job for job in jobs if job.key not in self._live]
        self._finals = JobQueue(job for job in jobs if job.arm in self._plan.search_keys)
        self._others = JobQueue(job for job in jobs if job.arm not in self._plan.search_keys)
        self._searching, self._unsolved = self._open_searches(), self.references.unsolved
        self._may_want_more = False
