"""Times training steps and evaluation beside rl4co: python benchmarks/training.py [ROW...]

Needs the `peer` extra. Each figure comes from a process of its own, so that neither side inherits
the other's heap or thread settings, and the two sides of a row run back to back.
"""

import argparse
import multiprocessing
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil
import torch
import workloads

from routelab.config.presets import resolve_run
from routelab.config.yaml_files import overridden, read_document


def row(problem, size, **settings):
    return {"problem": {"name": problem, "size": size}, "budget": {"instances": 10**9}, **settings}


HEADLINE = {
    "cvrp20": row("cvrp", 20),
    "cvrp50": row("cvrp", 50),
    "cvrp100": row("cvrp", 100),
    "tsp100": row("tsp", 100),
    "am-cvrp20": row("cvrp", 20, preset="am"),
    "am-cvrp50": row("cvrp", 50, preset="am"),
    "evaluate-cvrp100": row("cvrp", 100, train={"batch_size": 8}),
}
PROBLEMS = {
    f"{name}{size}": row(name, size) for name in ("op", "pctsp", "vrptw", "mtvrp") for size in (50, 100)
}
# With split deliveries rl4co keeps keys and values for every trajectory and move, which takes gigabytes.
PROBLEMS["sdvrp50"] = row("sdvrp", 50, train={"batch_size": 8})
PROBLEMS["sdvrp100"] = row("sdvrp", 100, train={"batch_size": 2})
# An untrained policy ends an orienteering tour after a few moves, which leaves mostly the encoder to time.
# In these rows both sides start from one briefly trained policy, in the network that rl4co's POMO has.
TRAINED = Path("results", "benchmarks", "op.pt").resolve()
for size in (50, 100):
    PROBLEMS[f"trained-op{size}"] = row(
        "op", size, model={"logit_keys": "projection", "checkpoint": str(TRAINED)}
    )
OTHERS = {
    "cvrp37": row("cvrp", 37),
    "cvrp75": row("cvrp", 75),
    "cvrp200": row("cvrp", 200, train={"batch_size": 8}),
    "width64-cvrp50": row("cvrp", 50, model={"width": 64, "head_width": 8}),
    "width192-cvrp50": row("cvrp", 50, model={"width": 192, "head_width": 24}),
    "heads4-cvrp50": row("cvrp", 50, model={"heads": 4, "head_width": 32}),
}


def measure(side, given, evaluate, threads, seconds):
    """Instances a second in the median unit after a warm-up, and the peak memory past set-up in MB."""
    settings = resolve_run(given)
    work = side(settings, evaluate)
    torch.set_num_threads(threads)  # only now: importing rl4co resets it
    before = psutil.Process().memory_info().rss
    work()
    times = []
    while len(times) < 3 or sum(times) < seconds:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return settings.train.batch_size / statistics.median(times), (peak - before) / 1e6


def in_new_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def main():
    rows = HEADLINE | PROBLEMS | OTHERS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(HEADLINE), help=f"all, or any of {', '.join(rows)}")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    also = "time routelab again with this setting, such as train.precision=bfloat16; rl4co stays as it is"
    parser.add_argument("--also", action="append", default=[], metavar="KEY=VALUE", help=also)
    parser.add_argument("--seconds", type=float, default=4, help="least time measured for each figure")
    options = parser.parse_args()

    print("| Work | Threads | routelab, instances/s | rl4co | Ratio | routelab, extra MB | rl4co |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in rows if options.rows == ["all"] else options.rows:
        given, evaluate = rows[name], name.startswith("evaluate")
        if name.startswith("trained") and not TRAINED.exists():
            workloads.train_briefly(TRAINED)
        variants = {name: given} | {
            f"{name}, {setting}": overridden(read_document(given), setting).values for setting in options.also
        }
        for threads in options.threads:
            peer, peer_memory = in_new_process(workloads.peer, given, evaluate, threads, options.seconds)
            for label, variant in variants.items():
                ours, memory = in_new_process(workloads.ours, variant, evaluate, threads, options.seconds)
                print(
                    f"| {label} | {threads} | {ours:.1f} | {peer:.1f} | {ours / peer:.2f}"
                    f" | {memory:.0f} | {peer_memory:.0f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
