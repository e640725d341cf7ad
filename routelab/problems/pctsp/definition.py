"""The prize-collecting TSP's instances, as in Kool et al., and its checker."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from routelab.config.run import ProblemSettings
from routelab.instances.definition import Definition, Require
from routelab.instances.distances import distance_matrices
from routelab.instances.fields import Field
from routelab.instances.types import Instances
from routelab.problems.checker import Tours
from routelab.problems.op.definition import half_tour
from routelab.solvers.base import ReferenceModel
from routelab.solvers.models import SingleTour

QUOTA_SLACK = 1e-5  # the share by which a float32 sum of prizes may be off


class PctspDefinition(Definition):
    data = "pctsp"
    fields: tuple[Field, ...] = (
        Field("prize"),
        Field("penalty", "node", "length"),  # for leaving the customer out
        Field("quota", "instance", neutral=1.0),  # of prizes
    )
    collected = "prize"  # the field that counts toward the quota

    def draw(
        self, coordinates: NDArray[np.float64], random: np.random.Generator, settings: ProblemSettings
    ) -> dict[str, ArrayLike]:
        count, size = len(coordinates), coordinates.shape[1] - 1
        penalty = random.random((count, size)) * (3 * half_tour(size) / size)
        prize = random.random((count, size)) * 4 / size
        real = (
            random.random((count, size)) * prize * 2
        )  # always drawn, so that both problems share their sets
        drawn: dict[str, ArrayLike] = {"penalty": penalty, "prize": prize, "real_prize": real}
        return {field.name: drawn[field.name] for field in self.schema if field.name in drawn}

    def validate(self, instances: Instances, require: Require) -> None:
        require(instances.quota > 0, "the quota is 0; it must be positive")
        for name in ("prize", "penalty", self.collected):
            require(instances.fields[name][:, :1] == 0, f"the depot has the {name} {{{name}}}")

    def check(self, instances: Instances, tours: NDArray[np.int64]) -> NDArray[np.float64]:
        found = Tours(instances, tours)
        found.require_visits(least=0)
        found.require_one_route()
        prizes = (instances.fields[self.collected] * found.visits).sum(axis=1)
        has_enough = prizes >= instances.quota * (1 - QUOTA_SLACK)
        found.require(has_enough | found.visits.all(axis=1), "collects less than the quota of prizes")
        return np.asarray(found.lengths() + (instances.penalty * (found.visits == 0)).sum(axis=1))

    def reference_model(self, instance: Instances) -> ReferenceModel | None:
        if self.hidden:  # a solver would plan with prizes that no policy can know
            return None
        return SingleTour(
            distance_matrices(instance)[0],
            penalties=instance.penalty[0],
            prizes=instance.fields[self.collected][0],
            quota=float(instance.quota[0]),
            lists_return=True,
        )


class SpctspDefinition(PctspDefinition):
    data = "spctsp"
    fields = (Field("real_prize", hidden=True),)
    collected = "real_prize"
