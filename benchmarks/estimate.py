"""Compares --estimate with real launches of three small studies: python benchmarks/estimate.py [NAME...]

It takes about three minutes on two cores. Each study begins with no references in the cache.
With --shipped it times --estimate on every shipped study instead.
"""

import argparse
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from routelab.files import cache_folder

STUDIES = {
    "regret": """
run: {preset: compact, budget: {instances: 9600}, validation: {instances: 128, points: 4}}
factors: {model.regret: [off, on]}
seeds: 2
test: [{data: "standard:cvrp20", limit: 300}]
""",
    "rollout": """
run:
  preset: am
  problem: {name: tsp, size: 20}
  budget: {instances: 12800}
  train: {batch_size: 128, rollout_instances: 256, rollout_epochs: 4}
  validation: {decode: greedy, points: 4}
arms: {attention: {}, pointer: {model.policy: pointer}}
seeds: 1
test: [{data: "standard:tsp50", limit: 100, decode: "sample:64"}]
""",
    "growing": """
run: {preset: fast, problem: {size: 50}, budget: {instances: 3200}, validation: {instances: 64, points: 2}}
seeds: 2
test:
  - {data: "standard:cvrp50", limit: 20}
  - {data: "standard:cvrp100", limit: 50, augment: 8, reference: none}
""",
}
UNITS = {"s": 1, "min": 60}


def launch(*arguments):
    """Its output, and the seconds of the clock and of all cores."""

    def cpu():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    began, spent = time.perf_counter(), cpu()
    output = subprocess.check_output([sys.executable, "-m", "routelab", "launch", *arguments], text=True)
    return output, time.perf_counter() - began, cpu() - spent


def compare(name, scratch):
    study = scratch / f"{name}.yaml"
    study.write_text(STUDIES[name])
    output, took, _ = launch(study, "--out", scratch / name, "--dry-run", "--estimate")
    number, unit = re.search(r"About ([\d.]+) (\w+) on", output).groups()
    guess, (_, real, _) = float(number) * UNITS[unit], launch(study, "--out", scratch / name)
    print(
        f"{name:<8} estimated {guess:.0f} s in {took:.1f} s; it took {real:.1f} s ({guess / real - 1:+.0%})"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=STUDIES, metavar="NAME", help=", ".join(STUDIES))
    parser.add_argument("--shipped", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch, kept = Path(name), cache_folder()
        # The kernels and MLflow's empty store are made once for each installation.
        warm_up = [
            sys.executable,
            "-m",
            "routelab",
            "train",
            "--set=budget.instances=1",
            "--out",
            scratch / "k",
        ]
        subprocess.run(warm_up, check=True, stdout=subprocess.DEVNULL)
        for path in [kept / "kernels", *kept.glob("empty-mlflow-*")]:
            (scratch / path.name).symlink_to(path)
        os.environ["ROUTELAB_CACHE"] = name
        root = Path(__file__).parents[1]
        for study in (
            sorted([*root.glob("ablations/**/*.yaml"), *root.glob("examples/*.yaml")]) * options.shipped
        ):
            _, took, cpu = launch(study, "--out", scratch / "none", "--dry-run", "--estimate")
            print(f"{study.relative_to(root)!s:<40} {took:5.1f} s, {cpu:5.1f} s of CPU")
        for study in [] if options.shipped else options.names:
            compare(study, scratch)


if __name__ == "__main__":
    main()
