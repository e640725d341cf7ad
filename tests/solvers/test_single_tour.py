from dataclasses import replace
from itertools import combinations, permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from routelab.solvers.branch_and_cut import optimal_tour
from routelab.solvers.models import SingleTour
from routelab.solvers.tour_search import search_tour

KINDS = ("tsp", "orienteering", "prize collecting")


def random_model(kind, nodes, seed, unit=1.0):
    random = np.random.default_rng(seed)
    points = random.random((nodes, 2))
    if seed % 3 == 0:  # ties, and nodes at one point
        points = (3 * points).round() / 3
    distances = unit * np.linalg.norm(points[:, None] - points, axis=2)
    first, second = random.random((2, nodes)) * (np.arange(nodes) > 0)
    if kind == "tsp":
        return SingleTour(distances)
    if kind == "orienteering":
        return SingleTour(distances, first, length_weight=0, length_limit=3 * unit * random.random())
    return SingleTour(distances, first * unit / 2, prizes=second, quota=random.random() * nodes / 2)


def cheapest(model):
    others = range(1, len(model.distances))
    visited = (some for count in range(len(others) + 1) for some in combinations(others, count))
    tours = ([0, *order] for some in visited for order in permutations(some))
    return min(map(model.cost, filter(model.allows, tours)))


@given(st.sampled_from(KINDS), st.integers(1, 7), st.integers(0, 999), st.sampled_from([1e-9, 1, 1e12]))
def test_small_instances_get_the_optimum_in_any_unit(kind, nodes, seed, unit):
    model = random_model(kind, nodes, seed, unit)
    tour, optimal = model.solve(model.iterations(None))
    assert optimal and model.allows(tour) and len(set(tour)) == len(tour)
    assert model.cost(tour) == pytest.approx(cheapest(model), rel=1e-6, abs=0)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_the_optimum_does_not_depend_on_the_tour_to_beat(kind, seed):
    model = random_model(kind, 14, seed)
    poor = [0] if kind == "orienteering" else list(range(14))
    tour, optimal = optimal_tour(model, lambda: poor, 2000)
    assert optimal and model.cost(tour) == pytest.approx(model.cost(model.solve(2000).nodes))
    searched = search_tour(model, 100)
    assert model.allows(searched) and -1e-9 < model.cost(searched) - model.cost(tour) < 0.05 * model.cost(
        tour
    )


def test_a_search_that_is_cut_short_claims_no_proof():
    model = replace(random_model("orienteering", 21, 1), length_limit=2)
    tour, optimal = optimal_tour(model, lambda: [0], 1)
    assert model.allows(tour) and not optimal


@pytest.mark.parametrize(("limit", "visited"), [(12, 3), (12 - 1e-9, 2), (5.9, 1)])
def test_the_length_limit_is_exact(limit, visited):
    triangle = np.array([[0.0, 3, 4], [3, 0, 5], [4, 5, 0]])
    model = SingleTour(triangle, np.array([0.0, 1, 1]), length_weight=0, length_limit=limit)
    assert len(model.solve(2000).nodes) == visited
