"""The capacitated vehicle routing problem. Loads are integers, so an exact fit is allowed."""

import torch
from torch import Tensor

from routelab.problems.base import Batch, Context, Problem, State


class Cvrp(Problem):
    data = "cvrp"
    depots = 1
    features = 3

    def node_features(self, batch: Batch) -> Tensor:
        return torch.cat([batch.coordinates, (batch.demand / batch.capacity[:, None])[..., None]], dim=-1)

    def start(self, batch: Batch, trajectories: int) -> State:
        instances, nodes = batch.demand.shape
        depot = batch.demand.new_zeros((instances, trajectories), dtype=torch.int64)
        return State(
            unvisited=depot.new_ones((instances, trajectories, nodes), dtype=torch.bool),
            current=depot,
            first=depot,
            remaining=depot + (nodes - 1),
            load=batch.capacity[:, None].repeat(1, trajectories),
        )

    def allowed(self, batch: Batch, state: State) -> Tensor:
        # In place, because a comparison that writes another type is not vectorised on a CPU.
        allowed = (state.load[..., None] - batch.demand[:, None, :]).ge_(0).bool() & state.unvisited
        allowed[..., 0] = (state.current != 0) | (state.remaining == 0)
        return allowed

    def step(self, batch: Batch, state: State, action: Tensor) -> State:
        customer = action != 0
        return State(
            unvisited=state.unvisited.scatter(2, action[..., None], False),
            current=action,
            first=state.first,
            remaining=state.remaining - customer.long(),
            load=torch.where(customer, state.load - batch.demand.gather(1, action), batch.capacity[:, None]),
        )

    def finished(self, state: State) -> Tensor:
        return (state.remaining == 0) & (state.current == 0)

    def context(self, batch: Batch, state: State) -> Context:
        return Context(state.current, state.first, state.load / batch.capacity[:, None])

    def max_moves(self, nodes: int) -> int:
        return 2 * (nodes - 1)

    def path(self, actions: Tensor, nodes: int) -> Tensor:
        return torch.nn.functional.pad(actions, (1, 0))
