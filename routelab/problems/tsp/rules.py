"""The TSP's moves."""

from typing import NamedTuple

import torch
from torch import Tensor

from routelab.problems.base import Batch, Context, Problem, at_depot
from routelab.problems.tsp.definition import TspDefinition


class TspState(NamedTuple):
    unvisited: Tensor  # (instance, trajectory, node) bool
    current: Tensor  # (instance, trajectory) int64; the number of nodes before a tour has a first city
    first: Tensor  # likewise
    remaining: Tensor  # int64; cities left


class Tsp(TspDefinition, Problem):
    features = 2

    def node_features(self, batch: Batch) -> Tensor:
        return batch.coordinates

    def start(self, batch: Batch, trajectories: int) -> TspState:
        unvisited, zeros = at_depot(batch, trajectories)
        nowhere = zeros + batch.nodes
        return TspState(unvisited, current=nowhere, first=nowhere, remaining=nowhere)

    def allowed(self, batch: Batch, state: TspState) -> Tensor:
        here = state.current.clamp(max=batch.nodes - 1)[..., None]
        return state.unvisited.scatter(
            2, here, state.unvisited.gather(2, here) | self.finished(state)[..., None]
        )

    def step(self, batch: Batch, state: TspState, action: Tensor) -> TspState:
        return TspState(
            unvisited=state.unvisited.scatter(2, action[..., None], False),
            current=action,
            first=torch.where(state.first == batch.nodes, action, state.first),
            remaining=(state.remaining - 1).clamp(min=0),
        )

    def finished(self, state: TspState) -> Tensor:
        return state.remaining == 0

    def context(self, batch: Batch, state: TspState) -> Context:
        return Context(state.current, state.first)

    def min_moves(self, nodes: int) -> int:
        return nodes

    def max_moves(self, nodes: int) -> int:
        return nodes
