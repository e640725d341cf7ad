"""Measures the solvers' references: their gap to the costs that come with the data, and their time.

python benchmarks/references.py mvmoe/cvrp100_uniform.pkl --limit 20
python benchmarks/references.py standard:cvrp20 --limit 200 --iterations 100 0 2000

Where the data comes without costs, the gap is to the best of the efforts given.
"""

import argparse
import os
import tempfile
import time

import numpy as np

from routelab.evaluation.solver_cache import solved_references
from routelab.evaluation.supplied import supplied_references
from routelab.instances.datasets import load_dataset


def measure(data: str, limit: int | None, sizes: range, efforts: list[int]) -> None:
    dataset = load_dataset(data, limit)
    singles = [part.instances[row : row + 1] for part in dataset.parts for row in range(len(part.names))]
    chosen = [place for place, single in enumerate(singles) if single.nodes in sizes]
    known = supplied_references(dataset, [])
    supplied = {at: reference[0] for at in chosen if (reference := known[at])}
    chosen, runs = list(supplied) or chosen, []
    for effort in efforts:
        start = time.process_time()
        costs, sources = zip(*solved_references([singles[at] for at in chosen], effort or None), strict=True)
        runs.append((np.array(costs), sources, (time.process_time() - start) / len(chosen)))
    best = np.array(list(supplied.values())) if supplied else np.min([costs for costs, _, _ in runs], axis=0)
    against = "supplied costs" if supplied else "the best of these runs"
    print(f"{data}: {len(chosen)} instances, against {against}")
    for effort, (costs, sources, seconds) in zip(efforts, runs, strict=True):
        gaps = 100 * (costs - best) / abs(best)
        print(
            f"{effort or 'default':>9} iterations  mean {costs.mean():.4f}  gap {gaps.mean():.3f}%"
            f" (standard error {gaps.std(ddof=1) / len(gaps) ** 0.5:.3f}, worst {gaps.max():.2f})"
            f"  {sum(source.endswith('optimal') for source in sources)} proven  {seconds:.3f} CPU s each",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--nodes", type=int, nargs=2, default=[1, 10_000], metavar=("FEWEST", "MOST"))
    parser.add_argument("--iterations", type=int, nargs="+", default=[0], help="0 is the size's default")
    options = parser.parse_args()
    for data in options.data:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["ROUTELAB_CACHE"] = cache
            measure(data, options.limit, range(options.nodes[0], options.nodes[1] + 1), options.iterations)


if __name__ == "__main__":
    main()
