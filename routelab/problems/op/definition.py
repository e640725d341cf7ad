"""The orienteering problem's instances, as in Kool et al., and its checker."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from routelab.config.run import ProblemSettings
from routelab.instances.definition import Definition, Require
from routelab.instances.distances import distance_matrices, distances
from routelab.instances.fields import Field
from routelab.instances.types import Instances
from routelab.problems.checker import Tours
from routelab.solvers.base import ReferenceModel
from routelab.solvers.models import SingleTour


def half_tour(size: int) -> float:
    """About half a tour of all customers: the papers' 2, 3 and 4 for 20, 50 and 100.

    It is linear between those sizes, and follows the square root of the size beyond them.
    """
    within = min(max(size, 20), 100)
    return float(np.interp(within, (20, 50, 100), (2, 3, 4))) * math.sqrt(size / within)


class OpDefinition(Definition):
    data = "op"
    fields: tuple[Field, ...] = (Field("prize"), Field("limit", "instance", "length"))
    settings = ("prizes",)
    maximises = "prize"

    def draw(
        self, coordinates: NDArray[np.float64], random: np.random.Generator, settings: ProblemSettings
    ) -> dict[str, ArrayLike]:
        count, size = len(coordinates), coordinates.shape[1] - 1
        prize = np.ones((count, size))
        if settings.prizes == "unif":
            prize = (1 + random.integers(0, 100, (count, size))) / 100
        elif settings.prizes == "dist":
            radii = distances(coordinates[:, :1], coordinates[:, 1:], "exact")
            prize = (1 + np.floor(radii / radii.max(axis=1, keepdims=True).clip(min=1e-12) * 99)) / 100
        return {"prize": prize, "limit": half_tour(size)}

    def validate(self, instances: Instances, require: Require) -> None:
        require(instances.prize[:, :1] == 0, "the depot has the prize {prize}")

    def check(self, instances: Instances, tours: NDArray[np.int64]) -> NDArray[np.float64]:
        found = Tours(instances, tours)
        found.require_visits(least=0)
        found.require_one_route()
        found.require(
            found.lengths() <= instances.limit + instances.slack()[:, 0], "is longer than its limit"
        )
        return np.asarray(0 - (instances.prize * found.visits).sum(axis=1))

    def reference_model(self, instance: Instances) -> ReferenceModel | None:
        return SingleTour(
            distance_matrices(instance)[0],
            penalties=instance.prize[0],
            length_weight=0,
            length_limit=float(instance.limit[0]),
            lists_return=True,
        )
