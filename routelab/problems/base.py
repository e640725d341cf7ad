"""What a routing problem is: pure transitions on tensors of fixed shape, with no host synchronisation."""

from abc import abstractmethod
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from routelab.instances.types import Instances
from routelab.problems.checker import checked_costs


class Batch(NamedTuple):
    coordinates: Tensor  # (instance, node, 2) float32, in the unit square
    demand: Tensor  # (instance, node) integer
    capacity: Tensor  # (instance,) integer

    @classmethod
    def of(cls, instances: Instances, device: torch.device | str = "cpu") -> Self:
        # Comparing loads is the costliest rule, and narrow integers compare fastest.
        largest = int(instances.capacity.max())
        integer = torch.int8 if largest < 2**7 else torch.int32 if largest < 2**31 else torch.int64
        return cls(
            torch.tensor(instances.unit_coordinates(), dtype=torch.float32, device=device),
            torch.tensor(instances.demand, dtype=integer, device=device),
            torch.tensor(instances.capacity, dtype=integer, device=device),
        )

    def distances(self) -> Tensor:
        """(instance, node, node), in the unit square's units."""
        return pairwise_distances(self.coordinates)


def pairwise_distances(points: Tensor) -> Tensor:
    x, y = points.unbind(2)
    return torch.hypot(x[:, :, None] - x[:, None, :], y[:, :, None] - y[:, None, :])


class State(NamedTuple):
    """Partial tours. Every field but `unvisited` is (instance, trajectory)."""

    unvisited: Tensor  # (instance, trajectory, node) bool
    current: Tensor  # int64; the number of nodes before a tour has a first city
    first: Tensor  # int64; the depot, or the first city, likewise
    remaining: Tensor  # int64; customers or cities left
    load: Tensor  # integer; capacity left, in the units of demand


class Context(NamedTuple):
    """What the decoder knows of a state. Each field is (instance, trajectory)."""

    current: Tensor
    first: Tensor
    load: Tensor | None  # float32 share of the capacity left


StateT = TypeVar("StateT")


class Rules(Protocol[StateT]):
    """A finished trajectory keeps exactly one allowed action, which leaves its tour as it is."""

    def start(self, batch: Batch, trajectories: int) -> StateT: ...

    def allowed(self, batch: Batch, state: StateT) -> Tensor:
        """(instance, trajectory, action) bool."""

    def step(self, batch: Batch, state: StateT, action: Tensor) -> StateT: ...

    def finished(self, state: StateT) -> Tensor: ...

    def context(self, batch: Batch, state: StateT) -> Context: ...

    def max_moves(self, nodes: int) -> int: ...

    def path(self, actions: Tensor, nodes: int) -> Tensor:
        """The nodes that (instance, trajectory, move) actions pass, where a repeat means standing still."""


class Problem(Rules[State]):
    data: str  # the instances that it is posed on: "cvrp" or "tsp"
    depots: int  # leading nodes that are not customers: 0 or 1
    features: int  # of a customer

    @abstractmethod
    def node_features(self, batch: Batch) -> Tensor:
        """(instance, node, feature). A depot is embedded from the first two."""

    def costs(self, distances: Tensor, paths: Tensor) -> Tensor:
        """Of each closed (instance, trajectory, stop) path, from (instance, node, node) distances."""
        edges = paths * distances.shape[1] + paths.roll(-1, 2)
        return distances.flatten(1).gather(1, edges.flatten(1)).view_as(paths).sum(dim=2)

    def check(self, instances: Instances, tours: NDArray[np.int64]) -> NDArray[np.float64]:
        """The reported costs, from code that shares nothing with the rules. An infeasible tour raises."""
        return checked_costs(instances, tours)
