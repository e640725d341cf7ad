"""Times the generator, the checker and every reader, on a usual and a ten times larger input.

python benchmarks/data.py [--scale 0.1] [--only .pkl .csv]

Each reader runs in a process of its own. It reports CPU seconds, and how far the peak of its memory rose.
"""

import argparse
import gzip
import multiprocessing
import os
import pickle
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from routelab.config.run import ProblemSettings
from routelab.evaluation.supplied import named_references, supplied_references
from routelab.instances.datasets import load_dataset
from routelab.instances.generators import generate
from routelab.instances.types import Instances
from routelab.problems.checker import checked_costs

SIZE = 100
DISTINCT_LINES = 1000  # text sets repeat these, which costs a reader as much as new ones


def peak_mib() -> float:
    """getrusage would report the parent's peak after a fork and exec."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def read(path: Path, reference_for: str | None = None, **options) -> tuple[float, float]:
    """With every supplied tour checked."""
    dataset = load_dataset(reference_for) if reference_for else None
    before, start = peak_mib(), time.process_time()
    if dataset:
        named_references(dataset, path)
    else:
        notices: list[str] = []
        dataset = load_dataset(str(path), **options)
        supplied_references(dataset, notices)
        assert not notices + dataset.refused, notices + dataset.refused
    return time.process_time() - start, peak_mib() - before


def array_files(cvrp: Instances, folder: Path) -> Iterator[tuple[str, Callable[[Path], object], dict]]:
    import torch

    depot, customers, demand = cvrp.coordinates[:, 0], cvrp.coordinates[:, 1:], cvrp.demand[:, 1:]
    npz = {"depot": depot, "locs": customers, "demand": demand, "capacity": cvrp.capacity}
    pomo = {"depot_xy": depot[:, None], "node_xy": customers, "node_demand": demand / cvrp.capacity[:, None]}

    def am_records(path: Path) -> None:
        path.write_bytes(pickle.dumps(list(zip(*(values.tolist() for values in npz.values()), strict=True))))

    def mtvrp(path: Path) -> None:
        found = generate(ProblemSettings(name="mtvrp", size=SIZE), 0, "benchmark", 0, len(cvrp))
        arrays = {"locs": found.coordinates, "demand_linehaul": found.demand / 50, "open_route": found.open}
        arrays |= {"demand_backhaul": found.pickup / 50, "distance_limit": found.limit}
        arrays |= {"time_windows": np.stack([found.opening, found.closing], 2), "service_time": found.service}
        np.savez(path, **{name: np.float32(values) for name, values in arrays.items()})

    def results(path: Path) -> None:
        tours = one_route_each(len(cvrp))
        pairs = zip(checked_costs(cvrp, tours).tolist(), tours[:, 1:-1].tolist(), strict=True)
        path.write_bytes(pickle.dumps((list(pairs), 1)))

    def costs(path: Path) -> None:
        path.write_text("instance,cost\n" + "".join(f"{row},15.5\n" for row in range(len(cvrp))))

    np.savez(folder / "set.npz", **npz)
    yield "N in AM's .pkl", am_records, {}
    yield "N in rl4co's .npz", lambda path: np.savez(path, **npz), {}
    yield "N in rl4co's MTVRP .npz", mtvrp, {"problem": "mtvrp"}
    yield (
        "N in POMO's .pt",
        lambda p: torch.save({k: torch.tensor(v).float() for k, v in pomo.items()}, p),
        {},
    )
    yield "N results in AM's .pkl", results, {"reference_for": str(folder / "set.npz")}
    yield "N costs in a .csv", costs, {"reference_for": str(folder / "set.npz")}


def text_files(cvrp: Instances) -> Iterator[tuple[str, Callable[[Path], object], dict]]:
    count, some = len(cvrp), cvrp[:DISTINCT_LINES]
    order = [*range(SIZE, 0, -1)]

    def joined(separator: str, *values: object) -> str:
        return separator.join(map(str, values)) + "\n"

    def lines(line: Callable[[int], str]) -> Callable[[Path], object]:
        return lambda path: path.write_text("".join(map(line, range(len(some)))) * (count // len(some)))

    def joshi(row: int) -> str:
        return joined(" ", *some.coordinates[row, 1:].ravel(), "output", *order, SIZE)

    def lehd(row: int) -> str:
        points, cost = some.coordinates[row], checked_costs(some[row : row + 1], one_route_each(1))[0]
        loads = ["capacity", some.capacity[row], "demand", *some.demand[row, 1:], "cost", cost]
        start = ["depot", *points[0], "customer", *points[1:].ravel()]
        return joined(",", *start, *loads, "node_flag", *order, *[1] * SIZE)

    def rows(row: int) -> list[tuple[int, int, int, int]]:
        points = np.int64(1000 * cvrp.coordinates[row])
        return list(zip(range(SIZE + 1), *points.T, cvrp.demand[row], strict=True))

    def vrp(row: int) -> str:
        head = (
            f"TYPE: CVRP\nDIMENSION: {SIZE + 1}\nEDGE_WEIGHT_TYPE: EUC_2D\nCAPACITY: 50\nNODE_COORD_SECTION\n"
        )
        points = "".join(joined(" ", at + 1, x, y) for at, x, y, _ in rows(row))
        loads = "".join(joined(" ", at + 1, load) for at, _, _, load in rows(row))
        return f"{head}{points}DEMAND_SECTION\n{loads}DEPOT_SECTION\n1\n-1\nEOF\n"

    def solomon(row: int) -> str:
        head = "NAME\nVEHICLE\nNUMBER CAPACITY\n25 50\nCUSTOMER\nCUST NO. XCOORD. YCOORD. DEMAND\n"
        return head + "".join(joined(" ", *values, 0, 9999, 0) for values in rows(row))

    def files(suffix: str, text: Callable[[int], str]) -> Callable[[Path], object]:
        def write(folder: Path) -> None:
            folder.mkdir()
            for row in range(max(1, count // 100)):
                content = text(row).encode()
                (folder / f"{row}{suffix}").write_bytes(gzip.compress(content) if "gz" in suffix else content)

        return write

    def archive(path: Path) -> None:
        files(".vrp", vrp)(path.with_suffix(""))
        shutil.make_archive(str(path.with_suffix("")), "zip", path.with_suffix(""))

    def stops(path: Path) -> None:
        table = "".join(f"Stop {at};{at % 97},5;{at % 89},25;{min(at, 1)}\n" for at in range(count // 50 + 1))
        path.write_text("name;x;y;demand\n" + table)

    yield "N in Joshi's .txt", lines(joshi), {}
    yield "N in LEHD's .txt", lines(lehd), {}
    yield "N/100 CVRPLIB files", files(".vrp", vrp), {}
    yield "N/100 gzipped files", files(".vrp.gz", vrp), {}
    yield "N/100 Solomon files", files(".txt", solomon), {}
    yield "N/100 files in a .zip", archive, {}
    yield "N/50 stops in a .csv", stops, {"problem": "cvrp", "capacity": 50}


def one_route_each(count: int) -> np.ndarray:
    tours = np.zeros((count, 2 * SIZE + 1), np.int64)
    tours[:, 1::2] = np.arange(1, SIZE + 1)
    return tours


def measure(count: int, only: list[str] | None, folder: Path) -> dict[str, str]:
    os.environ["ROUTELAB_CACHE"] = str(folder / "cache")
    start = time.process_time()
    cvrp = generate(ProblemSettings(size=SIZE), 0, "benchmark", 0, count)
    generated = time.process_time()
    checked_costs(cvrp, one_route_each(count))
    found = {
        "generate N": f"{generated - start:7.2f}",
        "check N tours": f"{time.process_time() - generated:7.2f}",
    }
    for number, (title, write, options) in enumerate([*array_files(cvrp, folder), *text_files(cvrp)]):
        if only is None or any(word in title for word in only):
            write(path := folder / f"{number}{Path(title.replace(' ', '_')).suffix}")
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                seconds, mib = process.submit(read, path, **options).result()
            size = sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())
            found[title] = f"{seconds:7.2f}{mib:7.0f}{size / 2**20:9.1f}"
            if path.is_file():
                path.unlink()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies both input sizes")
    parser.add_argument("--only", nargs="+", help="the readers whose titles hold one of these words")
    options = parser.parse_args()
    counts, columns = [round(count * options.scale) for count in (10_000, 100_000)], []
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            columns.append(measure(count, options.only, Path(folder)))
    print(f"{f'instances of {SIZE} nodes':<26}" + "".join(f"{f'N = {count:,}':>26}" for count in counts))
    print(" " * 26 + f"{'CPU s':>10}{'MiB':>7}{'file MiB':>9}" * 2)
    for title in columns[0]:
        print(f"{title:<26}" + "".join(f"   {column[title]:<23}" for column in columns))


if __name__ == "__main__":
    main()
