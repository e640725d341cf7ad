"""The checker of split deliveries. The instances are the CVRP's."""

import math

import numpy as np
from numpy.typing import NDArray

from routelab.instances.types import Instances
from routelab.problems.checker import InfeasibleTour, Tours
from routelab.problems.cvrp.definition import CvrpDefinition


class SdvrpDefinition(CvrpDefinition):
    data = "sdvrp"

    def check(self, instances: Instances, tours: NDArray[np.int64]) -> NDArray[np.float64]:
        """A visit delivers what fits."""
        found = Tours(instances, tours)
        found.require_visits(most=math.inf)
        rows, wanted, load = np.arange(len(instances)), instances.demand.copy(), instances.capacity
        for stop in found.stops.T:
            delivered = np.minimum(wanted[rows, stop], load)
            wanted[rows, stop] -= delivered
            load = np.where(stop == 0, instances.capacity, load - delivered)
        for row, node in np.argwhere(wanted)[:1]:
            raise InfeasibleTour(int(row), f"leaves node {node} short of {wanted[row, node]}")
        return found.lengths()
