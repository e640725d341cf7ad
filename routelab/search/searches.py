"""The trials of all the arms that a study still has to tune."""

from routelab.search.storage import Storage
from routelab.search.tuner import ArmTuner
from routelab.study.folder import StudyFolder
from routelab.study.jobs import Job
from routelab.study.plan import Plan
from routelab.study.records import RunRecord


class Searches:
    """A JobSource."""

    def __init__(self, plan: Plan, folder: StudyFolder) -> None:
        search = plan.study.search
        assert search is not None
        self._storage = Storage(folder, search.settings.storage)
        with self._storage.explained():
            self._tuners = {
                name: ArmTuner(search, search.arms[name], folder, self._storage, plan.name)
                for name in plan.trials_left(folder)
            }

    @property
    def open(self) -> int:
        """The number of arms that have trials left in this launch."""
        return sum(not tuner.ended for tuner in self._tuners.values())

    def next_job(self) -> Job | None:
        """The arm that has begun the fewest trials goes next, so all advance side by side."""
        with self._storage.explained():
            for tuner in sorted(self._tuners.values(), key=lambda tuner: tuner.asked):
                if job := tuner.next_job():
                    return job
        return None

    def should_prune(self, job: Job, validation_index: int, cost: float) -> bool:
        with self._storage.explained():
            return self._tuners[job.arm].should_prune(job, validation_index, cost)

    def job_ended(self, job: Job, record: RunRecord) -> None:
        with self._storage.explained():
            self._tuners[job.arm].job_ended(job, record)
