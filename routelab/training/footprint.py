"""What a run costs in time and memory, from a little of each kind of work that it does.

The estimate of a study, the check of the cuda engine and the packing of runs on a card all measure here.
"""

import json
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from routelab.config.base import flatten
from routelab.config.decoding import Decoding
from routelab.config.run import RunSettings
from routelab.engines.catalogue import engine_for
from routelab.engines.crowding import CONTEXT_BYTES, release_memory
from routelab.engines.precision import matmul_precision
from routelab.errors import InputError
from routelab.evaluation.policy_files import starting_policy
from routelab.evaluation.solving import SAMPLES_AT_ONCE, solve
from routelab.instances.generators import generate
from routelab.instances.types import Instances
from routelab.policy.policy import Policy
from routelab.training.clock import working_seconds
from routelab.training.sizes import batch_problem
from routelab.training.trainer import Trainer

STEPS = 4  # the cuda engine has built its graphs by then
MOST_SOLVED = 1024  # instances in a sample
MOST_TIMED = 30  # calls of one kind of work
# These change neither a shape nor the time of a step. Nor does any real number but `train.thinning`.
_SHAPELESS = {"preset", "model.checkpoint", "validation.seed", "validation.points"}
_SHAPELESS |= {f"train.{name}" for name in ("schedule", "milestones", "warmup_steps", "rollout_epochs")}


@dataclass(frozen=True)
class Footprint:
    start_seconds: float  # that the first steps take beyond later ones, for compiling and capturing
    instance_seconds: dict[int, float]  # of training, by size: the smallest and the largest
    validation_seconds: float  # for one instance
    challenge_seconds: float  # for one instance, solved greedily; 0 without the rollout baseline
    gpu_memory: int  # bytes

    def run_seconds(self, settings: RunSettings) -> float:
        """Of training and validation, for a run that may differ from the measured one in its budget."""
        train, validation = settings.train, settings.validation
        instances = settings.instance_budget or 0
        if not (self.instance_seconds and (instances or settings.budget.seconds)):
            return self.validation_seconds * validation.instances
        validating = self.validation_seconds * validation.instances * (validation.points + 1)
        if settings.budget.seconds:
            return settings.budget.seconds + validating
        # Each challenge solves the set with the policy, and after a win a new set with the copy.
        challenges = 2 * (train.rollout_epochs - 1) * train.rollout_instances * self.challenge_seconds
        sizes, seconds = np.log(sorted(self.instance_seconds.items())).T
        each = np.exp(np.interp(np.log(_training_sizes(settings)), sizes, seconds)).mean()
        return float(self.start_seconds + instances * each + challenges + validating)


def measure(settings: RunSettings, device: str, seconds: float) -> Footprint:
    """Times work for about `seconds`, beyond one turn of each kind. It raises what the run would."""
    on_gpu = torch.device(device).type == "cuda"
    if on_gpu:
        release_memory()
        torch.cuda.reset_peak_memory_stats(device)
    sizes, start, steps = trained_sizes(settings), 0.0, dict[int, float]()
    with matmul_precision(settings.train.precision, device):
        for size in sizes:
            start, step = _step_seconds(at_size(settings, size), device, 0.7 * seconds / len(sizes))
            steps[size] = step / settings.train.batch_size
    policy = starting_policy(settings, 0).to(device)

    def solving(decoding: Decoding, count: int) -> float:
        instances = generate(settings.problem, 0, "footprint", 0, min(count, MOST_SOLVED))
        return solving_seconds(policy, instances, decoding, settings.engine, 0.15 * seconds)

    validation, train = solving(settings.validation, settings.validation.instances), settings.train
    has_challenges = bool(sizes) and train.baseline == "rollout"
    challenge = solving(Decoding(decode="greedy"), train.rollout_instances) if has_challenges else 0.0
    memory = torch.cuda.max_memory_reserved(device) + CONTEXT_BYTES if on_gpu else 0
    return Footprint(start, steps, validation, challenge, memory)


def workload(settings: RunSettings) -> str:
    """Equal for runs that one footprint serves."""
    values = flatten(settings.model_dump(exclude={"budget"})).items()
    shape = {name: value for name, value in values if name not in _SHAPELESS and not isinstance(value, float)}
    plugins = [plugin.digest for plugin in settings.registry.plugins]
    return json.dumps([shape, trained_sizes(settings), settings.train.thinning > 0, plugins], sort_keys=True)


def peak_gpu_memory(settings: RunSettings, device: str = "cuda") -> int:
    """Bytes that one worker needs for the run."""
    if not torch.cuda.is_available():
        raise InputError("there is no GPU to measure a run on")
    try:
        return measure(settings, device, 0).gpu_memory
    finally:
        release_memory()


def solving_seconds(
    policy: Policy, instances: Instances, decoding: Decoding, engine: str, seconds: float
) -> float:
    """For one instance, from ever larger samples until one takes a good part of `seconds`."""
    once, device = decoding.model_copy(update={"augment": 1}), policy.device
    with torch.no_grad():
        count = decoded_trajectories(decoding, instances.nodes)
        microbatch = engine_for(policy, engine).microbatch_size(
            policy.settings, instances.nodes, count, device
        )

    def timed(size: int) -> float:
        return _timed(partial(solve, policy, instances[:size], once, engine=engine), device)

    # One instance takes a GPU as long as a microbatch.
    size = first_size = min(len(instances), microbatch if device.type == "cuda" else 1)
    first = took = min(timed(size), timed(size))  # the very first call compiles, and grows buffers
    while took < seconds / 3 and size < len(instances):
        size = min(4 * size, len(instances))
        took = timed(size)
    each = took / size
    if first_size < size < microbatch:  # a whole microbatch shares the fixed cost of its moves more widely
        marginal = min(each, max(each / 2, (took - first) / (size - first_size)))
        each = marginal + (each - marginal) * size / min(microbatch, len(instances))
    return decoding.augment * each


def decoded_trajectories(decoding: Decoding, size: int) -> int:
    """Of one instance at a time."""
    return size if decoding.mode == "multistart" else min(decoding.count, SAMPLES_AT_ONCE)


def trained_sizes(settings: RunSettings) -> list[int]:
    """The smallest and the largest size of a training batch's instances. None without a budget."""
    if not (settings.instance_budget or settings.budget.seconds):
        return []
    return sorted({min(_training_sizes(settings)), settings.problem.largest_size})


def at_size(settings: RunSettings, size: int | None = None) -> RunSettings:
    """The same work at one size, with a budget that no probe uses up and a rate that cannot diverge."""
    largest = settings.problem.largest_size
    size = size or largest
    growing = settings.changed({"problem": {"size": largest}, "train": {"start_size": max(2, size)}})
    capacity = batch_problem(growing, 0, 0, 0).capacity
    return settings.changed(
        {
            "problem": {"size": size, "capacity": capacity},
            "train": {"start_size": None, "lr": min(settings.train.lr, 1e-4), "schedule": "constant"},
            "budget": {"instances": 10**15},
        }
    )


def skip_first_epoch(trainer: Trainer) -> None:
    """The rollout baseline begins as another one. This puts it between two of its later challenges."""
    if trainer.settings.uses_built_in("baseline", "rollout"):
        epochs = trainer.settings.train.rollout_epochs
        trainer.instances_seen = int((trainer.instance_budget or 0) * 1.5 / epochs)
        trainer.baseline.set_extra_state([1, 0])


def largest_microbatch(trainer: Trainer) -> int:
    settings = trainer.settings
    nodes = generate(settings.problem, 0, "footprint", 0, 1).nodes
    return trainer.engine.microbatch_size(settings.model, nodes, settings.trajectories, trainer.device)


def _training_sizes(settings: RunSettings, count: int = 64) -> list[int]:
    """Of batches that are evenly spread over the budget."""
    return [batch_problem(settings, 0, place, place / count).largest_size for place in range(count)]


def _step_seconds(settings: RunSettings, device: str, seconds: float) -> tuple[float, float]:
    """The extra time of the first steps, and the time of a later one."""
    trainer, batch, microbatches = Trainer(settings, 0, torch.device(device)), settings.train.batch_size, 1
    if device == "cpu" and (microbatches := math.ceil(batch / largest_microbatch(trainer))) > 1:
        # A whole step can take a CPU many seconds, and its microbatches are all alike.
        part = {"train": {"batch_size": math.ceil(batch / microbatches)}}
        trainer = Trainer(settings.changed(part), 0, trainer.device)
    if device != "cpu" and settings.uses_built_in("baseline", "rollout"):
        trainer.step()  # the first epoch takes its batch whole, and so needs the most memory
    skip_first_epoch(trainer)
    first = [
        _timed(trainer.step, trainer.device) for _ in range(STEPS if trainer.engine.name == "cuda" else 1)
    ]
    later = [_timed(trainer.step, trainer.device)]
    while sum(later) < seconds and len(later) < MOST_TIMED:
        later.append(_timed(trainer.step, trainer.device))
    step = statistics.fmean(later)  # some optimisers work longer every few steps
    update = min(step, _timed(trainer.optimiser.step, trainer.device)) if microbatches > 1 else 0
    return max(0, sum(first) - len(first) * step), (step - update) * microbatches + update


def _timed(work: Callable[[], object], device: torch.device) -> float:
    clock = working_seconds if device.type == "cpu" else time.perf_counter
    started = clock()
    work()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return clock() - started
