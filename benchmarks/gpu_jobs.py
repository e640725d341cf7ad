"""One job of benchmarks/gpu.py."""

import argparse
import multiprocessing
import statistics
import sys
import tempfile
import time
from contextlib import nullcontext, suppress
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from threading import BrokenBarrierError

import pytest
import torch
import triton

from routelab.config.base import merge
from routelab.config.decoding import Decoding
from routelab.config.presets import resolve_run
from routelab.engines.cuda import launching
from routelab.engines.cuda.engine import CudaEngine
from routelab.engines.precision import matmul_precision
from routelab.evaluation.policy_files import load_policy
from routelab.evaluation.solving import solve
from routelab.instances.generators import generate, standard_set
from routelab.policy.policy import Policy
from routelab.training.footprint import STEPS, peak_gpu_memory, skip_first_epoch
from routelab.training.loop import train
from routelab.training.parity import compare
from routelab.training.trainer import Trainer

PRECISIONS = ("float32", "bfloat16")
PUBLISHED_CVRP20 = 6.17  # POMO, from all starts and without augmentation

# Rows, columns, channels, warps, stages and programs, for `tune`.
ATTENTION = [(64, 128, 16, 4, 1), (32, 128, 16, 2, 1), (16, 128, 16, 1, 1), (128, 128, 16, 8, 1)]
ATTENTION += [(128, 128, 16, 4, 1), (64, 64, 16, 4, 2), (32, 128, 16, 4, 1), (128, 32, 16, 4, 2)]
LINEAR = [(64, 64, 64, 4, 2), (64, 64, 32, 4, 3), (64, 128, 32, 4, 3), (128, 128, 32, 8, 3)]
LINEAR += [(64, 64, 128, 4, 1), (128, 64, 64, 8, 2), (32, 64, 64, 4, 3), (64, 64, 64, 4, 4)]
CANDIDATES = {
    "attend": ATTENTION,
    "choose": [
        (32, 128, 128, 4, 1), (32, 128, 64, 4, 2), (16, 128, 128, 4, 1), (64, 128, 128, 4, 1),
        (64, 128, 128, 8, 1), (32, 128, 128, 8, 1), (16, 128, 32, 2, 2), (16, 128, 32, 4, 3),
    ],
    "pointer_gradients": [
        (64, 128, 128, 8, 2, 512), (32, 128, 64, 4, 2, 1024), (64, 128, 128, 8, 1, 256),
        (32, 128, 128, 8, 2, 512), (64, 128, 64, 4, 1, 1024), (64, 128, 64, 8, 3, 1024),
        (32, 128, 128, 8, 3, 128), (16, 128, 128, 4, 2, 1024),
    ],
    "attention_gradients": [
        (64, 128, 16, 4, 1, 2048), (64, 128, 16, 4, 3, 2048), (32, 128, 16, 4, 1, 2048),
        (128, 128, 16, 8, 1, 2048), (64, 64, 16, 4, 1, 4096), (32, 128, 16, 2, 1, 4096),
        (64, 128, 16, 4, 2, 4096), (16, 128, 16, 1, 1, 4096),
    ],
    "self_attend": ATTENTION,
    "self_attention_gradients": [*ATTENTION[:2], (32, 64, 16, 4, 1), ATTENTION[3], *ATTENTION[5:7]],
    "linear": LINEAR,
    "linear_gradients": LINEAR,
}  # fmt: skip

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("job")
parser.add_argument("--tiny", action="store_true", help="toy sizes on a CPU; the figures mean nothing")
parser.add_argument("--no-graphs", action="store_true")
parser.add_argument("--no-compile", action="store_true", help="leaves the problem's step uncompiled")
parser.add_argument("--policies", type=Path, help="a folder of trained policies to time: cvrp100.pt, ...")
parser.add_argument("--learn-seconds", type=float, default=100)
OPTIONS = parser.parse_args()
TINY = OPTIONS.tiny
DEVICE = torch.device("cpu" if TINY else "cuda")
CudaEngine.replays, CudaEngine.compiles_rules = not OPTIONS.no_graphs, not OPTIONS.no_compile


def on_device():
    if not TINY:
        return nullcontext()
    from tests.engines.simulated_gpu import simulated_gpu

    return simulated_gpu()


def settings_of(workload, engine="cuda", **changes):
    """A workload is a problem and a size, after a preset if that is not pomo: regret-cvrp100."""
    preset, _, problem = workload.rpartition("-")
    name = problem.rstrip("0123456789")
    given = {"preset": preset or "pomo", "engine": engine, "budget": {"instances": 10**9}}
    given["problem"] = {"name": name, "size": 4 if TINY else int(problem.removeprefix(name))}
    if TINY:
        given["model"] = {"width": 8, "heads": 1, "layers": 1, "feed_forward": 8}
        given |= {"train": {"batch_size": 2}, "validation": {"instances": 2, "points": 1}}
    return resolve_run(merge(given, changes))


def trainer_of(workload, engine="cuda", precision="float32"):
    trainer = Trainer(settings_of(workload, engine, train={"precision": precision}), 0, DEVICE)
    if OPTIONS.policies:
        trainer.policy.load_state_dict(load_policy(OPTIONS.policies / f"{workload}.pt").state_dict())
    skip_first_epoch(trainer)
    return trainer


def durations(work, seconds):
    """Each kind of work here ends by reading its result, so the device is idle in between."""
    times = []
    while len(times) < (1 if TINY else 3) or (sum(times) < seconds and not TINY):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return times


def step(trainer):
    with matmul_precision(trainer.settings.train.precision, DEVICE.type):
        trainer.step()


def warm_up(trainer):
    for _ in range(STEPS):
        step(trainer)


def machine():
    if not TINY and not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU. --tiny tries the script without one.")
    name = "a CPU, with simulated kernels and graphs" if TINY else torch.cuda.get_device_name()
    print(f"{name}; torch {torch.__version__}, Triton {triton.__version__}")


def run_tests(*arguments):
    everything = [] if TINY else ["-m", "slow or not slow"]
    sys.exit(pytest.main([*arguments, *everything, "-q", "--tb=line", "-p", "no:cacheprovider"]))


def traces():
    run_tests("tests/engines/test_traces.py", "-k", "cuda and tsp" if TINY else "cuda")


def tests():
    run_tests("tests/engines/test_cuda.py", "-k", "decoding" if TINY else "not replay and not inductor")


def replays():
    """Captures every baseline, and microbatches of two sizes. The parity jobs cover the compiled rules."""
    CudaEngine.compiles_rules = False
    run_tests("tests/engines/test_cuda.py", "-k", "replayed and regret" if TINY else "replay")


def parity(workload, precision="float32"):
    """The check that `auto` makes."""
    comparisons = list(compare(settings_of(workload, train={"precision": precision}), DEVICE.type))
    print(*comparisons, sep="\n")
    sys.exit(not all(comparison.passed for comparison in comparisons))


def large_parity():
    """Near ties send some greedy tours elsewhere, so only the mean of the checked costs must agree."""
    for workload, mode, count in [
        ("cvrp1000", "multistart", 2),
        ("tsp200", "sample:64", 8),
        ("cvrp50", "beam:8", 32),
    ]:
        settings = settings_of(workload)
        policy = Policy(settings.problem.name, settings.model).to(DEVICE)
        instances = generate(settings.problem, 0, "benchmark", 0, 1 if TINY else count)
        ours, theirs = (
            solve(policy, instances, Decoding(decode=mode), engine=e).costs for e in ("cuda", "plain")
        )
        print(f"{workload} {mode}: mean cost {ours.mean():.4f} against {theirs.mean():.4f}")
        assert abs(ours.mean() / theirs.mean() - 1) < 0.02


def take_turn(prepare, case, barrier, lock, results):
    with on_device():
        try:
            measure = prepare(*case)
        finally:
            with suppress(BrokenBarrierError):  # another process has crashed
                barrier.wait(600 if TINY else 45)
        with lock:
            results[case] = measure()
        with suppress(BrokenBarrierError):  # closing a CUDA context would disturb the others' timing
            barrier.wait(600 if TINY else 30)


def in_turn(prepare, cases):
    """Each case compiles in a process of its own, beside the others. Then each has the card to itself."""
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as manager:
        shared = (spawn.Barrier(len(cases)), spawn.Lock(), results := manager.dict())
        run_processes(take_turn, [(prepare, case, *shared) for case in cases])
        return {case: results[case] for case in cases if case in results}


def timed_steps(workload, engine, precision):
    trainer = trainer_of(workload, engine, precision)
    warm_up(trainer)
    return lambda: durations(partial(step, trainer), 0.7)


def timing(*workloads):
    ways = [("plain", "float32"), ("cuda", "float32"), ("cuda", "bfloat16")]
    times = in_turn(timed_steps, cases := [(workload, *way) for workload in workloads for way in ways])
    for case, own in times.items():
        spread = f"{1e3 * min(own):.2f} to {1e3 * max(own):.2f} over {len(own)}"
        print(*case, f"{1e3 * statistics.mean(own):.2f} ms a step ({spread})")
    assert len(times) == len(cases)


def evaluation_timing():
    settings, decoding = settings_of("cvrp100"), Decoding(augment=1 if TINY else 8)
    policy = Policy("cvrp", settings.model).to(DEVICE)
    instances = generate(settings.problem, 0, "benchmark", 0, 2 if TINY else 500)
    for engine in ("plain", "cuda"):
        solve(policy, instances[:2], Decoding(), engine=engine)
        seconds = statistics.median(
            durations(lambda e=engine: solve(policy, instances, decoding, engine=e), 1)
        )
        print(
            f"{engine}: {len(instances) / seconds:.0f} CVRP100 instances/s, {decoding.label}, tours checked"
        )


def run_processes(target, arguments):
    """Side by side. Returns whether all succeeded."""
    runs = [multiprocessing.get_context("spawn").Process(target=target, args=each) for each in arguments]
    for run in runs:
        run.start()
    for run in runs:
        run.join()
    return not any(run.exitcode for run in runs)


def packed_run(number, barrier, rates):
    """All run together, and then the first runs alone."""
    with on_device():
        trainer = trainer_of("cvrp20")
        warm_up(trainer)
        for slot in (number, None if number else len(rates) - 1):
            barrier.wait(600 if TINY else 50)
            if slot is not None:
                rates[slot] = trainer.settings.train.batch_size / statistics.mean(durations(trainer.step, 3))


def packed():
    spawn, count = multiprocessing.get_context("spawn"), 2 if TINY else 4
    barrier, rates = spawn.Barrier(count), spawn.Array("d", count + 1)
    assert run_processes(packed_run, [(number, barrier, rates) for number in range(count)])
    print(f"CVRP20 instances/s: {rates[count]:.0f} alone, {sum(rates[:count]):.0f} in {count} runs together")
    if not TINY:
        print(f"one run needs {peak_gpu_memory(settings_of('cvrp20')) / 2**30:.2f} GiB")


def learn(kind):
    """plain and cuda see the same instances, so their curves should lie together. long goes further."""
    budget = {"instances": 8 if TINY else 64 * 800}
    if kind == "long":
        budget = {"instances": None, "seconds": 1 if TINY else OPTIONS.learn_seconds}
    settings = settings_of("cvrp20", "plain" if kind == "plain" else "cuda", budget=budget)

    def observe(progress):
        if progress.validation_index is not None:
            print(f"{progress.instances_seen:>9} instances: {progress.metrics['validation/cost']:.4f}")

    with tempfile.TemporaryDirectory() as folder:
        train(settings, 0, Path(folder), device=DEVICE.type, observe=observe)
        policy = load_policy(Path(folder) / "policy.pt").to(DEVICE)
    instances = standard_set(settings.problem)[: 2 if TINY else None]
    cost = solve(policy, instances, Decoding(), engine=settings.engine).costs.mean()
    print(
        f"standard set: {cost:.4f}, {cost / PUBLISHED_CVRP20 - 1:+.2%} from the published {PUBLISHED_CVRP20}"
    )


def kernel_times(trainer):
    """Milliseconds and launches in one step, by kernel."""
    with torch.profiler.profile() as profiler:
        trainer.step()
    kernels = [event for event in profiler.key_averages() if event.device_type.name == "CUDA"]
    return {event.key: (event.device_time_total / 1e3, event.count) for event in kernels}


def profiled_step(workload, precision):
    trainer = trainer_of(workload, precision=precision)
    warm_up(trainer)
    return lambda: (statistics.mean(durations(trainer.step, 0.3)), kernel_times(trainer))


def profile(*workloads):
    cases = [(workload, precision) for workload in workloads for precision in PRECISIONS]
    for case, (seconds, times) in in_turn(profiled_step, cases).items():
        busy, launches = map(sum, zip((0, 0), *times.values(), strict=True))
        print(*case, f"{1e3 * seconds:.2f} ms a step, {busy:.2f} of them in {launches} kernels")
        for name, (ms, count) in sorted(times.items(), key=lambda item: item[1], reverse=True)[:30]:
            print(f"{ms:7.3f} ms {count:5} {name[:150]}")


def tiled_step(workload, precision, number):
    """Tries one candidate for each kernel."""
    CudaEngine.replays = CudaEngine.compiles_rules = False
    tried = {name: tilings[number % len(tilings)] for name, tilings in CANDIDATES.items()}
    launching.TILINGS.update({name: (launching.Tiling(*tiling),) * 2 for name, tiling in tried.items()})
    trainer = trainer_of(workload, precision=precision)
    trainer.step()

    def measure():
        steps = [kernel_times(trainer) for _ in range(3)]
        least = {name: min(times.get(name, [0])[0] for times in steps) for name in tried}
        return [(name, precision, least[name], tiling) for name, tiling in tried.items()]

    return measure


def tune(workload="cvrp100"):
    """The best tiling for each kernel belongs in launching.TILINGS."""
    numbers = range(1 if TINY else max(map(len, CANDIDATES.values())))
    results = in_turn(tiled_step, [(workload, each, number) for each in PRECISIONS for number in numbers])
    for key, rows in groupby(sorted(chain(*results.values())), key=lambda row: row[:2]):
        print(*key, *(f"{tiling} {ms:.3f}" for _, _, ms, tiling in rows))


if __name__ == "__main__":
    jobs = [
        machine,
        traces,
        tests,
        replays,
        parity,
        large_parity,
        timing,
        evaluation_timing,
        packed,
        learn,
        profile,
        tune,
    ]
    name, *argument = OPTIONS.job.split(":")
    with on_device():
        {job.__name__: job for job in jobs}[name](*argument)
