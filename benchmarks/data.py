"""Times the generators, readers, checker and references, on a usual and a ten times larger input.

python benchmarks/data.py [--scale 0.1] [--workers 2]
"""

import argparse
import os
import pickle
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from routelab.config.run import ProblemSettings
from routelab.config.scoring import ScoringSettings
from routelab.evaluation.references import reference_costs
from routelab.instances.datasets import data_fingerprint, load_dataset
from routelab.instances.generators import generate
from routelab.instances.types import Instances
from routelab.problems.checker import checked_costs


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def write_sets(instances: Instances, folder: Path) -> None:
    """Every instance as .pkl, .npz and .pt, and one in a hundred as .vrp."""
    depot, customers = instances.coordinates[:, 0], instances.coordinates[:, 1:]
    demand, capacity = instances.demand[:, 1:], instances.capacity
    records = zip(depot.tolist(), customers.tolist(), demand.tolist(), capacity.tolist(), strict=True)
    (folder / "set.pkl").write_bytes(pickle.dumps(list(records)))
    np.savez(folder / "set.npz", depot=depot, locs=customers, demand=demand, capacity=capacity)
    arrays = {"depot_xy": depot[:, None], "node_xy": customers, "node_demand": demand / capacity[:, None]}
    torch.save({key: torch.tensor(value).float() for key, value in arrays.items()}, folder / "set.pt")
    (folder / "vrp").mkdir()
    for row in range(0, len(instances), 100):
        lines = ["TYPE: CVRP", f"DIMENSION: {instances.nodes}", "EDGE_WEIGHT_TYPE: EUC_2D"]
        lines += [f"CAPACITY: {capacity[row]}", "NODE_COORD_SECTION"]
        lines += [f"{at} {x:.0f} {y:.0f}" for at, (x, y) in enumerate(1000 * instances.coordinates[row], 1)]
        lines += ["DEMAND_SECTION", *(f"{at} {load}" for at, load in enumerate(instances.demand[row], 1))]
        (folder / "vrp" / f"{row}.vrp").write_text("\n".join([*lines, "DEPOT_SECTION", "1", "-1", "EOF"]))


def timings(count: int, workers: int, folder: Path) -> dict[str, float]:
    os.environ["ROUTELAB_CACHE"] = str(folder / "cache")
    problem = ProblemSettings(size=100)
    instances = generate(problem, 0, "benchmark", 0, count)
    write_sets(instances, folder)
    one_route_each = np.zeros((count, 2 * problem.size + 1), np.int64)
    one_route_each[:, 1::2] = np.arange(1, problem.size + 1)
    scoring = ScoringSettings(data="standard:cvrp20", limit=max(1, count // 100))
    return {
        "generate N cvrp100": seconds(lambda: generate(problem, 0, "benchmark", 0, count)),
        "check N tours": seconds(lambda: checked_costs(instances, one_route_each)),
        "read N from .pkl": seconds(lambda: load_dataset(str(folder / "set.pkl"))),
        "read N from .npz": seconds(lambda: load_dataset(str(folder / "set.npz"))),
        "read N from .pt": seconds(lambda: load_dataset(str(folder / "set.pt"))),
        "read N/100 .vrp files": seconds(lambda: load_dataset(str(folder / "vrp"))),
        "fingerprint the .pkl": seconds(lambda: data_fingerprint(str(folder / "set.pkl"))),
        "N/100 cvrp20 references, cold": seconds(
            lambda: reference_costs(load_dataset(scoring.data, scoring.limit), scoring, workers)
        ),
        "N/100 cvrp20 references, cached": seconds(
            lambda: reference_costs(load_dataset(scoring.data, scoring.limit), scoring, workers)
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies both input sizes")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as usual, tempfile.TemporaryDirectory() as large:
        count = round(10_000 * options.scale)
        first = timings(count, options.workers, Path(usual))
        second = timings(10 * count, options.workers, Path(large))
    print(f"{'seconds':<34}{f'N = {count:,}':>14}{f'N = {10 * count:,}':>14}")
    for name in first:
        print(f"{name:<34}{first[name]:>14.3f}{second[name]:>14.3f}")


if __name__ == "__main__":
    main()
