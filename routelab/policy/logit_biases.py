"""Terms added to the logit of each move from one node to another, inside the tanh."""

import math

import torch
from torch import Tensor, nn

from routelab.config.run import ModelSettings
from routelab.policy.features import from_centre
from routelab.policy.initialisation import scaled_linear
from routelab.problems.base import Batch, Problem

SHORTEST = 1e-6  # guards ln 0, for nodes at one point


class LogitBias(nn.Module):
    """By itself the bias `none`. A bias is computed once for each instance, which keeps the engines fast."""

    def __init__(self, problem: Problem, model: ModelSettings) -> None:
        super().__init__()
        self.problem, self.logit_clip = problem, model.logit_clip

    def forward(self, nodes: Tensor, batch: Batch) -> Tensor | None:
        """(instance, current node, next node), from the (instance, node, width) embeddings."""
        return None


class LogDistance(LogitBias):
    """As in ReLD (Huang et al., 2025)."""

    def forward(self, nodes: Tensor, batch: Batch) -> Tensor:
        return -batch.distances().clamp(min=SHORTEST).log()


class Learned(LogitBias):
    """Geometric terms, weighted by the current node, plus a product of the two nodes' embeddings.

    It starts as a preference for near nodes: a probability in proportion to the distance's power of -3.
    """

    def __init__(self, problem: Problem, model: ModelSettings) -> None:
        super().__init__(problem, model)
        self.weights = scaled_linear(model.width, 3, 0.0)
        self.pair = scaled_linear(model.width, model.width, 0.0, bias=False)

    def forward(self, nodes: Tensor, batch: Batch) -> Tensor:
        distances, (_, count, width) = batch.distances(), nodes.shape
        # Neighbours lie about 1 / sqrt(count) apart, so this term means the same at any size.
        log_distances = (distances * math.sqrt(count) + 0.05).log()
        radii = from_centre(self.problem, batch).norm(dim=2)[:, None]
        on_log, on_distance, on_radius = self.weights(nodes).split(1, dim=2)
        geometry = (1 + on_log) * log_distances + 3 * on_distance * distances + 3 * on_radius * radii
        bias: Tensor = torch.baddbmm(
            geometry, self.pair(nodes), nodes.mT, beta=-3 / self.logit_clip, alpha=width**-0.5
        )
        return bias
