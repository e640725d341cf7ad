"""Beam search."""

import math

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from routelab.engines.base import Engine, RolloutPlan, check_ending
from routelab.engines.plain import PlainMoves
from routelab.engines.rollout import begin
from routelab.policy.policy import Policy
from routelab.problems.base import Batch


def beam_search(engine: Engine, policy: Policy, batch: Batch, width: int) -> Tensor:
    """The (instance, beam, stop) paths of the likeliest tours. Forced starts take one beam each."""
    rules, (instances, nodes), batch = policy.rules, batch.shape, policy.problem.prepare(batch)
    forced = policy.settings.first_move == "forced"
    plan = RolloutPlan(width, rules.max_moves(nodes), nodes)
    moves, state, taken = begin(engine, policy, batch, range(width), plan, forced)
    # Beams that repeat another start out impossible, so that distinct ones replace them.
    scores = batch.coordinates.new_zeros(instances, width)
    has_wrapped = (taken[0].diff(dim=1) <= 0).cumsum(dim=1) > 0 if forced else scores[:, 1:] == 0
    scores[:, 1:].masked_fill_(has_wrapped, -math.inf)
    instance = torch.arange(instances, device=scores.device)[:, None]
    ancestry: list[Tensor] = []
    while len(taken) < plan.max_moves and not rules.finished(state).all():
        index = policy.decoder.query_index(rules.context(batch, state), nodes)
        candidates = scores[..., None] + moves.log_probabilities(index, rules.allowed(batch, state))
        scores, best = candidates.flatten(1).topk(width, dim=1)
        # With fewer candidates than beams, the spare beams shadow the best one.
        best = torch.where(scores.isfinite(), best, best[:, :1])
        ancestry.append(best // nodes)
        taken.append(best % nodes)
        if isinstance(moves, PlainMoves):
            policy.decoder.follow(moves.memory, ancestry[-1])
        state = rules.step(batch, tree_map(lambda field: field[instance, ancestry[-1]], state), taken[-1])
    check_ending(policy, moves.dead_end, state)

    beam = torch.arange(width, device=scores.device).expand(instances, -1)
    actions = []
    for action in reversed(taken):
        actions.append(action.gather(1, beam))
        beam = ancestry.pop().gather(1, beam) if ancestry else beam
    return rules.path(torch.stack(actions[::-1], dim=2), nodes)
