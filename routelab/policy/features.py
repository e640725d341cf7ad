"""What the network is told of each node, besides the problem's own features."""

import torch
from torch import Tensor

from routelab.problems.base import Batch, Problem


def plain(problem: Problem, batch: Batch) -> Tensor:
    return batch.coordinates[..., :0]


def geometric(problem: Problem, batch: Batch) -> Tensor:
    """The offset, distance and direction from the depot or else the centroid, and any demand."""
    offsets = from_centre(problem, batch)
    distance = offsets.norm(dim=2, keepdim=True)
    features = [offsets, distance, 0.5 * offsets / distance.clamp(min=1e-6)]
    if problem.depots:  # the problem's own share is small beside the coordinates
        features.append(3 * (batch.demand / batch.capacity[:, None])[..., None])
    return torch.cat(features, dim=2)


def from_centre(problem: Problem, batch: Batch) -> Tensor:
    points = batch.coordinates
    return points - (points[:, :1] if problem.depots else points.mean(dim=1, keepdim=True))
