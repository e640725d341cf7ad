"""The prize-collecting TSP's moves. The depot ends the tour, once the quota is met or no customer is left."""

from typing import NamedTuple

import torch
from torch import Tensor

from routelab.problems.base import Batch, Context, Problem, at_depot, sum_of_visited
from routelab.problems.pctsp.definition import PctspDefinition, SpctspDefinition


class PctspState(NamedTuple):
    unvisited: Tensor  # (instance, trajectory, node) bool; the depot counts once the tour has returned
    current: Tensor  # (instance, trajectory) int64
    remaining: Tensor  # int64; customers left, until the return
    lacking: Tensor  # float32; the prize that the quota still asks for


class Pctsp(PctspDefinition, Problem):
    features = 4
    scalars = 1

    def node_features(self, batch: Batch) -> Tensor:
        own = torch.stack([batch.prize / batch.quota[:, None], batch.penalty], dim=2)
        return torch.cat([batch.coordinates, own], dim=2)

    def magnified_features(self, batch: Batch) -> Tensor:
        # A prize beside the mean one, and a penalty beside the distance between neighbours.
        size = batch.nodes - 1
        return torch.stack(
            [batch.prize / batch.quota[:, None] * (size / 4), batch.penalty * size**0.5], dim=2
        )

    def start(self, batch: Batch, trajectories: int) -> PctspState:
        unvisited, depot = at_depot(batch, trajectories)
        lacking = batch.quota[:, None].repeat(1, trajectories)
        return PctspState(unvisited, depot, depot + (batch.nodes - 1), lacking)

    def allowed(self, batch: Batch, state: PctspState) -> Tensor:
        allowed = state.unvisited & state.unvisited[..., :1]
        allowed[..., 0] = (state.lacking == 0) | (state.remaining <= 0)
        return allowed

    def step(self, batch: Batch, state: PctspState, action: Tensor) -> PctspState:
        lacking = (state.lacking - batch.fields[self.collected].gather(1, action)).clamp_(min=0)
        unvisited = state.unvisited.scatter(2, action[..., None], False)
        return PctspState(unvisited, action, state.remaining - 1, lacking)

    def finished(self, state: PctspState) -> Tensor:
        return ~state.unvisited[..., 0]

    def context(self, batch: Batch, state: PctspState) -> Context:
        return Context(state.current, 0 * state.current, (state.lacking / batch.quota[:, None])[..., None])

    def max_moves(self, nodes: int) -> int:
        return nodes

    def objective(self, batch: Batch, paths: Tensor) -> Tensor:
        penalties = batch.penalty.sum(dim=1, keepdim=True) - sum_of_visited(batch.penalty, paths)
        return super().objective(batch, paths) + penalties


class Spctsp(SpctspDefinition, Pctsp):
    pass
