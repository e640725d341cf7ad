"""The checkers beside a plain loop over one tour, on random tours of which most break some rule."""

import math
from itertools import groupby, pairwise

import numpy as np
import pytest

from routelab.config.parts import VARIANTS
from routelab.config.run import ProblemSettings
from routelab.instances.generators import generate
from routelab.problems.checker import InfeasibleTour, checked_costs, excess_routes

SIZE = 6
VISITS = {"omits", "repeats"}
KINDS = {  # a word of each message that the checker must give at least once
    "tsp": VISITS,
    "op": {"repeats", "leaves the depot", "longer"},
    "pctsp": {"repeats", "leaves the depot", "quota"},
    "spctsp": {"repeats", "leaves the depot", "quota"},
    "sdvrp": {"omits", "short of"},
    "mtvrp": VISITS | {"capacity", "after a pickup", "length limit", "window"},
}
for name in VARIANTS:
    own = {"b": "after a pickup", "l": "length limit", "tw": "window"}
    KINDS[name] = VISITS | {"capacity"} | {word for letters, word in own.items() if letters in name}


def random_tour(name, random):
    stops = list(random.permutation(SIZE) + (name != "tsp"))
    if name in ("op", "pctsp", "spctsp"):
        stops = stops[: random.integers(SIZE + 1)]
    if stops and random.random() < 0.2:
        stops.insert(random.integers(len(stops)), random.choice(stops))
    if stops and random.random() < 0.1:
        stops.pop()
    if name == "tsp":
        return stops
    returns = random.choice([0.0, 0.0, 0.2] if name in ("op", "pctsp", "spctsp") else [0.1, 0.5, 0.9])
    stops = [0, *(node for stop in stops for node in [stop, 0][: 1 + (random.random() < returns)]), 0]
    return [node for node, _ in groupby(stops)]


def faults_and_cost(name, points, own, tour):
    routes = [list(route) for is_customer, route in groupby(tour, key=bool) if is_customer]
    visits = [tour.count(node) for node in range(name != "tsp", len(points))]
    faults = {"omits"} if 0 in visits and "prize" not in own else set()
    faults |= {"repeats"} if max(visits) > 1 and name != "sdvrp" else set()
    length = sum(math.dist(points[a], points[b]) for a, b in pairwise([*tour, tour[0]]))
    if "prize" in own:
        faults |= {"leaves the depot"} if len(routes) > 1 else set()
        collected = sum(own.get("real_prize", own["prize"])[tour])
        if name == "op":
            return faults | ({"longer"} if length > own["limit"] else set()), -collected
        penalties = sum(own["penalty"][node] for node in range(len(points)) if node not in tour)
        return faults | ({"quota"} if collected < 1 and 0 in visits else set()), length + penalties
    if name == "sdvrp":
        wanted = list(own["demand"])
        for route in routes:
            load = own["capacity"]
            for node in route:
                load, wanted[node] = max(0, load - wanted[node]), max(0, wanted[node] - load)
        return faults | ({"short of"} if any(wanted) else set()), length
    for route in routes if name != "tsp" else ():
        faults |= route_faults(points, own, route)
        length -= math.dist(points[route[-1]], points[0]) * own.get("open", False)
    return faults, length


def route_faults(points, own, route):
    pickups = list(own["pickup"][route]) if "pickup" in own else [0]
    faults = {"capacity"} if max(sum(own["demand"][route]), sum(pickups)) > own["capacity"] else set()
    faults |= {"after a pickup"} if any(a and not b for a, b in pairwise(pickups)) else set()
    time = length = 0
    for a, b in pairwise([0, *route] + [0] * (not own.get("open", False))):
        leg = math.dist(points[a], points[b])
        length += leg
        if "closing" in own:
            faults |= {"window"} if time + leg > own["closing"][b] else set()
            time = max(time + leg, own["opening"][b]) + own["service"][b]
    return faults | ({"length limit"} if length > own.get("limit", math.inf) else set())


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_of_broken_tour_is_rejected_and_no_other(name):
    capacity = 22 if "vrp" in name else None
    instances = generate(ProblemSettings(name=name, size=SIZE, capacity=capacity), 0, "test", 0, 200)
    if name != "op" and "limit" in instances.fields:
        instances.limit[:] *= 0.6  # so that short routes can pass it
    random, seen = np.random.default_rng(0), set()
    for row, points in enumerate(instances.coordinates):
        tour, own = random_tour(name, random), {n: values[row] for n, values in instances.fields.items()}
        faults, cost = faults_and_cost(name, points, own, tour)
        try:
            [checked] = checked_costs(instances[row : row + 1], np.array([[*tour, -1]]))
        except InfeasibleTour as error:
            named = {fault for fault in faults if fault in error.cause}
            assert named, (error, faults)
            seen |= named
        else:
            assert not faults and checked == pytest.approx(cost)
            seen.add("accepted")
    assert seen == KINDS[name] | {"accepted"}


def test_too_many_routes_are_counted_and_not_refused():
    instances = generate(ProblemSettings(size=3), 0, "test", 0, 2)
    instances.vehicles[:] = 1, 3
    tours = np.array([[0, 1, 0, 2, 0, 3, 0]] * 2)
    assert checked_costs(instances, tours).all() and excess_routes(instances, tours).tolist() == [2, 0]
