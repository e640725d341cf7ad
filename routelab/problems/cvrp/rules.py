"""The CVRP's moves. Loads are integers, so an exact fit is allowed."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from routelab.problems.base import Batch, Context, Problem, at_depot, not_negative
from routelab.problems.cvrp.definition import CvrpDefinition


class State(NamedTuple):
    """Partial tours of a CVRP. Every field but `unvisited` is (instance, trajectory)."""

    unvisited: Tensor  # (instance, trajectory, node) bool
    current: Tensor  # int64
    first: Tensor  # int64; the depot
    remaining: Tensor  # int64; customers left
    load: Tensor  # integer; capacity left, in the units of demand


class Routes(Problem):
    """What problems share whose vehicles serve every customer. A state has `current` and `remaining`."""

    def magnified_features(self, batch: Batch) -> Tensor:
        return 3 * capacity_shares(batch, batch.demand)

    def finished(self, state: Any) -> Tensor:
        finished: Tensor = (state.remaining == 0) & (state.current == 0)
        return finished

    def with_depot(self, allowed: Tensor, state: Any) -> Tensor:
        """A vehicle may always return, and stays at the depot only once it has finished."""
        allowed[..., 0] = (state.current != 0) | (state.remaining == 0)
        return allowed

    def min_moves(self, nodes: int) -> int:
        return nodes

    def max_moves(self, nodes: int) -> int:
        return 2 * (nodes - 1)


def capacity_shares(batch: Batch, amounts: Tensor) -> Tensor:
    """From (instance, node or trajectory) loads to one feature or scalar of each."""
    return (amounts / batch.capacity[:, None])[..., None]


class Cvrp(CvrpDefinition, Routes):
    features = 3
    scalars = 1

    def node_features(self, batch: Batch) -> Tensor:
        return torch.cat([batch.coordinates, capacity_shares(batch, batch.demand)], dim=2)

    def start(self, batch: Batch, trajectories: int) -> State:
        unvisited, depot = at_depot(batch, trajectories)
        load = batch.capacity[:, None].repeat(1, trajectories)
        return State(unvisited, current=depot, first=depot, remaining=depot + (batch.nodes - 1), load=load)

    def allowed(self, batch: Batch, state: State) -> Tensor:
        fits = not_negative(state.load[..., None] - batch.demand[:, None, :])
        return self.with_depot(fits & state.unvisited, state)

    def step(self, batch: Batch, state: State, action: Tensor) -> State:
        customer = action != 0
        return State(
            unvisited=state.unvisited.scatter(2, action[..., None], False),
            current=action,
            first=state.first,
            remaining=state.remaining - customer.long(),
            load=torch.where(customer, state.load - batch.demand.gather(1, action), batch.capacity[:, None]),
        )

    def context(self, batch: Batch, state: State) -> Context:
        return Context(state.current, state.first, capacity_shares(batch, state.load))
