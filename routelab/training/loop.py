"""Trains one run to the end of its budget."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from routelab.config.run import RunSettings
from routelab.engines.catalogue import check_available
from routelab.engines.crowding import on_card
from routelab.engines.memory import is_out_of_memory
from routelab.engines.precision import matmul_precision
from routelab.errors import RunError
from routelab.evaluation.policy_files import save_policy
from routelab.training.checkpoints import Checkpoints
from routelab.training.engine_check import checked_engine
from routelab.training.process_group import joined_process_group
from routelab.training.trainer import Trainer

REPORTS = 100  # evenly spread over the budget
REPORT_SECONDS = 60  # and at least this often
_TRAINING_ADVICE = (
    ", and the batch cannot be split further (batch norm and the exponential baseline need it whole): lower"
    " train.batch_size, train.trajectories, problem.size or the model's size, or give the run more of a GPU"
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Progress:
    step: int
    instances_seen: int
    trajectories_seen: int
    seconds: float  # of training, without validation
    progress: float  # share of the budget used
    metrics: dict[str, float]  # training metrics are means since the last report
    validation_index: int | None  # 0 before training, then up to validation.points


@dataclass(frozen=True)
class Outcome:
    finished: bool
    instances_seen: int
    trajectories_seen: int
    seconds: float
    parameters: int
    engine: str
    device: str


def train(
    settings: RunSettings,
    seed: int,
    folder: Path,
    *,
    device: str = "cpu",
    observe: Callable[[Progress], None] = lambda progress: None,
    should_stop: Callable[[], bool] = lambda: False,
    checkpoint_seconds: float = 60,
    keep_at: int = 0,
    keep: Callable[[dict[str, Any]], None] = lambda checkpoint: None,
) -> Outcome:
    """Write folder/policy.pt, or a checkpoint that the same call resumes if `should_stop` comes first.

    `keep` gets the checkpoint after `keep_at` instances, for a run with a longer budget to go on from.

    If torch.distributed is initialised (gloo, or NCCL for GPUs), its workers train the run together:

    - Each calls this with the same settings and seed, and its own device. Each reads `model.checkpoint`.
    - `train.batch_size` is the whole batch. The number of workers changes nothing but rounding, and may
      differ when a run resumes.
    - Only rank 0 calls `observe` and touches `folder`. All stop when any one's `should_stop` is true,
      and all return the same counts and seconds.
    - If one raises, `observe` included, it keeps its exception and the others raise too: the same
      InputError or RunError, else a WorkerError. The process group can then be used again.
    - A killed worker can tell nobody, so whoever started the workers must end the others.
    - Beside NCCL a gloo group is opened, so GLOO_SOCKET_IFNAME applies as well as NCCL_SOCKET_IFNAME.
    """
    check_available(settings.engine, torch.device(device))
    with (
        joined_process_group() as workers,
        on_card(device),
        explained_memory_errors(),
        matmul_precision(settings.train.precision, device),
    ):
        engine = checked_engine(settings, device, logger.warning) if workers.leads else None
        settings = settings.changed({"engine": workers.gather(engine)[0]})
        trainer, checkpoints = Trainer(settings, seed, torch.device(device), workers), Checkpoints(folder)
        reporter = _Reporter(trainer, observe if workers.leads else lambda progress: None)
        if state := workers.gather(checkpoints.load() if workers.leads else None)[0]:
            trainer.load_state_dict(state["trainer"])
            reporter.sums.update(state["sums"])
        else:
            reporter.report(validation_index=0)

        saved_at = time.monotonic()
        while trainer.progress < 1:
            stop = workers.largest(should_stop())
            if workers.leads and (stop or time.monotonic() - saved_at >= checkpoint_seconds):
                checkpoints.save(reporter.checkpoint())
                saved_at = time.monotonic()
            if stop:
                return _outcome(trainer)
            reporter.step()
            # Validation may have moved a plug-in's state, and a longer run validates at other steps.
            if workers.leads and trainer.instances_seen == keep_at and not trainer.python_state.changes():
                keep(reporter.checkpoint())

        if workers.leads:
            save_policy(trainer.policy, folder / "policy.pt")
            checkpoints.remove()
    return _outcome(trainer)


class _Reporter:
    """Steps the trainer, and validates and reports when a step passes one of their marks."""

    def __init__(self, trainer: Trainer, observe: Callable[[Progress], None]) -> None:
        self.trainer, self.observe = trainer, observe
        self.sums: Counter[str] = Counter()

    def checkpoint(self) -> dict[str, Any]:
        return {"trainer": self.trainer.state_dict(), "sums": dict(self.sums)}

    def step(self) -> None:
        trainer = self.trainer
        before, instances, seconds = trainer.progress, trainer.instances_seen, trainer.seconds
        self.sums.update(trainer.step())
        self.sums.update(
            {
                "steps": 1,
                "instances": trainer.instances_seen - instances,
                "seconds": trainer.seconds - seconds,
            }
        )
        point = _mark_passed(before, trainer.progress, trainer.settings.validation.points)
        if point or _mark_passed(before, trainer.progress, REPORTS) or self.sums["seconds"] > REPORT_SECONDS:
            self.report(point)

    def report(self, validation_index: int | None) -> None:
        trainer, settings, sums = self.trainer, self.trainer.settings, self.sums
        metrics = {name: total / sums["steps"] for name, total in sums.items() if name.startswith("train/")}
        if sums:
            metrics["train/instances_per_second"] = sums["instances"] / sums["seconds"]
        sums.clear()
        if validation_index is not None:
            with explained_memory_errors(" in validation: lower validation.instances or problem.size"):
                metrics["validation/cost"] = trainer.validation_cost()
        seen = trainer.instances_seen
        self.observe(
            Progress(
                step=trainer.steps,
                instances_seen=seen,
                trajectories_seen=seen * settings.trajectories,
                seconds=trainer.seconds,
                progress=trainer.progress,
                metrics=metrics | trainer.baseline.metrics(),
                validation_index=validation_index,
            )
        )


def _mark_passed(before: float, after: float, marks: int) -> int | None:
    """The last of `marks` evenly spread marks that lies in (before, after]."""
    previous, current = (math.floor(progress * marks + 1e-9) for progress in (before, after))
    return current if current > previous else None


def _outcome(trainer: Trainer) -> Outcome:
    device = trainer.device
    return Outcome(
        finished=trainer.progress >= 1,
        instances_seen=trainer.instances_seen,
        trajectories_seen=trainer.instances_seen * trainer.settings.trajectories,
        seconds=trainer.seconds,
        parameters=sum(parameter.numel() for parameter in trainer.policy.parameters()),
        engine=trainer.engine.name,
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
    )


@contextmanager
def explained_memory_errors(advice: str = _TRAINING_ADVICE) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise RunError(f"out of memory{advice}") from error
