"""A study's time and memory, from a few seconds of real work per kind of run."""

import math
import resource
import sys
import time
from dataclasses import dataclass

import torch

from routelab.config.decoding import Decoding
from routelab.config.run import RunSettings
from routelab.evaluation.solving import solve
from routelab.instances.datasets import load_test_data
from routelab.instances.generators import generate
from routelab.instances.types import Instances
from routelab.study.folder import StudyFolder
from routelab.study.jobs import Job
from routelab.study.run_files import read_journal
from routelab.training.trainer import Trainer

PROBE_SECONDS = 1.0


@dataclass(frozen=True)
class Estimate:
    seconds: dict[str, float]  # what each job still needs, by run key
    memory: int  # bytes of the largest run, with its libraries
    gpu_memory: int

    def wall_seconds(self, slots: int) -> float:
        """With `slots` runs at a time, the longest first."""
        loads = [0.0] * slots
        for seconds in sorted(self.seconds.values(), reverse=True):
            loads[loads.index(min(loads))] += seconds
        return max(loads)


def estimate(
    jobs: list[Job], folder: StudyFolder, device: str, threads: int, head_starts: dict[str, float]
) -> Estimate:
    """`head_starts` are the shares of their budgets that jobs take over from shorter runs."""
    torch.set_num_threads(threads)
    probes: dict[str, _Probe] = {}
    seconds = {}
    for job in jobs:
        kind = job.settings.model_dump_json(exclude={"train": {"lr", "weight_decay", "schedule"}})
        if kind not in probes:
            probes[kind] = _probe(job, device)
        files = folder.run(job.key)
        done = max((entry.progress for entry in read_journal(files)), default=head_starts.get(job.key, 0))
        scoring = sum(took for key, took in probes[kind].tests.items() if not files.scores(key).exists())
        seconds[job.key] = probes[kind].training * (1 - done) + scoring
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Estimate(seconds, peak, torch.cuda.max_memory_reserved() if device == "cuda" else 0)


@dataclass(frozen=True)
class _Probe:
    training: float  # seconds, with validation
    tests: dict[str, float]


def _probe(job: Job, device: str) -> _Probe:
    settings, validation = job.settings, job.settings.validation
    trainer = Trainer(_probe_settings(settings), job.seed, torch.device(device))

    def solving(instances: Instances, decoding: Decoding, count: float) -> float:
        """Seconds for `count` instances, from ever larger samples."""
        size = 1
        while True:
            began = time.perf_counter()
            solve(trainer.policy, instances[:size], decoding, engine=settings.engine)
            took = time.perf_counter() - began
            if took > PROBE_SECONDS / 8 or size >= len(instances):
                return took * count / min(size, len(instances))
            size *= 4

    trainer.step()  # loads kernels and grows buffers
    warm, steps = trainer.seconds, 0
    while trainer.seconds - warm < PROBE_SECONDS:
        trainer.step()
        steps += 1
    budget, batch = settings.budget, settings.train.batch_size
    instances = settings.instance_budget or 0
    training = budget.seconds or math.ceil(instances / batch) * (trainer.seconds - warm) / steps

    sample = generate(settings.problem, validation.seed, "validation", 0, min(validation.instances, 1024))
    if settings.train.baseline == "rollout" and not budget.seconds and instances:
        # The probe stays in the warm-up epoch. Later the frozen copy solves each batch and each challenge.
        challenges = 2 * settings.train.rollout_epochs * settings.train.rollout_instances
        training += solving(sample, Decoding(decode="greedy"), instances + challenges)
    training += solving(sample, validation, validation.instances * (validation.points + 1 if training else 1))
    tests = {}
    for key, test in job.tests.items():
        dataset = load_test_data(test, job.registry)
        typical = sorted(dataset.parts, key=lambda part: part.instances.nodes)[
            len(dataset.parts) // 2
        ].instances
        work = sum(len(part.names) * (part.instances.nodes / typical.nodes) ** 2 for part in dataset.parts)
        tests[key] = solving(typical, test, work)
    return _Probe(training, tests)


def _probe_settings(settings: RunSettings) -> RunSettings:
    """A budget that the probe cannot use up, and a rate at which it cannot diverge."""
    budget = settings.budget.model_validate({"instances": 10**15})
    return settings.model_copy(
        update={"budget": budget, "train": settings.train.model_copy(update={"lr": 1e-6})}
    )
