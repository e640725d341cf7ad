"""What every reader checks before numbers from a file become instances."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from routelab.config.run import MAX_SIZE
from routelab.errors import InputError
from routelab.instances.types import Instances

MAX_TEXT_BYTES = 16 * 2**20
MAX_ARRAY_BYTES = 512 * 2**20
MAX_NODES_IN_SET = 25_000_000
MAX_COORDINATE = 1e12
MAX_CAPACITY = 10**9


@contextmanager
def reading(path: Path, max_bytes: int) -> Iterator[None]:
    """Refuse an empty or oversized file, and put its name on every ValueError and OSError."""
    try:
        if not path.is_file():
            raise ValueError("there is no such file")
        if path.stat().st_size == 0:
            raise ValueError("the file is empty")
        if path.stat().st_size > max_bytes:
            raise ValueError(f"the file is past the limit of {max_bytes // 2**20} MiB")
        yield
    except (ValueError, OSError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def read_text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


def check_size(problem: str, nodes: int, count: int = 1) -> None:
    size, least, noun = (nodes - 1, 1, "customers") if problem == "cvrp" else (nodes, 2, "cities")
    if not least <= size <= MAX_SIZE:
        raise ValueError(f"the instance has {size:,} {noun}; the limits are {least} and {MAX_SIZE:,}")
    if count == 0:
        raise ValueError("there are no instances")
    if count * nodes > MAX_NODES_IN_SET:
        raise ValueError(f"{count:,} instances are past the limit of {MAX_NODES_IN_SET:,} nodes in a set")


def valid_instances(
    coordinates: NDArray[np.float64],
    demand: NDArray[np.float64] | None = None,
    capacity: NDArray[np.float64] | None = None,
    labels: NDArray[np.int64] | None = None,
    first: int = 0,
) -> Instances:
    """A TSP, or with demands a CVRP whose depot is node 0, in any unit. Raises ValueError.

    Messages use the file's own numbers: `labels` for one instance's nodes, or else `first` for the
    first instance.
    """
    problem = "tsp" if demand is None else "cvrp"
    if coordinates.ndim != 3 or coordinates.shape[2] != 2:
        raise ValueError(f"coordinates have shape {coordinates.shape}, not (instances, nodes, 2)")
    count, nodes = coordinates.shape[:2]
    check_size(problem, nodes, count)
    if demand is None or capacity is None:
        demand, capacity = np.zeros((count, nodes)), np.ones(count)

    def require(holds: NDArray[np.bool_], values: NDArray[Any], cause: str) -> None:
        if holds.all():
            return
        index = tuple(np.argwhere(~holds)[0])
        place = [f"instance {first + index[0]}"] if labels is None else []
        place += [f"node {node if labels is None else labels[node]}" for node in index[1:2]]
        message = cause.format(value=f"{values[index]:.12g}", capacity=f"{capacity[index[0]]:.12g}")
        raise ValueError(f"{', '.join(place)}: {message}" if place else message)

    require(np.isfinite(coordinates), coordinates, "a coordinate is {value}, not a finite number")
    require(abs(coordinates) <= MAX_COORDINATE, coordinates, "coordinate {value} is past the limit of 1e12")
    whole_capacity = (capacity == np.rint(capacity)) & (capacity >= 1) & (capacity <= MAX_CAPACITY)
    require(whole_capacity, capacity, "the capacity {value} is not a whole number from 1 to 1e9")
    require(~(demand < 0), demand, "demand {value} is negative; pickups are not modelled")
    require(demand == np.rint(demand), demand, "demand {value} is not a whole number")
    require(demand[:, :1] == 0, demand, "the depot has demand {value}")
    require(demand <= capacity[:, None], demand, "demand {value} is above the capacity {capacity}")
    return Instances(
        problem, coordinates, demand.astype(np.int64), capacity.astype(np.int64), in_unit_square=False
    )
