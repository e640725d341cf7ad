"""What a step minimises."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from routelab.config.run import TrainSettings
from routelab.engines.rollout import Rollout
from routelab.problems.regret import undone_moves

TIE = 1e-5  # of a cost: one tour, summed in another order, must not be preferred to itself


class Samples(NamedTuple):
    """What a loss sees of one microbatch. Each field is (instance, trajectory)."""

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


class Loss(nn.Module):
    """Its parameters are trained, and checkpoints hold its state."""

    needs_whole_batch = False  # whether an instance's term depends on the other instances
    progress = 0.0  # the share of the budget used before this step

    def __init__(self, train: TrainSettings) -> None:
        super().__init__()
        self.settings = train

    def forward(self, samples: Samples) -> Tensor:
        """A scalar: the mean over these instances."""
        raise NotImplementedError


class FunctionLoss(Loss):
    def __init__(self, train: TrainSettings, function: "partial[Tensor]") -> None:
        super().__init__(train)
        self.function = function
        self.needs_whole_batch = getattr(function.func, "needs_whole_batch", False)

    def forward(self, samples: Samples) -> Tensor:
        return self.function(samples)


class Reinforce(Loss):
    def forward(self, samples: Samples) -> Tensor:
        return (samples.advantages * samples.log_likelihoods).mean()


class Leader(Loss):
    """REINFORCE with more weight on each instance's best trajectory (Wang et al., 2024)."""

    def forward(self, samples: Samples) -> Tensor:
        best = samples.costs.argmin(dim=1, keepdim=True)
        weights = torch.ones_like(samples.costs).scatter_(1, best, self.settings.leader_weight)
        return (weights * samples.advantages * samples.log_likelihoods).mean()


class Preference(Loss):
    """Of two trajectories the cheaper should be the likelier (Pan et al., 2025)."""

    def forward(self, samples: Samples) -> Tensor:
        costs, scores = samples.costs, self.settings.preference_alpha * samples.log_likelihoods
        preferred = (costs + TIE * costs.abs())[:, :, None] < costs[:, None, :]  # (instance, better, worse)
        terms = logsigmoid(scores[:, :, None] - scores[:, None, :]) * preferred
        # Not a number where a cost is none, as with the other losses, though no comparison shows it.
        return (0 * costs.sum(dim=1) - terms.sum(dim=(1, 2)) / preferred.sum(dim=(1, 2)).clamp(min=1)).mean()
