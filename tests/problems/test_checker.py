import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from routelab.config.run import ProblemSettings
from routelab.instances.generators import generate
from routelab.problems.checker import InfeasibleTour, Tours, checked_costs
from routelab.problems.cvrp.definition import CvrpDefinition
from routelab.problems.tsp.definition import TspDefinition

RECTANGLE = np.array([[[0.0, 0], [3, 0], [3, 4], [0, 4]]])
CVRP = CvrpDefinition().instances(RECTANGLE, {"demand": [[0, 4, 6, 1]], "capacity": 10})
TSP = TspDefinition().instances(RECTANGLE, {})


@pytest.mark.parametrize(
    ("instances", "tour", "cost"),
    [(CVRP, [0, 1, 2, 0, 3, 0], 20), (CVRP, [0, 1, 0, 2, 3, 0, -1, -1], 18), (TSP, [2, 3, 0, 1, -1], 14)],
)
def test_costs_worked_out_on_paper(instances, tour, cost):
    assert checked_costs(instances, np.array([tour])).tolist() == [cost]


@pytest.mark.parametrize(
    ("instances", "tour", "cause"),
    [
        (CVRP, [0, 1, 2, 3, 0], "past its capacity"),
        (CVRP, [0, 1, 0, 1, 3, 0], "repeats node 1 and omits node 2"),
        (CVRP, [1, 2, 0, 3, 0], "start and end at the depot"),
        (CVRP, [0, 1, 2, 0, 3, -1], "start and end at the depot"),
        (CVRP, [0, 1, 2, 0, -1, 3, 0], "after its end"),
        (CVRP, [0, 1, 2, 0, 3, 4, 0], "does not exist"),
        (TSP, [0, 1, 2, -2], "does not exist"),
        (TSP, [0, 1, 2, 3, 0], "repeats node 0"),
        (TSP, [-1], "omits node 0"),
    ],
)
def test_infeasible_tours_raise(instances, tour, cause):
    with pytest.raises(InfeasibleTour, match=cause):
        checked_costs(instances, np.array([tour]))


@pytest.mark.parametrize(("rule", "leg"), [("exact", 2.5), ("EUC_2D", 3), ("CEIL_2D", 3), ("ATT", 1)])
def test_distance_rules_round_a_half_up(rule, leg):
    pair = TspDefinition().instances(np.array([[[0, 0], [1.5, 2]]]), {}, rule)
    assert checked_costs(pair, np.array([[0, 1]]))[0] == 2 * leg


@given(st.permutations([*range(1, 9), 0, 0]), st.integers(0, 99), st.integers(0, 20))
def test_agrees_with_a_plain_loop_whatever_the_padding(stops, seed, padding):
    instance, tour = generate(ProblemSettings(size=8), seed, "test", 0, 1), [0, *stops, 0]
    load = peak = 0
    for node in tour:
        load = load + instance.demand[0, node] if node else 0
        peak = max(peak, load)
    padded = np.array([tour + [-1] * padding])
    if peak > instance.capacity[0]:
        with pytest.raises(InfeasibleTour, match="capacity"):
            checked_costs(instance, padded)
    else:
        length = np.linalg.norm(np.diff(instance.coordinates[0, tour], axis=0), axis=1).sum()
        assert checked_costs(instance, padded) == checked_costs(instance, np.array([tour]))
        assert checked_costs(instance, padded)[0] == pytest.approx(length)


def test_a_tour_without_a_depot_is_one_route_though_it_passes_node_0():
    assert Tours(TSP, np.array([[2, 0, 1, 3]])).along_routes(np.ones((1, 4))).tolist() == [[1, 2, 3, 4]]
