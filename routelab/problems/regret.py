"""Adds to any problem one more action, which undoes the last move (Sun, Zheng and Wang, 2024)."""

from typing import NamedTuple

import torch
from torch import Tensor

from routelab.problems.base import Batch, Context, Problem, State


class RegretState(NamedTuple):
    now: State
    before: State  # one move ago
    streak: Tensor  # (instance, trajectory) customers in a row since a depot or a regret
    barred: Tensor  # (instance, trajectory) the node just undone, else the regret action


def undone_moves(actions: Tensor, nodes: int) -> Tensor:
    """Which of the (instance, trajectory, move) actions the next one takes back."""
    return torch.nn.functional.pad(actions[..., 1:] == nodes, (0, 1))


class Regret:
    """The regret action's number is the number of nodes."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def start(self, batch: Batch, trajectories: int) -> RegretState:
        state = self.problem.start(batch, trajectories)
        # With a depot, regret also waits for four actions, the opening depot counted.
        streak = torch.full_like(state.current, -self.problem.depots)
        return RegretState(state, state, streak, torch.full_like(streak, batch.demand.shape[1]))

    def allowed(self, batch: Batch, state: RegretState) -> Tensor:
        may_regret = (state.streak >= 2) & ~self.finished(state)
        allowed = torch.cat([self.problem.allowed(batch, state.now), may_regret[..., None]], dim=2)
        # Regret never follows regret, so this either bars the undone node or changes nothing.
        return allowed.scatter_(2, state.barred[..., None], may_regret[..., None])

    def step(self, batch: Batch, state: RegretState, action: Tensor) -> RegretState:
        nodes = batch.demand.shape[1]
        regret = action == nodes
        node = torch.where(regret, state.now.current, action)
        moved = self.problem.step(batch, state.now, node)
        now = State(
            moved.unvisited.scatter_(2, node[..., None], regret[..., None]),
            *(torch.where(regret, old, new) for old, new in zip(state.before[1:], moved[1:], strict=True)),
        )
        streak = (state.streak + 1).masked_fill_(regret | (action < self.problem.depots), 0)
        return RegretState(now, state.now, streak, torch.where(regret, node, nodes))

    def finished(self, state: RegretState) -> Tensor:
        return self.problem.finished(state.now)

    def context(self, batch: Batch, state: RegretState) -> Context:
        return self.problem.context(batch, state.now)

    def max_moves(self, nodes: int) -> int:
        # Each regret costs two moves, and follows a visit that is never undone.
        return self.problem.max_moves(nodes) + 2 * nodes

    def path(self, actions: Tensor, nodes: int) -> Tensor:
        kept = torch.where(undone_moves(actions, nodes), actions.roll(1, 2), actions)
        return self.problem.path(torch.where(actions == nodes, actions.roll(2, 2), kept), nodes)
