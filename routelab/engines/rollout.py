"""Plays a problem's rules against a policy, move by move, on any engine."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from routelab.engines.base import Engine, Moves, RolloutPlan
from routelab.engines.draws import KeyedDraws
from routelab.errors import RunError
from routelab.policy.encoder import node_features
from routelab.policy.policy import Policy
from routelab.problems.base import Batch


class Rollout(NamedTuple):
    actions: Tensor  # (instance, trajectory, move), with a forced first move
    paths: Tensor  # (instance, trajectory, stop): the tours, where a repeat means standing still
    log_probabilities: Tensor | None  # like actions, 0 where there was no choice; None without autograd


def first_moves(policy: Policy, batch: Batch, trajectories: range) -> Tensor:
    """Trajectory i starts at the i-th customer that is allowed, round and round. With none, at the depot."""
    problem, depots = policy.problem, policy.problem.depots
    counts = problem.allowed(batch, problem.start(batch, 1))[:, 0, depots:].cumsum(dim=1)
    number = torch.arange(trajectories.start, trajectories.stop, device=counts.device)
    places = torch.searchsorted(counts, number % counts[:, -1:].clamp(min=1), right=True)
    return (depots + places) % batch.nodes


def begin(
    engine: Engine, policy: Policy, batch: Batch, trajectories: range, plan: RolloutPlan, forced: bool
) -> tuple[Moves, Any, list[Tensor]]:
    """Encode a prepared batch and make any forced first move. Returns the decoder, state and actions."""
    embeddings = engine.encode(policy.encoder, node_features(policy.problem, policy.settings, batch))
    # Training finds this out from its loss.
    if not torch.is_grad_enabled() and not engine.recording and not embeddings.sum().isfinite():
        raise RunError("the policy has diverged: its node embeddings are not finite")
    moves = engine.moves(policy.decoder, embeddings, batch, plan)
    state = policy.rules.start(batch, len(trajectories))
    if not forced:
        return moves, state, []
    action = first_moves(policy, batch, trajectories)
    return moves, policy.rules.step(batch, state, action), [action]


def roll_out(
    engine: Engine,
    policy: Policy,
    batch: Batch,
    trajectories: range,
    *,
    forced: bool,
    draws: KeyedDraws | None = None,
    may_regret: bool = False,
    temperature: float = 1.0,
    thinning: float = 0.0,
) -> Rollout:
    """Sample with `draws`, or decode greedily without."""
    rules, nodes, batch = policy.rules, batch.nodes, policy.problem.prepare(batch)
    choices = nodes + (may_regret and policy.settings.regret)
    max_moves = (rules if may_regret else policy.problem).max_moves(nodes)
    plan = RolloutPlan(len(trajectories), max_moves, choices, temperature, thinning)
    moves, state, taken = begin(engine, policy, batch, trajectories, plan, forced)
    actions = engine.play(policy, batch, moves, state, len(taken), draws)
    if forced:
        actions = torch.cat([taken[0][..., None], actions], dim=2)
    log_probabilities = None
    if torch.is_grad_enabled():
        log_probabilities = torch.nn.functional.pad(moves.chosen_log_probabilities(), (int(forced), 0))
        log_probabilities = log_probabilities[..., : actions.shape[2]]
    return Rollout(actions, rules.path(actions, nodes), log_probabilities)
