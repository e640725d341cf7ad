"""The orienteering problem's moves. The depot is always allowed, and ends the tour."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from routelab.problems.base import Batch, Context, Problem, at_depot, not_negative, sum_of_visited
from routelab.problems.batch import take_legs, take_rows
from routelab.problems.margins import longer, shorter
from routelab.problems.op.definition import OpDefinition


class OpState(NamedTuple):
    unvisited: Tensor  # (instance, trajectory, node) bool; the depot counts once the tour has returned
    current: Tensor  # (instance, trajectory) int64
    length: Tensor  # float32; so far


class Op(OpDefinition, Problem):
    features = 3
    scalars = 1

    def node_features(self, batch: Batch) -> Tensor:
        # The papers' prizes go up to 1, and so do others once they are divided by the largest.
        largest = batch.prize.amax(dim=1, keepdim=True).clamp(min=1)
        return torch.cat([batch.coordinates, (batch.prize / largest)[..., None]], dim=2)

    def prepare(self, batch: Batch) -> Batch:
        legs = batch.distances()
        # (instance, from, to): the longest that a tour may be, and still go there and home.
        longest = shorter(batch.limit)[:, None, None] - legs - legs[:, None, :, 0]
        return batch.with_fields(distances=legs, longest=longest)

    def start(self, batch: Batch, trajectories: int) -> OpState:
        unvisited, depot = at_depot(batch, trajectories)
        return OpState(unvisited, depot, depot.float())

    def allowed(self, batch: Batch, state: OpState) -> Tensor:
        length = state.length.masked_fill(self.finished(state), math.inf)
        allowed = not_negative(take_rows(batch.longest, state.current).sub_(length[..., None]))
        allowed &= state.unvisited
        allowed[..., 0].fill_(True)
        return allowed

    def step(self, batch: Batch, state: OpState, action: Tensor) -> OpState:
        length = longer(state.length + take_legs(batch.distances(), state.current, action))
        return OpState(state.unvisited.scatter(2, action[..., None], False), action, length)

    def finished(self, state: OpState) -> Tensor:
        return ~state.unvisited[..., 0]

    def context(self, batch: Batch, state: OpState) -> Context:
        return Context(state.current, 0 * state.current, (batch.limit[:, None] - state.length)[..., None])

    def max_moves(self, nodes: int) -> int:
        return nodes

    def objective(self, batch: Batch, paths: Tensor) -> Tensor:
        return -sum_of_visited(batch.prize, paths)
