"""The reference model of each problem."""

import numpy as np

from routelab.instances.distances import distances
from routelab.instances.types import Instances
from routelab.solvers.base import ReferenceModel
from routelab.solvers.models import SingleTour, VehicleRouting


def reference_model(instance: Instances) -> ReferenceModel:
    points = instance.coordinates[0]
    lengths = distances(points[:, None], points[None], instance.distance)
    np.fill_diagonal(lengths, 0)
    if instance.problem == "cvrp":
        return VehicleRouting(lengths, instance.demand[0], int(instance.capacity[0]))
    return SingleTour(lengths)
