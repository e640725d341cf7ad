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

import psutil
import torch
import workloads

from routelab.config.base import merge
from routelab.config.presets import resolve_run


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
OTHERS = {
    "cvrp37": row("cvrp", 37),
    "cvrp75": row("cvrp", 75),
    "cvrp200": row("cvrp", 200, train={"batch_size": 8}),
    "width64-cvrp50": row("cvrp", 50, model={"width": 64, "head_width": 8}),
    "width192-cvrp50": row("cvrp", 50, model={"width": 192, "head_width": 24}),
    "heads4-cvrp50": row("cvrp", 50, model={"heads": 4, "head_width": 32}),
}


def measure(side, given, evaluate, threads, seconds):
    """Median seconds of a unit after one of warm-up, and the peak memory past set-up in MB."""
    work = side(resolve_run(given), evaluate)
    torch.set_num_threads(threads)  # only now: importing rl4co resets it
    before = psutil.Process().memory_info().rss
    work()
    times = []
    while len(times) < 3 or sum(times) < seconds:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return statistics.median(times), (peak - before) / 1e6


def in_new_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def main():
    rows = HEADLINE | OTHERS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(HEADLINE), help=f"all, or any of {', '.join(rows)}")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--precision", default="float32", help="routelab's; rl4co stays in float32")
    parser.add_argument("--seconds", type=float, default=4, help="least time measured for each figure")
    options = parser.parse_args()

    print("| Work | Threads | routelab, instances/s | rl4co | Ratio | routelab, extra MB | rl4co |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in rows if options.rows == ["all"] else options.rows:
        given = merge(rows[name], {"train": {"precision": options.precision}})
        batch = resolve_run(given).train.batch_size
        for threads in options.threads:
            (ours, our_memory), (peer, peer_memory) = (
                in_new_process(side, given, name.startswith("evaluate"), threads, options.seconds)
                for side in (workloads.ours, workloads.peer)
            )
            print(
                f"| {name} | {threads} | {batch / ours:.1f} | {batch / peer:.1f} | {peer / ours:.2f}"
                f" | {our_memory:.0f} | {peer_memory:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
