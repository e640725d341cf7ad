"""The variants' instances and checker. A variant is named [o]vrp[b][l][tw], and mtvrp mixes all sixteen."""

import math
import re
from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

from routelab.config.parts import VARIANTS
from routelab.config.run import ProblemSettings
from routelab.instances.definition import Require
from routelab.instances.distances import distance_matrices, distances
from routelab.instances.fields import Field
from routelab.instances.types import Instances
from routelab.problems.checker import Tours
from routelab.problems.cvrp.definition import CvrpDefinition, require_capacity
from routelab.solvers.base import ReferenceModel
from routelab.solvers.models import VehicleRouting

MIXED = "mtvrp"
CONSTRAINTS = {
    "o": (Field("open", "instance", "switch", neutral=False),),
    "b": (Field("pickup", "node", "load", neutral=0),),
    "l": (
        Field("limit", "instance", "length", neutral=math.inf),
        Field("drop_time", "node", "length", neutral=0.0),  # what a visit adds to the length that is limited
    ),
    "tw": (
        Field("opening", "node", "length", neutral=0.0),
        Field("closing", "node", "length", neutral=math.inf),
        Field("service", "node", "length", neutral=0.0),
    ),
}
PICKUP_SHARE = 0.2
LIMIT = 3.0
HORIZON = 4.6


def constraints_of(problem: str) -> set[str] | None:
    """None for a problem that is no variant."""
    if problem in (MIXED, CvrpDefinition.data):
        return set(CONSTRAINTS) if problem == MIXED else set()
    match = re.fullmatch(r"(o)?vrp(b)?(l)?(tw)?", problem)
    return set(filter(None, match.groups())) if match else None


def variant_name(constraints: Collection[str]) -> str:
    if not constraints:
        return CvrpDefinition.data
    return "o" * ("o" in constraints) + "vrp" + "".join(c for c in ("b", "l", "tw") if c in constraints)


def variant_with(fields: Collection[str]) -> str:
    """The least variant that has fields of these names."""
    return variant_name([c for c, own in CONSTRAINTS.items() if any(field.name in fields for field in own)])


class VrpDefinition(CvrpDefinition):
    """`data` names the variant. Rules and checker apply each constraint whose fields the instances have."""

    data = MIXED

    @property
    def constraints(self) -> set[str]:
        if (constraints := constraints_of(self.data)) is None:
            raise ValueError(f"data is {self.data!r}, not a variant such as vrptw")
        return constraints

    @property
    def schema(self) -> tuple[Field, ...]:
        own = self.constraints
        return super().schema + tuple(
            field for c, fields in CONSTRAINTS.items() if c in own for field in fields
        )

    @property
    def implied(self) -> Mapping[str, float]:
        return {} if self.data == MIXED else {"open": True}

    @property
    def tested_on(self) -> tuple[str, ...]:
        return tuple(VARIANTS) if self.posed_on == MIXED else super().tested_on

    def solves(self, problem: str) -> bool:
        wanted = constraints_of(problem)
        is_variant = self.posed_on == self.data
        return super().solves(problem) or (is_variant and wanted is not None and wanted <= self.constraints)

    def read_as(self, found: str) -> str:
        """A file seldom says that routes are open, so they are for a policy that knows no others."""
        if found == MIXED or not self.solves(found):
            return self.posed_on
        opened = set() if self.data == MIXED else self.constraints & {"o"}
        return variant_name((constraints_of(found) or set()) | opened)

    def draw(
        self, coordinates: NDArray[np.float64], random: np.random.Generator, settings: ProblemSettings
    ) -> dict[str, ArrayLike]:
        """Every variant draws the same numbers, so that their sets differ in the constraints alone."""
        drawn, count = super().draw(coordinates, random, settings), len(coordinates)
        kinds, services, widths, places = random.random((4, count, coordinates.shape[1] - 1))
        coins = random.random((len(CONSTRAINTS), count, 1)) < (0.5 if self.data == MIXED else 1)
        own = self.constraints
        has = {c: coin for c, coin in zip(CONSTRAINTS, coins, strict=True) if c in own}
        if "o" in has:
            drawn["open"] = has["o"][:, 0]
        if "b" in has:
            demand = np.asarray(drawn["demand"])
            pickup = demand * (has["b"] & (kinds < PICKUP_SHARE))
            drawn |= {"demand": demand - pickup, "pickup": pickup}
        if "l" in has:
            drawn["limit"] = np.where(has["l"][:, 0], LIMIT, math.inf)
        if "tw" in has:
            service, width = 0.15 + 0.03 * services, 0.18 + 0.02 * widths
            radii = distances(coordinates[:, :1], coordinates[:, 1:], "exact")
            opening = radii + places * (HORIZON - service - width - 2 * radii)
            closing = np.column_stack([np.full(count, HORIZON), opening + width])
            drawn |= {"opening": opening * has["tw"], "service": service * has["tw"]}
            drawn["closing"] = np.where(has["tw"], closing, math.inf)
        return drawn

    def validate(self, instances: Instances, require: Require) -> None:
        super().validate(instances, require)
        fields, slack, points = instances.fields, instances.slack(), instances.coordinates
        for name in fields.keys() & {"pickup", "drop_time", "service"}:
            require(fields[name][:, :1] == 0, f"the depot has the {name} {{{name}}}")
        if "pickup" in fields:
            fits = instances.pickup <= instances.capacity[:, None]
            require(fits, "pickup {pickup} is above the capacity {capacity}")
            is_one = (instances.pickup == 0) | (instances.demand == 0)
            require(is_one, "it has demand {demand} and pickup {pickup}; a customer has one or the other")
        out = distances(points[:, :1], points, instances.distance)
        out[:, 0] = 0
        is_open, cause = _is_open(instances), "no route can reach it: "
        if "limit" in fields:
            length = np.where(is_open, out, 2 * out) + instances.drop_time
            cause_of_length = cause + "its own route is {length} long, and the limit is {limit}"
            require(length <= instances.limit[:, None] + slack, cause_of_length, length=length)
        if "closing" in fields:
            opening, closing = instances.opening, instances.closing
            require(opening <= closing, "its window closes at {closing}, before it opens at {opening}")
            start = np.maximum(opening[:, :1] + out, opening)
            too_late = cause + "a vehicle arrives at {start} at best, and its window closes at {closing}"
            require(start <= closing + slack, too_late, start=start)
            back, end = start + instances.service + out, closing[:, 0]
            too_long = cause + "a vehicle is back at {back} at best, and the depot closes at {end}"
            require(is_open | (back <= end[:, None] + slack), too_long, back=back, end=end)

    def check(self, instances: Instances, tours: NDArray[np.int64]) -> NDArray[np.float64]:
        found, fields = Tours(instances, tours), instances.fields
        found.require_visits()
        require_capacity(found, instances.demand, instances.capacity)
        is_free = _is_open(instances) & (found.stops == 0)
        found.legs[is_free] = 0
        if "pickup" in fields:
            require_capacity(found, instances.pickup, instances.capacity)
            pickups = found.at_stops(instances.pickup)
            in_order = (pickups > 0) | (found.stops == 0) | (found.along_routes(pickups) == 0)
            found.require(in_order, "delivers to node {node} after a pickup")
        if "limit" in fields:
            lengths = found.along_routes(found.legs + found.at_stops(instances.drop_time))
            within = lengths <= instances.limit[:, None] + instances.slack()
            found.require(within, "has a route that passes its length limit at node {node}")
        if "closing" in fields:
            on_time = _arrivals(instances, found) <= found.at_stops(instances.closing) + instances.slack()
            found.require(on_time | is_free, "reaches node {node} after its window closes")
        return found.lengths()

    def reference_model(self, instance: Instances) -> ReferenceModel | None:
        fields = {name: values[0] for name, values in instance.fields.items()}
        is_timed = "closing" in fields and np.isfinite(fields["closing"]).any()
        return VehicleRouting(
            distance_matrices(instance)[0],
            fields["demand"],
            int(fields["capacity"]),
            pickups=fields.get("pickup"),
            open_routes=bool(fields.get("open", False)),
            length_limit=float(fields.get("limit", math.inf)),
            stop_lengths=fields.get("drop_time"),
            windows=np.column_stack([fields["opening"], fields["closing"]]) if is_timed else None,
            service=fields.get("service"),
        )


def _is_open(instances: Instances) -> NDArray[np.bool_]:
    """(instance, 1)."""
    return instances.fields.get("open", np.zeros(len(instances), bool))[:, None]


def _arrivals(instances: Instances, tours: Tours) -> NDArray[np.float64]:
    """(instance, stop). Each route leaves when the depot opens."""
    opening, service = tours.at_stops(instances.opening), tours.at_stops(instances.service)
    arrivals, time = np.empty_like(tours.legs), instances.opening[:, 0]
    for at, stop in enumerate(tours.stops.T):
        arrivals[:, at] = time + tours.legs[:, at]
        time = np.maximum(arrivals[:, at] * (stop != 0), opening[:, at]) + service[:, at]
    return arrivals
