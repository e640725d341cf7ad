"""What a worker is asked to do, and where the runner gets it from."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from routelab.config.arms import shown
from routelab.config.base import flatten
from routelab.config.registry import Registry
from routelab.config.run import RunSettings
from routelab.config.scoring import ScoringSettings
from routelab.config.study import Resources
from routelab.study.folder import StudyFolder
from routelab.study.records import RunRecord


@dataclass(frozen=True)
class Job:
    """One run: train it unless its policy is stored, then score the tests that it lacks."""

    key: str
    arm: str
    seed: int
    settings: RunSettings
    levels: dict[str, str] = field(default_factory=dict)
    tests: dict[str, ScoringSettings] = field(default_factory=dict)  # by scoring key
    role: Literal["evidence", "tuning"] = "evidence"  # only a tuning job can be pruned
    resources: Resources = field(default_factory=Resources)
    parent: "Job | None" = None  # the run whose policy it starts from
    lineage: str | None = None  # its key without the budget, if runs of that kind can go on from one another
    reused: tuple[StudyFolder, ...] = ()  # other folders that may hold such a run

    @property
    def stream_seed(self) -> int:
        """Of its instances and draws. Fine-tuning must not see those of the runs before it again."""
        return self.parent.stream_seed + 2**32 if self.parent else self.seed

    @property
    def flat_settings(self) -> dict[str, Any]:
        start = {"model.checkpoint": shown({"arm": self.parent.arm})} if self.parent else {}
        return flatten(self.settings.model_dump()) | start

    @property
    def registry(self) -> Registry:
        return self.settings.registry


class JobSource(Protocol):
    """Hands out jobs, and may make new ones from the results. The driver calls it, from one thread."""

    def next_job(self) -> Job | None:
        """Asked only when a worker is free. None means that nothing can start until a job ends."""

    def should_prune(self, job: Job, validation_index: int, cost: float) -> bool:
        """Asked at each validation of a tuning job. After a resume a point can come again."""

    def job_ended(self, job: Job, record: RunRecord) -> None:
        """The job has finished, failed or been pruned. An interrupted job does not end."""


class JobQueue:
    """A fixed set of jobs. The costliest go first, so that no long one starts as the others end."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        self._waiting = deque(sorted(jobs, key=lambda job: -relative_cost(job.settings)))

    def __len__(self) -> int:
        return len(self._waiting)

    def next_job(self) -> Job | None:
        return self._waiting.popleft() if self._waiting else None

    def should_prune(self, job: Job, validation_index: int, cost: float) -> bool:
        return False

    def job_ended(self, job: Job, record: RunRecord) -> None:
        pass


def relative_cost(settings: RunSettings) -> float:
    """Roughly the seconds that a run takes on one core, from its multiplications, for runs not timed."""
    model, budget, nodes = settings.model, settings.budget, settings.problem.largest_size + 1
    if budget.seconds is not None:
        return budget.seconds
    attention = model.heads * model.head_width
    layer = nodes * (4 * model.width * attention + 2 * model.width * model.feed_forward + nodes * attention)
    encoder = model.layers * layer * {"critic": 2, "rollout": 1.35}.get(settings.train.baseline, 1)
    decoder = settings.trajectories * nodes * nodes * attention * 8 * (1.5 if model.regret else 1)
    return (settings.instance_budget or 0) * (encoder + decoder) / 2e10
