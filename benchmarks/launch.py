"""Times what a launch adds to training: python benchmarks/launch.py [--runs N] [--study FILE [--set K=V]...]

With --study it also runs that study and gives the share of all cores' time that runs spent training,
validating and scoring. Launch the study once before, so that kernels and references are cached.
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from routelab.cluster.resources import this_machine
from routelab.study.folder import RunFolder
from routelab.study.run_files import read_record

TINY = """
run:
  problem: {size: 5}
  model: {width: 16, heads: 2, head_width: 8, layers: 1, feed_forward: 16}
  budget: {instances: 8}
  train: {batch_size: 8}
  validation: {instances: 4, points: 1}
factors: {model.regret: [off, on]}
test: [{data: "uniform:cvrp5", limit: 4, reference: none}]
"""


def start(*arguments):
    command = [sys.executable, "-m", "routelab", *map(str, arguments)]
    return psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def seconds(*arguments, code=0, repeats=1):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        assert start(*arguments).wait() == code, arguments
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def records(folder):
    return [read_record(RunFolder(path)) for path in folder.glob("runs/*")]


def four_tiny_runs(study, scratch):
    """The first launch of an installation also compiles the kernels and sets up an MLflow store."""
    _, *times = (seconds("launch", study, "--out", scratch / f"few{n}", "--set", "seeds=2") for n in range(4))
    few = statistics.median(times)
    print(f"launch of 4 tiny runs        {few:7.2f} s ({min(times):.2f} to {max(times):.2f})")
    return few


def many_tiny_runs(study, scratch, runs, few):
    """The cost of a run is the slope between a launch of four and a launch of many."""
    folder, memory, began = scratch / "many", {}, time.perf_counter()
    launch = start("launch", study, "--out", folder, "--set", f"seeds={runs // 2}")
    while launch.poll() is None:
        with contextlib.suppress(psutil.Error):
            memory.setdefault(len(list(folder.glob("runs/*"))), launch.memory_info().rss / 1e6)
        time.sleep(0.25)
    wall = time.perf_counter() - began
    assert launch.returncode == 0
    middle = min(count for count in memory if count >= runs / 2)
    print(f"launch of {runs:<4} tiny runs     {wall:7.2f} s")
    print(f"each further run             {(wall - few) / (runs - 4):7.3f} s")
    print(f"driver's memory at run {middle:<5} {memory[middle]:7.0f} MB")
    print(f"driver's memory at run {runs:<5} {memory[runs]:7.0f} MB")
    print(f"status of {runs:<4} runs          {seconds('status', folder, repeats=3):7.2f} s")


def whole_study(study, overrides, folder):
    command = ["launch", study, "--out", folder, *(f"--set={assignment}" for assignment in overrides)]
    wall, cores = seconds(*command), this_machine().cpus
    busy = sum(record.busy_seconds * int(record.provenance["threads"]) for record in records(folder))
    print(f"{study.name:<28} {wall:7.2f} s, {busy / wall / cores:.1%} of {cores} cores inside runs")
    print(f"its relaunch                 {seconds(*command, repeats=3):7.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--runs", type=int, default=500, help="tiny runs, an even number from 4; 0 skips them"
    )
    parser.add_argument("--study", type=Path)
    parser.add_argument("--set", action="append", default=[], dest="overrides")
    options = parser.parse_args()
    shipped = Path(__file__).parents[1] / "ablations" / "regret.yaml"
    print(f"--help                       {seconds('--help', repeats=5):7.2f} s")
    print(f"--dry-run                    {seconds('launch', shipped, '--dry-run', repeats=5):7.2f} s")
    print(
        f"bad input                    {seconds('launch', shipped, '--set=sed=1', code=2, repeats=5):7.2f} s"
    )
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        tiny = scratch / "tiny.yaml"
        tiny.write_text(TINY)
        few = four_tiny_runs(tiny, scratch) if options.runs else 0
        if options.runs > 4:
            many_tiny_runs(tiny, scratch, options.runs, few)
        if options.study:
            whole_study(options.study, options.overrides, scratch / "study")


if __name__ == "__main__":
    main()
