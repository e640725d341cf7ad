"""A study's references: taken from the data or this machine's cache, or else solved by jobs of their own."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from routelab.config.scoring import ScoringSettings
from routelab.evaluation.references import PendingReferences, References
from routelab.evaluation.solver import Solver
from routelab.evaluation.solver_cache import solved_references
from routelab.evaluation.supplied import Reference
from routelab.instances.datasets import Dataset, load_test_data
from routelab.instances.types import Instances
from routelab.study.folder import StudyFolder
from routelab.study.held_out import earlier_references, store_test
from routelab.study.plan import Plan

JOB_NODES = 800  # over a job's instances: seconds of work, against a tenth of one to hand it out


@dataclass(frozen=True, repr=False)
class ReferenceJob:
    test_key: str
    instances: dict[int, Instances]  # single ones, by their place in the test
    iterations: int | None
    solver: Solver

    def solve(self, should_stop: Callable[[], bool]) -> list[Reference] | None:
        """None if it is stopped before it is done. What it has solved stays in the cache."""
        solved: list[Reference] = []
        for instance in self.instances.values():
            if should_stop():
                return None
            solved += solved_references([instance], self.iterations, self.solver)
        return solved


class ReferenceQueue:
    """Stores each test of the plan in the folder, as soon as all its references are known."""

    def __init__(
        self,
        plan: Plan,
        folder: StudyFolder,
        notice: Callable[[str], None],
        progress: Callable[[str, int, int], None],
    ) -> None:
        self._plan, self._folder, self._notice, self._progress = plan, folder, notice, progress
        self._tests: dict[str, PendingReferences] = {}
        self._waiting: deque[ReferenceJob] = deque()
        for key, test in plan.tests.items():
            if not folder.references(key).exists():
                self._begin(key, test)

    @property
    def unsolved(self) -> int:
        """The number of tests that cannot be scored yet."""
        return len(self._tests)

    def next_job(self) -> ReferenceJob | None:
        return self._waiting.popleft() if self._waiting else None

    def job_ended(self, job: ReferenceJob, solved: list[Reference]) -> None:
        pending = self._tests[job.test_key]
        for place, reference in zip(job.instances, solved, strict=True):
            pending.add(place, reference)
        self._show(pending)
        if not pending.unsolved:
            self._store(job.test_key, pending.dataset, self._tests.pop(job.test_key).so_far)

    def _begin(self, key: str, test: ScoringSettings) -> None:
        dataset = load_test_data(test, self._plan.registry)
        if earlier := earlier_references(self._folder, key, self._plan.tests, dataset):
            self._store(key, dataset, earlier)
            return
        pending = PendingReferences(dataset, test, self._plan.solver)
        pending.add_cached()
        if not pending.unsolved:
            self._store(key, dataset, pending.so_far)
            return
        self._tests[key], unsolved = pending, list(pending.unsolved.items())
        size = max(1, JOB_NODES // max(part.instances.nodes for part in dataset.parts))
        for start in range(0, len(unsolved), size):
            self._waiting.append(
                ReferenceJob(
                    key, dict(unsolved[start : start + size]), test.reference_iterations, pending.solver
                )
            )
        self._show(pending)

    def _show(self, pending: PendingReferences) -> None:
        total = len(pending.dataset)
        self._progress(pending.scoring.title, total - len(pending.unsolved), total)

    def _store(self, key: str, dataset: Dataset, references: References) -> None:
        store_test(self._folder, key, dataset, references)
        for text in references.notices:
            self._notice(text)
