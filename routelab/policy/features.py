"""What the network is told of each node, besides the problem's own features."""

import torch
from torch import Tensor

from routelab.problems.base import Batch, Problem


def plain(problem: Problem, batch: Batch) -> Tensor:
    return batch.coordinates[..., :0]


def geometric(problem: Problem, batch: Batch) -> Tensor:
    """The offset, distance and direction from the depot or else the centroid, and magnified fields."""
    offsets = from_centre(problem, batch)
    distance = offsets.norm(dim=2, keepdim=True)
    direction = 0.5 * offsets / distance.clamp(min=1e-6)
    return torch.cat([offsets, distance, direction, problem.magnified_features(batch)], dim=2)


def from_centre(problem: Problem, batch: Batch) -> Tensor:
    points = batch.coordinates
    return points - (points[:, :1] if problem.depots else points.mean(dim=1, keepdim=True))
