"""The CVRP's instances and checker."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from routelab.config.run import MAX_DEMAND, ProblemSettings, default_capacity
from routelab.instances.definition import Definition, Require
from routelab.instances.distances import distance_matrices
from routelab.instances.fields import Field
from routelab.instances.types import Instances
from routelab.problems.checker import Tours
from routelab.solvers.base import ReferenceModel
from routelab.solvers.models import VehicleRouting


class CvrpDefinition(Definition):
    data = "cvrp"
    fields: tuple[Field, ...] = (
        Field("demand", "node", "load"),
        Field("capacity", "instance", "load", least=1),
        Field("vehicles", "instance", neutral=math.inf, least=1, in_batch=False),  # see `excess_routes`
    )
    settings = ("capacity",)

    def draw(
        self, coordinates: NDArray[np.float64], random: np.random.Generator, settings: ProblemSettings
    ) -> dict[str, ArrayLike]:
        count, size = len(coordinates), coordinates.shape[1] - 1
        demand = random.integers(1, MAX_DEMAND + 1, (count, size))
        return {"demand": demand, "capacity": settings.capacity or default_capacity(size)}

    def validate(self, instances: Instances, require: Require) -> None:
        require(instances.demand[:, :1] == 0, "the depot has demand {demand}")
        fits = instances.demand <= instances.capacity[:, None]
        require(fits, "demand {demand} is above the capacity {capacity}")

    def check(self, instances: Instances, tours: NDArray[np.int64]) -> NDArray[np.float64]:
        found = Tours(instances, tours)
        found.require_visits()
        require_capacity(found, instances.demand, instances.capacity)
        return found.lengths()

    def reference_model(self, instance: Instances) -> ReferenceModel | None:
        return VehicleRouting(distance_matrices(instance)[0], instance.demand[0], int(instance.capacity[0]))


def require_capacity(tours: Tours, amounts: NDArray[np.int64], capacity: NDArray[np.int64]) -> None:
    loads = tours.along_routes(tours.at_stops(amounts))
    tours.require(loads <= capacity[:, None], "loads a vehicle past its capacity at node {node}")
