"""What the problems' checkers are written with. It shares no code with the action masks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from routelab.config.registry import NO_PLUGINS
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
    """By the checker of the built-in problem that the instances name. Raises InfeasibleTour."""
    costs: NDArray[np.float64] = NO_PLUGINS.definition(instances.problem).check(instances, tours)
    return costs


def without_standstills(paths: NDArray[np.int64]) -> NDArray[np.int64]:
    """From (instance, stop) paths to the tours that a checker takes."""
    moved = np.diff(paths, axis=1, prepend=PADDING) != 0
    stops = moved.sum(axis=1, keepdims=True)
    tours = np.full((len(paths), stops.max(initial=1)), PADDING)
    tours[np.arange(tours.shape[1]) < stops] = paths[moved]
    return tours


def excess_routes(instances: Instances, tours: NDArray[np.int64]) -> NDArray[np.int64]:
    """(instance,): how many more routes than vehicles each tour has. No checker refuses a tour for that."""
    routes = ((tours[:, :-1] == 0) & (tours[:, 1:] > 0)).sum(axis=1)
    return np.asarray(np.maximum(routes - instances.fields.get("vehicles", np.inf), 0), np.int64)


class Tours:
    """One tour for each instance, in the instances' own units and distance rule.

    Making it checks that the nodes exist, and that a tour with a depot starts and ends there.
    """

    def __init__(self, instances: Instances, tours: NDArray[np.int64]) -> None:
        if tours.ndim != 2 or len(tours) != len(instances) or tours.shape[1] == 0:
            raise ValueError(f"{len(instances)} instances need one tour each, not shape {tours.shape}")
        count, nodes, real = len(instances), instances.nodes, tours != PADDING
        self.depots = instances.depots
        # (instance, stop). Padding stands still at the first node, which also closes a tour without a depot.
        self.stops = np.where(real, tours, tours[:, :1])
        self.require((tours >= PADDING) & (tours < nodes), "visits a node that does not exist")
        self.require(real[:, :-1] | ~real[:, 1:], "goes on after its end")
        if self.depots:
            last = np.take_along_axis(tours, real.sum(axis=1, keepdims=True) - 1, axis=1)
            self.require((tours[:, :1] == 0) & (last == 0), "does not start and end at the depot")
        slots = tours + nodes * np.arange(count)[:, None]
        self.visits = np.bincount(slots[real], minlength=count * nodes).reshape(count, nodes)
        points = np.take_along_axis(instances.coordinates, self.stops[:, :, None], axis=1)
        # (instance, stop): the length of the leg that ends at each stop.
        self.legs = distances(np.roll(points, 1, axis=1), points, instances.distance)
        self.legs[self.stops == np.roll(self.stops, 1, axis=1)] = 0  # GEO puts a node 1 from itself

    def require(self, holds: NDArray[np.bool_], cause: str) -> None:
        """`holds` is (instance,) or (instance, stop). In the second case `cause` may name the {node}."""
        if not holds.all():
            place = tuple(np.argwhere(~holds)[0])
            raise InfeasibleTour(int(place[0]), cause.format(node=self.stops[place]))

    def require_visits(self, least: int = 1, most: float = 1) -> None:
        """Of each customer."""
        wrong = (self.visits < least) | (self.visits > most)
        wrong[:, : self.depots] = False
        for row, _ in np.argwhere(wrong)[:1]:
            faults = [
                f"repeats node {node}" if self.visits[row, node] > most else f"omits node {node}"
                for node in np.flatnonzero(wrong[row])[:3]
            ]
            raise InfeasibleTour(int(row), " and ".join(faults))

    def require_one_route(self) -> None:
        departures = (self.stops[:, :-1] == 0) & (self.stops[:, 1:] != 0)
        self.require(departures.sum(axis=1) <= 1, "leaves the depot more than once")

    def at_stops(self, values: NDArray[Any]) -> NDArray[Any]:
        """From (instance, node) to (instance, stop)."""
        return np.take_along_axis(values, self.stops, axis=1)

    def along_routes(self, amounts: NDArray[Any]) -> NDArray[Any]:
        """Running sums of (instance, stop) amounts of 0 or more. A route's last is at its return."""
        sums = amounts.cumsum(axis=1)
        at_last_depot = np.maximum.accumulate(np.where(self.stops < self.depots, sums, 0), axis=1)
        return np.asarray(sums - np.pad(at_last_depot[:, :-1], ((0, 0), (1, 0))))

    def lengths(self) -> NDArray[np.float64]:
        # Unlike a pairwise sum, a running one gives the same bits however much padding follows.
        return np.ascontiguousarray(np.roll(self.legs, -1, axis=1).cumsum(axis=1)[:, -1])
