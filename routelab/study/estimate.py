"""A study's time and memory, from a few seconds of each kind of work that it holds."""

import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from routelab.config.run import RunSettings
from routelab.config.scoring import ScoringSettings
from routelab.evaluation.policy_files import starting_policy
from routelab.instances.datasets import Dataset, load_test_data
from routelab.study.folder import StudyFolder
from routelab.study.jobs import Job, relative_cost
from routelab.study.plan import Plan
from routelab.study.reference_time import reference_seconds
from routelab.study.run_files import read_journal
from routelab.training.engine_check import verdict
from routelab.training.footprint import Footprint, at_size, measure, solving_seconds, workload

LAUNCH_SECONDS, JOB_SECONDS = 11.0, 0.1  # for Ray, the workers' imports and the report; for handing out a run
KIND_SECONDS = (0.4, 2.0)  # the least and the most spent on timing one kind of run
ALL_KINDS_SECONDS = 6.0
DEADLINE_SECONDS = 12.0  # kinds that are left by then are scaled from a timed one
ALL_REFERENCES_SECONDS = 2.0
LARGEST_SAMPLE = 400  # nodes; one larger instance can take a CPU many seconds


@dataclass(frozen=True)
class Estimate:
    seconds: dict[str, float]  # what each job still needs, by run key
    references: dict[str, float]  # seconds of one core, by the title of each test that lacks some
    memory: int  # bytes of the largest run, with its libraries
    gpu_memory: int
    scaled_arms: int  # those that were not timed themselves

    def wall_seconds(self, jobs: list[Job], slots: int, cores: int, on_gpu: bool) -> float:
        """With `slots` runs at a time, the longest first. On a CPU, references go before them."""
        loads = [0.0] * slots
        for seconds in sorted((self.seconds[job.key] for job in jobs), reverse=True):
            loads[loads.index(min(loads))] += seconds + JOB_SECONDS
        solving = sum(self.references.values()) / cores
        if on_gpu:
            return LAUNCH_SECONDS + max(*loads, solving)
        return LAUNCH_SECONDS + solving + max(loads)


def estimate(
    plan: Plan,
    jobs: list[Job],
    folder: StudyFolder,
    device: Callable[[str], str],
    head_starts: dict[str, float],
    say: Callable[[str], None],
) -> Estimate:
    """`device` gives an engine's. `head_starts` are the shares of their budgets that jobs take over."""
    datasets = {key: load_test_data(test, plan.registry) for key, test in plan.tests.items()}
    # The runs of an arm share one object of settings.
    distinct = {id(job.settings): job for job in jobs}
    kinds = {identity: workload(job.settings) for identity, job in distinct.items()}
    examples = {kinds[identity]: job for identity, job in distinct.items()}
    timings = _time_kinds(examples, plan.tests, datasets, device, say)
    training = {key: timings[kinds[key]].training_seconds(job.settings) for key, job in distinct.items()}
    seconds = {}
    for job in jobs:
        files, timing = folder.run(job.key), timings[kinds[id(job.settings)]]
        done = max((entry.progress for entry in read_journal(files)), default=head_starts.get(job.key, 0))
        scoring = sum(timing.tests[key] for key in job.tests if not files.scores(key).exists())
        seconds[job.key] = training[id(job.settings)] * (1 - done) + timing.scale * scoring
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Estimate(
        seconds,
        reference_seconds(plan, folder, datasets, ALL_REFERENCES_SECONDS, say),
        peak,
        max(timing.footprint.gpu_memory for timing in timings.values()),
        len({job.arm for job in jobs if timings[kinds[id(job.settings)]].is_scaled}),
    )


@dataclass(frozen=True)
class _Timing:
    footprint: Footprint
    tests: dict[str, float]  # seconds, by scoring key
    work: float  # the relative cost of an instance
    scale: float = 1.0
    is_scaled: bool = False

    def training_seconds(self, settings: RunSettings) -> float:
        fixed = settings.budget.seconds or 0
        return fixed + self.scale * (self.footprint.run_seconds(settings) - fixed)


def _time_kinds(
    examples: dict[str, Job],
    tests: dict[str, ScoringSettings],
    datasets: dict[str, Dataset],
    device: Callable[[str], str],
    say: Callable[[str], None],
) -> dict[str, _Timing]:
    least, most = KIND_SECONDS
    seconds, timings = min(most, max(least, ALL_KINDS_SECONDS / len(examples))), dict[str, _Timing]()
    if any(
        device(job.settings.engine) == "cpu" and job.settings.engine != "plain" for job in examples.values()
    ):
        say("Loading the kernels, which a first use compiles for a minute")
        import routelab.engines.cpu.engine  # noqa: F401
    deadline = time.monotonic() + DEADLINE_SECONDS
    for number, (kind, job) in enumerate(examples.items(), 1):
        if timings and time.monotonic() > deadline:
            work = _work(job.settings)
            timed = (timing for timing in timings.values() if not timing.is_scaled)
            nearest = min(timed, key=lambda timing: max(timing.work / work, work / timing.work))
            timings[kind] = replace(nearest, scale=work / nearest.work, is_scaled=True)
        else:
            say(f"Timing {job.arm} ({number} of {len(examples)})")
            timings[kind] = _time_kind(
                job.settings, tests, datasets, device(job.settings.engine), seconds, say
            )
    return timings


def _time_kind(
    settings: RunSettings,
    tests: dict[str, ScoringSettings],
    datasets: dict[str, Dataset],
    device: str,
    seconds: float,
    say: Callable[[str], None],
) -> _Timing:
    footprint = None
    if device != "cpu":
        found = verdict(settings, device, say)
        if found.notice:
            say(found.notice)
        footprint, settings = found.footprint, settings.changed({"engine": found.engine})
    footprint = footprint or measure(settings, device, seconds)
    policy, rates, took = starting_policy(settings, 0).to(torch.device(device)), dict[object, float](), {}
    for key, test in tests.items():
        parts = sorted(datasets[key].parts, key=lambda part: part.instances.nodes)
        middle = parts[len(parts) // 2].instances
        sample = middle if middle.nodes <= LARGEST_SAMPLE else parts[0].instances
        if (alike := (sample.nodes, test.decode)) not in rates:
            once = test.model_copy(update={"augment": 1})
            rates[alike] = solving_seconds(policy, sample, once, settings.engine, 0.2 * seconds)
        # Moves and actions grow with the size, and in multistart so do the trajectories.
        power = 3 if test.mode == "multistart" else 2
        count = sum(len(part.names) * (part.instances.nodes / sample.nodes) ** power for part in parts)
        took[key] = rates[alike] * test.augment * count
    return _Timing(footprint, took, _work(settings))


def _work(settings: RunSettings) -> float:
    return relative_cost(at_size(settings))
