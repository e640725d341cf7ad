"""A new problem: the open CVRP, where a vehicle's way back to the depot is free."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from routelab import plugins
from routelab.instances.distances import distances


@plugins.problem("open_cvrp")
class OpenCvrp(plugins.Cvrp):
    """The moves are the CVRP's, so only the costs change."""

    def costs(self, distances: Tensor, paths: Tensor) -> Tensor:
        outward = distances.clone()
        outward[:, :, 0] = 0
        return super().costs(outward, paths)

    def check(self, instances: plugins.Instances, tours: NDArray[np.int64]) -> NDArray[np.float64]:
        closed = super().check(instances, tours)
        points = instances.coordinates
        to_depot = distances(points, points[:, :1], instances.distance)
        ends_a_route = tours[:, 1:] == 0
        return closed - (np.take_along_axis(to_depot, tours[:, :-1], axis=1) * ends_a_route).sum(axis=1)
