"""Sets of instances as other research code saves them: AM's .pkl, rl4co's .npz and POMO's .pt."""

from dataclasses import replace
from fractions import Fraction
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from routelab.config.registry import NO_PLUGINS
from routelab.garbage import collector_paused
from routelab.instances.types import Instances
from routelab.instances.unpickling import load_npz, load_pickle, load_torch, numbers
from routelab.instances.validation import MAX_ARRAY_BYTES, check_size, reading, valid_instances

CVRP, TSP = map(NO_PLUGINS.definition, ("cvrp", "tsp"))
SUFFIXES = (".npz", ".pkl", ".pt")
# Up to here a float32 share of the capacity still tells which fraction it stands for.
MAX_RECOVERED_CAPACITY = 2_000
SHARE_TOLERANCE = 1e-6
# A set made for the unit square comes this close to each side, and its median instance is this wide.
# The median of AMDKD's clustered CVRP50 is 0.65, and one cluster of deviation 0.07 spans about 0.3.
MAX_MARGIN = 0.1
MIN_EXTENT = 0.2


def read_arrays(path: Path) -> list[Instances]:
    """The file's instances in order, in runs of one size."""
    runs = _read_runs(path)
    made_for_it = _made_for_unit_square(runs)
    return [replace(run, in_unit_square=made_for_it) for run in runs]


def _made_for_unit_square(runs: list[Instances]) -> bool:
    """Published costs come from such sets as they are. A town that merely lies in the square is scaled."""
    lows = np.concatenate([run.coordinates.min(axis=1) for run in runs])  # (instance, 2)
    highs = np.concatenate([run.coordinates.max(axis=1) for run in runs])
    margins = np.concatenate([lows.min(axis=0), 1 - highs.max(axis=0)])
    fills_it = ((margins >= 0) & (margins <= MAX_MARGIN)).all()
    return bool(len(lows) > 1 and fills_it and np.median((highs - lows).max(axis=1)) >= MIN_EXTENT)


def _read_runs(path: Path) -> list[Instances]:
    with reading(path, MAX_ARRAY_BYTES), path.open("rb") as file:
        if path.suffix.lower() == ".pkl":
            with collector_paused():  # or it walks a million small lists again and again
                return _from_records(load_pickle(file))
        if path.suffix.lower() == ".npz":
            return [_from_named(load_npz(file), "locs", "depot", "demand")]
        content = load_torch(file)
        named = content if isinstance(content, dict) else {"node_xy": content}
        return [_from_named(named, "node_xy", "depot_xy", "node_demand")]


def _from_records(records: Any) -> list[Instances]:
    """A TSP record is its cities. A CVRP record is (depot, customers, demands, capacity)."""
    if isinstance(records, np.ndarray):
        return [valid_instances(TSP, numbers(records, "the array"), {})]
    try:
        cvrp = hasattr(records[0][1][0], "__len__")
        sizes = [len(record[1]) + 1 if cvrp else len(record) for record in records]
        solutions = not hasattr(records[0][0], "__len__")
    except (TypeError, LookupError):
        raise ValueError("not a list of TSP or CVRP instances in AM's format") from None
    if solutions:
        raise ValueError("it holds (cost, tour) pairs, not instances; give it as the reference")
    check_size(CVRP if cvrp else TSP, max(sizes), len(sizes))
    runs, first = [], 0
    for _, same_size in groupby(sizes):
        run = records[first : first + len(list(same_size))]
        if not cvrp:
            runs.append(valid_instances(TSP, numbers(run, "the list of cities"), {}, first=first))
        elif any(len(record) != 4 for record in run):
            raise ValueError(
                "a CVRP record must be (depot, customers, demands, capacity); further fields are"
                " constraints that routelab does not model"
            )
        else:
            fields = zip(
                zip(*run, strict=True), ("depots", "customers", "demands", "capacities"), strict=True
            )
            depot, customers, demand, capacity = (numbers(row, f"the list of {what}") for row, what in fields)
            runs.append(_cvrp(depot, customers, demand, capacity, first))
        first += len(run)
    return runs


def _from_named(content: dict[str, Any], points: str, depot: str, demand: str) -> Instances:
    if points not in content:
        raise ValueError(f"it has no {points}, so no coordinates; its keys are {_listed(content)}")
    needed = {points} if len(content) == 1 else {points, depot, demand}
    if unknown := content.keys() - needed - {"capacity"}:
        raise ValueError(f"it holds {_listed(unknown)}, which routelab does not model")
    if missing := needed - content.keys():
        raise ValueError(f"it has no {_listed(missing)}")
    arrays = {key: numbers(value, key) for key, value in content.items()}
    if demand not in arrays:
        return valid_instances(TSP, arrays[points], {})
    return _cvrp(arrays[depot], arrays[points], arrays[demand], arrays.get("capacity", np.ones(1)))


def _listed(keys: Any) -> str:
    return ", ".join(sorted(map(str, keys))[:8])


def _cvrp(
    depot: NDArray[np.float64],
    customers: NDArray[np.float64],
    demand: NDArray[np.float64],
    capacity: NDArray[np.float64],
    first: int = 0,
) -> Instances:
    count = len(demand) if demand.ndim == 2 else -1
    if customers.shape != (*demand.shape, 2) or depot.size != 2 * count or capacity.size not in (1, count):
        raise ValueError(
            f"the shapes of depots {depot.shape}, customers {customers.shape}, demands {demand.shape}"
            f" and capacities {capacity.shape} do not fit together"
        )
    check_size(CVRP, demand.shape[1] + 1, count)
    capacity = np.broadcast_to(capacity.ravel(), count)
    already_divided = (demand != np.rint(demand)).any() and ((capacity == 1).all() or (demand <= 1).all())
    if already_divided:
        for row, customer in np.argwhere(~((demand >= 0) & (demand <= 1)))[:1]:
            raise ValueError(
                f"instance {first + row}, node {customer + 1}: the demand is"
                f" {demand[row, customer]:g} times the capacity, not between 0 and 1"
            )
        capacity = _recovered_capacity(demand) if (capacity == 1).all() else capacity
        demand = _whole_demand(demand, capacity)
    coordinates = np.concatenate([depot.reshape(count, 1, 2), customers], axis=1)
    loads = {"demand": np.pad(demand, ((0, 0), (1, 0))), "capacity": capacity}
    return valid_instances(CVRP, coordinates, loads, first=first)


def _recovered_capacity(shares: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each instance's smallest capacity that makes its demands whole, so that loads are exact."""
    values, index = np.unique(shares, return_inverse=True)
    if len(values) > 50 * MAX_RECOVERED_CAPACITY:
        return np.ones(len(shares))
    fractions = (Fraction(value).limit_denominator(MAX_RECOVERED_CAPACITY) for value in values.tolist())
    denominators = np.array([fraction.denominator for fraction in fractions])[index]
    return np.asarray(np.lcm.reduce(denominators, axis=1).clip(1, MAX_RECOVERED_CAPACITY), np.float64)


def _whole_demand(shares: NDArray[np.float64], capacity: NDArray[np.float64]) -> NDArray[np.float64]:
    demand = shares * capacity[:, None]
    if (abs(demand - np.rint(demand)) > SHARE_TOLERANCE * capacity[:, None]).any():
        raise ValueError(
            "the demands are not whole numbers divided by the capacity"
            f" (where the file gives none, one up to {MAX_RECOVERED_CAPACITY:,})"
        )
    return np.rint(demand)
