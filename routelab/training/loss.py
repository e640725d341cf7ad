"""REINFORCE with a baseline."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from routelab.config.run import TrainSettings
from routelab.engines.rollout import Rollout
from routelab.problems.regret import undone_moves


class Samples(NamedTuple):
    """What a loss sees, for a piece of the batch. Each field is (instance, trajectory)."""

    costs: Tensor
    advantages: Tensor  # costs minus the baseline
    log_likelihoods: Tensor  # the only field with a gradient


def log_likelihood(rollout: Rollout, nodes: int, settings: TrainSettings) -> Tensor:
    """Of each (instance, trajectory), with regrets and undone moves weighted as the settings say."""
    assert rollout.log_probabilities is not None
    weights = torch.where(rollout.actions == nodes, settings.regret_weight, 1.0)
    if not settings.count_undone:
        weights.masked_fill_(undone_moves(rollout.actions, nodes), 0.0)
    return (weights * rollout.log_probabilities).sum(dim=2)


def normalised(advantages: Tensor, batch_mean: Callable[[Tensor], Tensor]) -> Tensor:
    squares = advantages.square()
    mean = squares.mean(dim=1, keepdim=True) if advantages.shape[1] > 1 else batch_mean(squares.mean())
    # Tours of equal length differ by rounding, which must not be blown up.
    return advantages / mean.sqrt().clamp(min=1e-3)


def reinforce(samples: Samples) -> Tensor:
    return (samples.advantages * samples.log_likelihoods).mean()
