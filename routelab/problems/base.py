"""What a routing problem is: pure transitions on tensors of fixed shape, with no host synchronisation."""

from abc import abstractmethod
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from routelab.instances.definition import Definition, is_built_in
from routelab.problems.batch import Batch, take_legs

__all__ = ["Batch", "Context", "Problem", "Rules"]


class Context(NamedTuple):
    """What the decoder knows of a state."""

    current: Tensor  # (instance, trajectory) int64; the number of nodes before a tour has a first city
    first: Tensor  # likewise: the depot, or the first city
    scalars: Tensor | None = None  # (instance, trajectory, scalar) float32, such as the load left
    node_values: Tensor | None = None  # (instance, trajectory, node) float32, such as the demand left


class Rules(Protocol):
    """A state is a named tuple of (instance, trajectory, ...) tensors, or of such tuples. None is changed.

    A finished trajectory keeps exactly one allowed action, which leaves its tour as it is.
    """

    @abstractmethod
    def start(self, batch: Batch, trajectories: int) -> Any: ...

    @abstractmethod
    def allowed(self, batch: Batch, state: Any) -> Tensor:
        """A new (instance, trajectory, action) bool tensor."""

    @abstractmethod
    def step(self, batch: Batch, state: Any, action: Tensor) -> Any: ...

    @abstractmethod
    def finished(self, state: Any) -> Tensor: ...

    @abstractmethod
    def context(self, batch: Batch, state: Any) -> Context: ...

    @abstractmethod
    def max_moves(self, nodes: int) -> int: ...

    def min_moves(self, nodes: int) -> int:
        """Engines ask whether all tours are finished only after this many moves."""
        return 1

    @abstractmethod
    def path(self, actions: Tensor, nodes: int) -> Tensor:
        """The nodes that (instance, trajectory, move) actions pass, where a repeat means standing still."""


class Problem(Definition, Rules):
    features: int  # of a customer
    scalars = 0  # in the context; only a problem with a depot can have any
    has_node_values = False  # in the context
    # A plug-in's promise that its rules depend on their arguments alone, and read no tensor in Python.
    # The cpu engine then replays them. A subclass that changes a rule must repeat it.
    is_pure = False

    @classmethod
    def has_pure_rules(cls) -> bool:
        """Whether each plug-in class that changes a rule, or a parent's helper, comes under a promise."""
        promised = [base for base in cls.__mro__ if is_built_in(base) or vars(base).get("is_pure")]
        once_a_batch = {*dir(Problem), "features"} - {"allowed", "step", "finished", "context"}
        return not any(
            name not in once_a_batch and hasattr(super(base, cls), name)
            for base in cls.__mro__
            if not any(base in other.__mro__ for other in promised)
            for name in vars(base)
        )

    @abstractmethod
    def node_features(self, batch: Batch) -> Tensor:
        """(instance, node, feature), led by the coordinates. A depot is embedded from those two alone."""

    def magnified_features(self, batch: Batch) -> Tensor:
        """(instance, node, feature): what `model.features: geometric` adds, at a size of about 1."""
        return batch.coordinates[..., :0]

    def prepare(self, batch: Batch) -> Batch:
        """The batch that the rules get. It may add tables that no move changes, with `with_fields`."""
        return batch

    def max_visits(self, nodes: int) -> int:
        """A bound on the moves to customers in one tour."""
        return nodes

    def path(self, actions: Tensor, nodes: int) -> Tensor:
        return torch.nn.functional.pad(actions, (1, 0)) if self.depots else actions

    def objective(self, batch: Batch, paths: Tensor) -> Tensor:
        """The (instance, trajectory) costs that training minimises, of (instance, trajectory, stop) paths."""
        return self.costs(batch.distances(), paths)

    def costs(self, distances: Tensor, paths: Tensor) -> Tensor:
        """What travelling each closed path costs, from (instance, node, node) distances."""
        return take_legs(distances, paths, paths.roll(-1, 2)).sum(dim=2)


def at_depot(batch: Batch, trajectories: int) -> tuple[Tensor, Tensor]:
    """How most states start: all (instance, trajectory, node) unvisited, and the depot as current node."""
    instances, nodes = batch.shape
    depot = batch.coordinates.new_zeros((instances, trajectories), dtype=torch.int64)
    return depot.new_ones((instances, trajectories, nodes), dtype=torch.bool), depot


def sum_of_visited(values: Tensor, paths: Tensor) -> Tensor:
    """(instance, trajectory) sums of (instance, node) values along paths. Standing still adds nothing."""
    found = values.gather(1, paths.flatten(1)).view_as(paths)
    return found[..., 0] + (found[..., 1:] * (paths[..., 1:] != paths[..., :-1])).sum(dim=2)


def not_negative(room: Tensor) -> Tensor:
    """It overwrites `room`, because a comparison that writes another type is not vectorised on a CPU."""
    return room.ge_(0).bool()
