"""Time `routelab report` from an MLflow store alone: python benchmarks/report.py --runs 200 2000

Each run has 1,000 test instances and over 500 metric points. Filling the store is timed apart.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from routelab.tracking.leftovers import send_leftovers
from routelab.tracking.location import store_uri

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.synthetic_study import plan, write_study

SEEDS = 10


def measure(runs: int, scratch: Path, tracking_uri: str | None) -> None:
    factors = {"model.regret": ["off", "on"], "train.lr": [f"{n + 1}e-5" for n in range(runs // SEEDS // 2)]}
    manifest = plan(factors, name=f"benchmark-{scratch.name}", seeds=SEEDS)
    random = np.random.default_rng(0)
    folder = write_study(
        scratch / "study", manifest, lambda *_: random.normal(5, 0.1), steps=99, instances=1000
    )
    start = time.perf_counter()
    send_leftovers(folder, tracking_uri)
    seconds = [time.perf_counter() - start]
    options = ["--tracking-uri", store_uri(folder, tracking_uri), "--study", manifest.name, "--out", scratch]
    for _ in ("first", "unchanged"):
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "routelab", "report", *options], check=True, stdout=subprocess.DEVNULL
        )
        seconds.append(time.perf_counter() - start)
    print(
        f"| {len(manifest.arms) * SEEDS:,} | " + " | ".join(f"{value:.1f}" for value in seconds) + " |",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs="+", default=[200, 2000], help="multiples of 20")
    parser.add_argument("--tracking-uri", help="a server to fill; by default a temporary SQLite store")
    arguments = parser.parse_args()
    print("| Runs | Filling the store (s) | Report (s) | Report again, unchanged (s) |\n|--:|--:|--:|--:|")
    for count in arguments.runs:
        with tempfile.TemporaryDirectory() as path:
            measure(count, Path(path), arguments.tracking_uri)
