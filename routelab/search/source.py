"""The jobs of a study that has a search: each arm's trials, and then its final runs."""

from collections import deque

from routelab.search.storage import Storage
from routelab.search.tuner import ArmTuner
from routelab.study.folder import StudyFolder
from routelab.study.jobs import Job, JobQueue
from routelab.study.plan import Plan
from routelab.study.records import RunRecord
from routelab.study.run_files import write_record


class SearchSource:
    """A JobSource. Runs that wait for no search go last: they fill the slots while the last trials end."""

    def __init__(self, plan: Plan, folder: StudyFolder, *, retry_failed: bool = False) -> None:
        search = plan.study.search
        assert search is not None
        self._plan, self._folder, self._retry_failed = plan, folder, retry_failed
        self._storage = Storage(folder, search.settings.storage)
        with self._storage.explained():
            self._tuners = {
                name: ArmTuner(search, search.arms[name], folder, self._storage, plan.name)
                for name in plan.trials_left(folder)
            }
        ready = plan.missing_jobs(folder, retry_failed=retry_failed)
        self._independent = JobQueue(ready)
        self._queued = {job.key for job in ready}
        self._finals: deque[Job] = deque()
        self._settle()

    @property
    def exhausted(self) -> bool:
        return not self._tuners and not self._finals and self._independent.exhausted

    def next_job(self) -> Job | None:
        # The arm that has begun the fewest trials goes next, so all advance side by side.
        for tuner in sorted(self._tuners.values(), key=lambda tuner: tuner.asked):
            if self._finals:
                break
            with self._storage.explained():
                job = tuner.next_job()
            if job:
                return job
            self._settle()  # its last trials may have been invalid
        return self._finals.popleft() if self._finals else self._independent.next_job()

    def should_prune(self, job: Job, validation_index: int, cost: float) -> bool:
        with self._storage.explained():
            return self._tuners[job.arm].should_prune(job, validation_index, cost)

    def job_ended(self, job: Job, record: RunRecord) -> None:
        if job.role == "tuning":
            with self._storage.explained():
                self._tuners[job.arm].job_ended(job, record)
            self._settle()

    def _settle(self) -> None:
        """Plan the final runs of the searches that have just ended."""
        if not any(tuner.ended for tuner in self._tuners.values()):
            return
        self._tuners = {name: tuner for name, tuner in self._tuners.items() if not tuner.ended}
        write_record(self._folder.manifest, self._plan.manifest(self._folder))
        for job in self._plan.missing_jobs(self._folder, retry_failed=self._retry_failed):
            if job.key not in self._queued:
                self._queued.add(job.key)
                self._finals.append(job)
