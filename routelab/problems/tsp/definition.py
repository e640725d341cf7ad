"""The TSP's instances and checker."""

import numpy as np
from numpy.typing import NDArray

from routelab.instances.definition import Definition
from routelab.instances.distances import distance_matrices
from routelab.instances.types import Instances
from routelab.problems.checker import Tours
from routelab.solvers.base import ReferenceModel
from routelab.solvers.models import SingleTour


class TspDefinition(Definition):
    data = "tsp"
    depots = 0

    def check(self, instances: Instances, tours: NDArray[np.int64]) -> NDArray[np.float64]:
        """A tour lists each city once."""
        found = Tours(instances, tours)
        found.require_visits()
        return found.lengths()

    def reference_model(self, instance: Instances) -> ReferenceModel | None:
        return SingleTour(distance_matrices(instance)[0])
