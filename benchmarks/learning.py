"""Compares the cpu engine's learning curve with the plain engine's: python benchmarks/learning.py"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch

from routelab.config.presets import resolve_run
from routelab.training.loop import train


def validation_curve(engine, seed, options):
    given = {"preset": options.preset, "engine": engine, "budget": {"instances": options.instances}}
    reports = []
    with tempfile.TemporaryDirectory() as folder:
        train(resolve_run({**given, "validation": {"points": 4}}), seed, Path(folder), observe=reports.append)
    return [report.metrics["validation/cost"] for report in reports if report.validation_index is not None]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="regret")
    parser.add_argument("--instances", type=int, default=6400)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(1)
    plain, cpu = (
        np.array([validation_curve(engine, seed, options) for seed in range(options.seeds)]).T
        for engine in ("plain", "cpu")
    )
    print("| Instances | plain, mean ± deviation over seeds | cpu |\n|--:|--:|--:|")
    for point, rows in enumerate(zip(plain, cpu, strict=True)):
        cells = " | ".join(f"{row.mean():.4f} ± {row.std(ddof=1):.4f}" for row in rows)
        print(f"| {point * options.instances // 4} | {cells} |")


if __name__ == "__main__":
    main()
