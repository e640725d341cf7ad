"""Routing instances, in their own units."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

# "exact" is the unrounded Euclidean distance; the others are TSPLIB's.
DistanceRule = Literal["exact", "EUC_2D", "CEIL_2D", "ATT", "GEO"]


@dataclass(frozen=True)
class Instances:
    """Instances of one problem and one size. In a CVRP node 0 is the depot."""

    problem: str
    coordinates: NDArray[np.float64]  # (instance, node, 2)
    demand: NDArray[np.int64]  # (instance, node); 0 at the depot and in a TSP
    capacity: NDArray[np.int64]  # (instance,); 1 in a TSP
    distance: DistanceRule = "exact"
    # True for data made for the unit square, which the policy sees as it is.
    in_unit_square: bool = True

    def __len__(self) -> int:
        return len(self.coordinates)

    def __getitem__(self, rows: slice | NDArray[np.int64]) -> "Instances":
        return replace(
            self, coordinates=self.coordinates[rows], demand=self.demand[rows], capacity=self.capacity[rows]
        )

    @property
    def nodes(self) -> int:
        return int(self.coordinates.shape[1])

    def unit_coordinates(self) -> NDArray[np.float64]:
        """What the policy sees: shifted and uniformly scaled into the unit square."""
        if self.in_unit_square:
            return self.coordinates
        shifted = self.coordinates - self.coordinates.min(axis=1, keepdims=True)
        extent = shifted.max(axis=(1, 2), keepdims=True)
        return np.asarray(shifted / np.where(extent > 0, extent, 1.0))
