"""Adds to any problem one more action, which undoes the last move (Sun, Zheng and Wang, 2024)."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from routelab.problems.base import Batch, Context, Problem


class RegretState(NamedTuple):
    now: Any
    before: Any  # one move ago
    last: Tensor  # (instance, trajectory) the node last moved to
    streak: Tensor  # (instance, trajectory) customers in a row since a depot or a regret
    barred: Tensor  # (instance, trajectory) the node just undone, else the regret action


def undone_moves(actions: Tensor, nodes: int) -> Tensor:
    """Which of the (instance, trajectory, move) actions the next one takes back."""
    return torch.nn.functional.pad(actions[..., 1:] == nodes, (0, 1))


def _restored(regret: Tensor, old: Tensor, new: Tensor) -> Tensor:
    regret = regret.view(*regret.shape, *[1] * (new.dim() - 2))
    if new.dtype == torch.bool:  # `where` is not vectorised on a CPU
        return (new ^ old).bitwise_and_(regret).bitwise_xor_(new)
    return torch.where(regret, old, new)


class Regret:
    """The regret action's number is the number of nodes."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def start(self, batch: Batch, trajectories: int) -> RegretState:
        state = self.problem.start(batch, trajectories)
        zeros = batch.coordinates.new_zeros((batch.shape[0], trajectories), dtype=torch.int64)
        # With a depot, regret also waits for four actions, the opening depot counted.
        return RegretState(state, state, zeros, zeros - self.problem.depots, zeros + batch.nodes)

    def allowed(self, batch: Batch, state: RegretState) -> Tensor:
        may_regret = ((state.streak >= 2) & ~self.finished(state))[..., None]
        allowed = torch.cat([self.problem.allowed(batch, state.now), may_regret], dim=2)
        # Regret never follows regret, so this either bars the undone node or changes nothing.
        barred = state.barred[..., None]
        allowed.scatter_(2, barred, may_regret)
        # An undone move is made again if there is no other.
        is_stuck = (allowed.byte().amax(dim=2, keepdim=True) == 0) & (barred != batch.nodes)
        return allowed.scatter_(2, barred, may_regret | is_stuck)

    def step(self, batch: Batch, state: RegretState, action: Tensor) -> RegretState:
        regret = action == batch.nodes
        node = torch.where(regret, state.last, action)
        now = tree_map(partial(_restored, regret), state.before, self.problem.step(batch, state.now, node))
        streak = (state.streak + 1).masked_fill_(regret | (action < self.problem.depots), 0)
        return RegretState(now, state.now, node, streak, torch.where(regret, node, batch.nodes))

    def finished(self, state: RegretState) -> Tensor:
        return self.problem.finished(state.now)

    def context(self, batch: Batch, state: RegretState) -> Context:
        return self.problem.context(batch, state.now)

    def max_moves(self, nodes: int) -> int:
        # Each regret costs two moves, and follows a visit that is never undone.
        return self.problem.max_moves(nodes) + 2 * self.problem.max_visits(nodes)

    def min_moves(self, nodes: int) -> int:
        return self.problem.min_moves(nodes)

    def path(self, actions: Tensor, nodes: int) -> Tensor:
        kept = torch.where(undone_moves(actions, nodes), actions.roll(1, 2), actions)
        return self.problem.path(torch.where(actions == nodes, actions.roll(2, 2), kept), nodes)
