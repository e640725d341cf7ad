import math
from dataclasses import replace
from itertools import groupby, pairwise, permutations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from routelab.solvers.models import VehicleRouting


def random_model(customers, seed, open_routes, backhauls, limited, timed):
    random = np.random.default_rng(seed)
    points = random.random((customers + 1, 2))
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    loads = np.r_[0, random.integers(1, 10, customers)]
    pickups = loads * (random.random(customers + 1) < 0.4 * backhauls)
    opening = np.r_[0, distances[0, 1:] + random.random(customers)]
    return VehicleRouting(
        distances,
        loads - pickups,
        capacity=18,
        pickups=pickups,
        open_routes=open_routes,
        length_limit=2.1 * distances[0].max() if limited else math.inf,
        windows=np.c_[opening, np.r_[4.6, opening[1:] + 0.5]] if timed else None,
        service=np.r_[0, np.full(customers, 0.15)],
    )


def route_cost(model, route):
    """Infinite if the route breaks a rule."""
    length = time = 0
    for origin, target in pairwise([0, *route] if model.open_routes else [0, *route, 0]):
        opening, closing = (0, math.inf) if model.windows is None else model.windows[target]
        length += model.distances[origin, target]
        time = max(opening, time + model.service[origin] + model.distances[origin, target])
        if time > closing or (model.pickups[origin] and model.deliveries[target]):
            return math.inf
    load = max(model.deliveries[route].sum(), model.pickups[route].sum())
    return length if load <= model.capacity and length <= model.length_limit else math.inf


def cost(model, tour):
    return sum(route_cost(model, list(route)) for inside, route in groupby(tour, bool) if inside)


@pytest.mark.parametrize("constraints", list(product([False, True], repeat=4)))
def test_each_variant_gets_the_optimum_of_five_customers(constraints):
    model = random_model(5, sum(constraints), *constraints)
    tours = (
        [stop for node, home in zip(order, returns, strict=True) for stop in (node, 0)[: 1 + home]]
        for order in permutations(range(1, 6))
        for returns in product([0, 1], [0, 1], [0, 1], [0, 1], [1])
    )
    assert cost(model, model.solve(100).nodes) == pytest.approx(min(cost(model, tour) for tour in tours))


@given(st.integers(1, 25), st.integers(0, 99), st.tuples(*[st.booleans()] * 4))
def test_one_iteration_keeps_every_rule(customers, seed, constraints):
    model = random_model(customers, seed, *constraints)
    tour = model.solve(1).nodes
    assert sorted(filter(None, tour)) == list(range(1, customers + 1)) and cost(model, tour) < math.inf


@given(st.integers(1, 15), st.sampled_from([1, 9, 10**9]), st.sampled_from([0, 1e-9, 1, 1e12]))
def test_one_iteration_is_feasible_at_any_scale(customers, capacity, unit):
    model = random_model(customers, customers, False, False, False, False)
    loads = np.r_[0, np.random.default_rng(0).integers(0, capacity + 1, customers)]
    model = replace(model, distances=unit * model.distances, deliveries=loads, capacity=capacity)
    assert cost(model, model.solve(1).nodes) < math.inf


def test_an_arrival_exactly_at_closing_time_is_found():
    line = np.array([0, 1.1, 3.3])
    windows = np.array([[0, 6.6], [1.1, 1.1], [0, 3.3]])
    model = VehicleRouting(abs(line[:, None] - line), np.array([0, 1, 1]), 2, windows=windows)
    assert model.solve(10).nodes == [0, 1, 2, 0]


def test_a_customer_that_is_only_just_in_reach_spoils_no_other_route():
    model = random_model(8, 0, False, False, True, False)
    tight = replace(model, length_limit=2 * model.distances[0].max())
    tour = tight.solve(100).nodes
    assert cost(tight, tour) < math.inf and tour.count(0) - 1 == 5  # routes
