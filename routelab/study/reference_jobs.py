"""A study's references: taken from the data or this machine's cache, or else solved by jobs of their own."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from routelab.config.scoring import ScoringSettings
from routelab.evaluation.references import References, reference_costs
from routelab.evaluation.solver_cache import solver_costs
from routelab.evaluation.supplied import Reference, supplied_references
from routelab.instances.datasets import Dataset, load_dataset
from routelab.instances.types import Instances
from routelab.study.folder import StudyFolder
from routelab.study.held_out import store_test
from routelab.study.plan import Plan

JOB_NODES = 800  # over a job's instances: seconds of work, against a tenth of one to hand it out


class _StoppedError(Exception):
    pass


@dataclass(frozen=True, repr=False)
class ReferenceJob:
    test_key: str
    instances: dict[int, Instances]  # single ones, by their place in the test
    iterations: int | None

    def solve(self, should_stop: Callable[[], bool]) -> list[Reference] | None:
        """None if it is stopped before it is done. What it has solved stays in the cache."""

        def check(solved: int, total: int) -> None:
            if solved < total and should_stop():
                raise _StoppedError

        with suppress(_StoppedError):
            return solver_costs(list(self.instances.values()), self.iterations, 1, check)
        return None


@dataclass(frozen=True)
class _Unsolved:
    dataset: Dataset
    known: list[Reference | None]
    notices: list[str]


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
        self._tests: dict[str, _Unsolved] = {}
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
        known = self._add(job, solved)
        self._progress(self._plan.tests[job.test_key].title, len(known) - known.count(None), len(known))
        self._store_if_whole(job.test_key)

    def _begin(self, key: str, test: ScoringSettings) -> None:
        dataset = load_dataset(test.data, test.limit, registry=self._plan.registry)
        if test.reference != "auto":
            self._store(key, dataset, reference_costs(dataset, test))
            return
        notices: list[str] = []
        known = supplied_references(dataset, notices)
        self._tests[key] = _Unsolved(dataset, known, list(dict.fromkeys(notices)))
        singles = (part.instances[row : row + 1] for part in dataset.parts for row in range(len(part.names)))
        unknown = [(place, single) for place, single in enumerate(singles) if known[place] is None]
        size = max(1, JOB_NODES // max(part.instances.nodes for part in dataset.parts))
        for start in range(0, len(unknown), size):
            job = ReferenceJob(key, dict(unknown[start : start + size]), test.reference_iterations)
            if cached := job.solve(should_stop=lambda: True):
                self._add(job, cached)
            else:
                self._waiting.append(job)
        if None in known:
            self._progress(test.title, len(known) - known.count(None), len(known))
        self._store_if_whole(key)

    def _add(self, job: ReferenceJob, solved: list[Reference]) -> list[Reference | None]:
        known = self._tests[job.test_key].known
        for place, reference in zip(job.instances, solved, strict=True):
            known[place] = reference
        return known

    def _store_if_whole(self, key: str) -> None:
        test = self._tests[key]
        if None not in test.known:
            costs, sources = zip(*filter(None, test.known), strict=True)
            self._store(key, test.dataset, References(np.array(costs), list(sources), test.notices))
            del self._tests[key]

    def _store(self, key: str, dataset: Dataset, references: References) -> None:
        store_test(self._folder, key, dataset, references)
        for text in references.notices:
            self._notice(text)
