"""The travelling salesman problem."""

import torch
from torch import Tensor

from routelab.problems.base import Batch, Context, Problem, State


class Tsp(Problem):
    data = "tsp"
    depots = 0
    features = 2

    def node_features(self, batch: Batch) -> Tensor:
        return batch.coordinates

    def start(self, batch: Batch, trajectories: int) -> State:
        instances, nodes = batch.demand.shape
        nowhere = batch.demand.new_full((instances, trajectories), nodes, dtype=torch.int64)
        return State(
            unvisited=nowhere.new_ones((instances, trajectories, nodes), dtype=torch.bool),
            current=nowhere,
            first=nowhere,
            remaining=nowhere,
            load=torch.zeros_like(nowhere, dtype=torch.int8),
        )

    def allowed(self, batch: Batch, state: State) -> Tensor:
        here = state.current.clamp(max=batch.demand.shape[1] - 1)[..., None]
        return state.unvisited.scatter(
            2, here, state.unvisited.gather(2, here) | self.finished(state)[..., None]
        )

    def step(self, batch: Batch, state: State, action: Tensor) -> State:
        return State(
            unvisited=state.unvisited.scatter(2, action[..., None], False),
            current=action,
            first=torch.where(state.first == batch.demand.shape[1], action, state.first),
            remaining=(state.remaining - 1).clamp(min=0),
            load=state.load,
        )

    def finished(self, state: State) -> Tensor:
        return state.remaining == 0

    def context(self, batch: Batch, state: State) -> Context:
        return Context(state.current, state.first, None)

    def max_moves(self, nodes: int) -> int:
        return nodes

    def path(self, actions: Tensor, nodes: int) -> Tensor:
        return actions
