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
    """Trajectory i starts at customer i, round and round if there are more trajectories."""
    instances, nodes = batch.demand.shape
    depots = policy.problem.depots
    number = torch.arange(trajectories.start, trajectories.stop, device=batch.demand.device)
    return (depots + number % (nodes - depots)).repeat(instances, 1)


def begin(
    engine: Engine, policy: Policy, batch: Batch, trajectories: range, plan: RolloutPlan, forced: bool
) -> tuple[Moves, Any, list[Tensor]]:
    """Encode the batch and make any forced first move. Returns the decoder, the state and the actions."""
    embeddings = engine.encode(policy.encoder, node_features(policy.problem, policy.settings, batch))
    # Training finds this out from its loss.
    if not torch.is_grad_enabled() and not engine.recording and not embeddings.sum().isfinite():
        raise RunError("the policy has diverged: its node embeddings are not finite")
    moves = engine.moves(policy.decoder, embeddings, batch, plan)
    state = policy.rules.start(batch, len(trajectories))
    if not forced:
        return moves, state, []
    action = first_moves(policy, batch, trajectories)
    if not engine.recording and not policy.rules.allowed(batch, state).gather(2, action[..., None]).all():
        raise RunError(
            f"the problem {policy.problem_name} bars a first move that is forced; set model.first_move to"
            " chosen, and decode with greedy, sample:N or beam:N"
        )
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
) -> Rollout:
    """Sample with `draws`, or decode greedily without."""
    rules, nodes = policy.rules, batch.demand.shape[1]
    choices = nodes + (may_regret and policy.settings.regret)
    max_moves = (rules if may_regret else policy.problem).max_moves(nodes)
    plan = RolloutPlan(len(trajectories), max_moves, choices, temperature)
    moves, state, taken = begin(engine, policy, batch, trajectories, plan, forced)
    actions = engine.play(policy, batch, moves, state, len(taken), draws)
    if forced:
        actions = torch.cat([taken[0][..., None], actions], dim=2)
    log_probabilities = None
    if torch.is_grad_enabled():
        log_probabilities = torch.nn.functional.pad(moves.chosen_log_probabilities(), (int(forced), 0))
        log_probabilities = log_probabilities[..., : actions.shape[2]]
    return Rollout(actions, rules.path(actions, nodes), log_probabilities)
