"""Times decoding and each baseline's step, with one input at a time made ten times larger.

python benchmarks/scaling.py [--threads N]
"""

import argparse
import time
from functools import partial

import torch
import workloads

from routelab.config.decoding import Decoding
from routelab.config.presets import resolve_run
from routelab.evaluation.policy_files import starting_policy
from routelab.evaluation.solving import solve
from routelab.instances.generators import generate

NODES = 20


def settings(nodes, **train):
    problem = {"size": nodes, "capacity": 30}
    return resolve_run({"problem": problem, "train": train, "budget": {"instances": 10**9}})


def decoding(mode, instances, nodes, width):
    run = settings(nodes)
    decode = Decoding(decode=f"{mode}:{width}" if width else mode)
    return partial(solve, starting_policy(run, 0), generate(run.problem, 0, "scaling", 0, instances), decode)


def training(baseline, instances, nodes, width):
    return workloads.ours(settings(nodes, baseline=baseline, batch_size=instances), evaluate=False)


# Each with its usual number of instances, and of samples or beams.
WORK = [
    (decoding, "greedy", 100, 0),
    (decoding, "multistart", 20, 0),
    (decoding, "sample", 10, 128),
    (decoding, "beam", 10, 100),
    (training, "pomo", 16, 0),
    (training, "rollout", 32, 0),
    (training, "critic", 32, 0),
]


def seconds(work):
    """The second call, which finds its memory mapped."""
    work()
    began = time.perf_counter()
    work()
    return f"{time.perf_counter() - began:.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    torch.set_num_threads(parser.parse_args().threads)
    print(
        f"| Seconds | Instances | CVRP{NODES} | Ten times the instances | the nodes | the samples or beams |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    for make, name, instances, width in WORK:
        inputs = [(instances, NODES, width), (10 * instances, NODES, width), (instances, 10 * NODES, width)]
        times = [seconds(make(name, *given)) for given in inputs]
        times.append(seconds(make(name, instances, NODES, 10 * width)) if width else "")
        label = f"{make.__name__}, {name}" + (f":{width}" if width else "")
        print(f"| {label} | {instances} | {' | '.join(times)} |", flush=True)


if __name__ == "__main__":
    main()
