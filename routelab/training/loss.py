"""REINFORCE with a baseline."""

from collections.abc import Callable

import torch
from torch import Tensor

from routelab.config.run import TrainSettings
from routelab.engines.rollout import Rollout
from routelab.problems.regret import undone_moves


def log_likelihood(rollout: Rollout, nodes: int, settings: TrainSettings) -> Tensor:
    """Of each (instance, trajectory), with regrets and undone moves weighted as the settings say."""
    assert rollout.log_probabilities is not None
    weights = torch.where(rollout.actions == nodes, settings.regret_weight, 1.0)
    if not settings.count_undone:
        weights.masked_fill_(undone_moves(rollout.actions, nodes), 0.0)
    return (weights * rollout.log_probabilities).sum(dim=2)


def reinforce_loss(
    advantages: Tensor,
    likelihood: Tensor,
    settings: TrainSettings,
    batch_mean: Callable[[Tensor], Tensor] = lambda own_mean: own_mean,
) -> Tensor:
    """Advantages are (instance, trajectory) costs minus their baseline."""
    if settings.normalise_advantages:
        squares = advantages.square()
        mean = squares.mean(dim=1, keepdim=True) if advantages.shape[1] > 1 else batch_mean(squares.mean())
        # Tours of equal length differ by rounding, which must not be blown up.
        advantages = advantages / mean.sqrt().clamp(min=1e-3)
    return (advantages * likelihood).mean()
