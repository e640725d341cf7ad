"""The distance rules of TSPLIB 95 (Reinelt), and the unrounded distance."""

import numpy as np
from numpy.typing import NDArray

from routelab.instances.types import DistanceRule, Instances

# TSPLIB's own constants: published optima depend on their digits.
GEO_PI = 3.141592
GEO_RADIUS = 6378.388


def distances(
    origins: NDArray[np.float64], targets: NDArray[np.float64], rule: DistanceRule
) -> NDArray[np.float64]:
    """Distances between points of shape (..., 2), which broadcast against each other."""
    if rule == "GEO":
        return _geographical(_radians(origins), _radians(targets))
    squared = (origins[..., 0] - targets[..., 0]) ** 2 + (origins[..., 1] - targets[..., 1]) ** 2
    length: NDArray[np.float64] = np.sqrt(squared / 10 if rule == "ATT" else squared)
    if rule == "exact":
        return length
    if rule == "truncated":
        return np.floor(10 * length) / 10
    # Halves go up: np.round would take them to the even neighbour.
    return np.floor(length + 0.5) if rule == "EUC_2D" else np.ceil(length)


def distance_matrices(instances: Instances) -> NDArray[np.float64]:
    """(instance, node, node). A node is at 0 from itself, although GEO says 1."""
    points = instances.coordinates
    return distances(points[:, :, None], points[:, None], instances.distance) * (1 - np.eye(instances.nodes))


def _radians(points: NDArray[np.float64]) -> NDArray[np.float64]:
    """GEO coordinates are written as degrees.minutes."""
    degrees = np.trunc(points)
    return np.asarray(GEO_PI * (degrees + 5 * (points - degrees) / 3) / 180)


def _geographical(origins: NDArray[np.float64], targets: NDArray[np.float64]) -> NDArray[np.float64]:
    longitude = np.cos(origins[..., 1] - targets[..., 1])
    difference = np.cos(origins[..., 0] - targets[..., 0])
    total = np.cos(origins[..., 0] + targets[..., 0])
    cosine = 0.5 * ((1 + longitude) * difference - (1 - longitude) * total)
    return np.asarray(np.floor(GEO_RADIUS * np.arccos(np.clip(cosine, -1, 1)) + 1))
