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
OP_POLICY = Path("results", "benchmarks", "op.pt").resolve()
for size in (50, 100):
    PROBLEMS[f"trained-op{size}"] = row(
        "op", size, model={"logit_keys": "projection", "checkpoint": str(OP_POLICY)}
    )
OTHERS = {
    "cvrp37": row("cvrp", 37),
    "cvrp75": row("cvrp", 75),
    "cvrp200": row("cvrp", 200, train={"batch_size": 8}),
    "width64-cvrp50": row("cvrp", 50, model={"width": 64, "head_width": 8}),
    "width192-cvrp50": row("cvrp", 50, model={"width": 192, "head_width": 24}),
    "heads4-cvrp50": row("cvrp", 50, model={"heads": 4, "head_width": 32}),
}
TRAINED = [f"trained-{name}" for name in ("cvrp20", "cvrp50", "cvrp100", "tsp100")]
STILL = {"lr": 1e-12}  # the optimiser does all its work, and the policy stays as confident as it was


def trained_rows(folder):
    return {
        label: HEADLINE[name] | {"model": {"checkpoint": str(folder / f"{name}.pt")}, "train": STILL}
        for label, name in ((label, label.removeprefix("trained-")) for label in TRAINED)
    }


def measure(side, given, evaluate, threads, options):
    """Instances a second in the median unit after a warm-up, the peak MB past set-up, and the last cost."""
    settings = resolve_run(given)
    work = side(settings, evaluate)
    torch.set_num_threads(threads)  # only now: importing rl4co resets it
    before = psutil.Process().memory_info().rss
    work()
    times = []
    clock = time.process_time if threads == 1 else time.perf_counter  # other work then counts less
    while len(times) < options.steps or sum(times) < options.seconds:
        started = clock()
        cost = work()
        times.append(clock() - started)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return settings.train.batch_size / statistics.median(times), (peak - before) / 1e6, cost


def in_new_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def main():
    groups = {
        "headline": list(HEADLINE),
        "trained": TRAINED,
        "problems": list(PROBLEMS),
        "others": list(OTHERS),
    }
    names = [name for group in groups.values() for name in group]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "rows", nargs="*", default=["headline"], help=f"any of {', '.join([*groups, *names])}"
    )
    parser.add_argument(
        "--policies", type=Path, help="for the trained rows: what benchmarks/policies.py wrote"
    )
    parser.add_argument("--threads", type=int, nargs="+", default=[1])
    also = "time routelab again with this setting, such as train.thinning=0.02; rl4co stays as it is"
    parser.add_argument("--also", action="append", default=[], metavar="KEY=VALUE", help=also)
    parser.add_argument("--seconds", type=float, default=3, help="least time measured for each figure")
    parser.add_argument("--steps", type=int, default=3, help="fewest steps measured for each figure")
    options = parser.parse_args()
    rows = HEADLINE | PROBLEMS | OTHERS | (trained_rows(options.policies) if options.policies else {})
    wanted = [name for word in options.rows for name in groups.get(word, [word])]
    for name in set(wanted) - set(rows):
        parser.error(f"{name} needs --policies" if name in TRAINED else f"there is no row {name}")

    print("| Work | Threads | routelab, instances/s | rl4co | Ratio | Extra MB | rl4co | Cost | rl4co |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    for name in wanted:
        given, evaluate = rows[name], name.startswith("evaluate")
        if name.startswith("trained-op") and not OP_POLICY.exists():
            workloads.train_briefly(OP_POLICY)
        variants = {name: given} | {
            f"{name}, {setting}": overridden(read_document(given), setting).values for setting in options.also
        }
        for threads in options.threads:
            peer, peer_memory, peer_cost = in_new_process(workloads.peer, given, evaluate, threads, options)
            for label, variant in variants.items():
                ours, memory, cost = in_new_process(workloads.ours, variant, evaluate, threads, options)
                costs = f"{cost:.2f} | {peer_cost:.2f}" if name.startswith("trained") else "|"
                print(
                    f"| {label} | {threads} | {ours:.1f} | {peer:.1f} | {ours / peer:.2f}"
                    f" | {memory:.0f} | {peer_memory:.0f} | {costs} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
