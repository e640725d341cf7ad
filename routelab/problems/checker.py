"""Checks finished tours and computes their costs. It shares no code with the action masks."""

import numpy as np
from numpy.typing import NDArray

from routelab.errors import RunError
from routelab.instances.distances import distances
from routelab.instances.types import Instances

PADDING = -1


class InfeasibleTour(RunError):
    """A tour breaks a rule of its problem."""

    def __init__(self, instance: int, cause: str) -> None:
        super().__init__(instance, cause)
        self.instance, self.cause = instance, cause

    def __str__(self) -> str:
        return f"the tour of instance {self.instance} {self.cause}"


def checked_costs(instances: Instances, tours: NDArray[np.int64]) -> NDArray[np.float64]:
    """Costs in the instances' own units and distance rule. Raises InfeasibleTour.

    `tours` is (instance, step), padded with -1. A CVRP tour starts and ends at the depot, 0, and
    passes it between routes. A TSP tour lists each city once.
    """
    if tours.ndim != 2 or len(tours) != len(instances) or tours.shape[1] == 0:
        raise ValueError(f"{len(instances)} instances need one tour each, not shape {tours.shape}")
    real = tours != PADDING
    _require((tours >= PADDING) & (tours < instances.nodes), "visits a node that does not exist")
    _require(real[:, :-1] | ~real[:, 1:], "goes on after its end")
    _check_visits(instances, tours, real)
    # Padding stands still at the first node, which also closes a TSP tour.
    stops = np.where(real, tours, tours[:, :1])
    if instances.problem == "cvrp":
        last = np.take_along_axis(tours, real.sum(axis=1, keepdims=True) - 1, axis=1)
        _require((tours[:, :1] == 0) & (last == 0), "does not start and end at the depot")
        _check_loads(instances, stops)
    points = np.take_along_axis(instances.coordinates, stops[:, :, None], axis=1)
    legs = distances(points, np.roll(points, -1, axis=1), instances.distance)
    legs[stops == np.roll(stops, -1, axis=1)] = 0  # GEO puts a node at distance 1 from itself
    # Unlike a pairwise sum, a running one gives the same bits however much padding follows.
    return np.ascontiguousarray(legs.cumsum(axis=1)[:, -1])


def _require(holds: NDArray[np.bool_], cause: str) -> None:
    if not holds.all():
        raise InfeasibleTour(int(np.argwhere(~holds)[0, 0]), cause)


def _check_visits(instances: Instances, tours: NDArray[np.int64], real: NDArray[np.bool_]) -> None:
    count, nodes = len(instances), instances.nodes
    slots = tours + nodes * np.arange(count)[:, None]
    visits = np.bincount(slots[real], minlength=count * nodes).reshape(count, nodes)
    if instances.problem == "cvrp":
        visits[:, 0] = 1
    if (visits != 1).any():
        row = int(np.argwhere(visits != 1)[0, 0])
        faults = [
            f"repeats node {node}" if visits[row, node] else f"omits node {node}"
            for node in np.flatnonzero(visits[row] != 1)[:3]
        ]
        raise InfeasibleTour(row, " and ".join(faults))


def _check_loads(instances: Instances, stops: NDArray[np.int64]) -> None:
    delivered = np.take_along_axis(instances.demand, stops, axis=1).cumsum(axis=1)
    at_last_depot = np.maximum.accumulate(np.where(stops == 0, delivered, 0), axis=1)
    _require(delivered - at_last_depot <= instances.capacity[:, None], "loads a vehicle past its capacity")
