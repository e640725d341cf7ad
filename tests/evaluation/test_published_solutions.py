"""CVRPLIB and TSPLIB as they are published."""

from pathlib import Path

import pytest
import torch

from routelab.evaluation.supplied import supplied_references
from routelab.instances.cost_tables import read_costs
from routelab.instances.datasets import load_dataset
from routelab.instances.solutions import read_solution
from routelab.problems.base import Batch
from routelab.problems.cvrp.rules import Cvrp
from routelab.problems.tsp.rules import Tsp

WRONG = {
    "B-n50-k8": "repeats node 2 and omits node 3",
    "B-n57-k7": "states 1153 and costs 1155",
    "E-n30-k3": "states 534 and costs 537",
}
REFUSED = {
    "cvrplib": dict.fromkeys(["CMT6", "Golden_1", "Li_21"], "length of a route")
    | dict.fromkeys(["E-n13-k4", "E-n31-k7"], "no coordinates")
    | {"ORTEC-n242-k12": "distance matrix"},
    "tsplib": dict.fromkeys(["brazil58", "gr17", "si175"], "no coordinates")
    | {"bays29": "distance matrix", "gr120": "distance matrix", "linhp318": "fixes edges"},
}


@pytest.fixture(scope="module")
def libraries(public_data):
    return {name: load_dataset(str(public_data / name)) for name in REFUSED}


def assert_causes(messages, causes):
    found = {Path(message.partition(": ")[0]).stem: message for message in messages}
    assert found.keys() == causes.keys()
    assert all(cause in found[name] for name, cause in causes.items())


@pytest.mark.parametrize(("library", "files"), [("cvrplib", 59), ("tsplib", 37)])
def test_every_file_is_read_or_refused_for_a_true_reason(libraries, library, files):
    assert_causes(libraries[library].refused, REFUSED[library])
    assert len(libraries[library]) + len(REFUSED[library]) == files


def test_cvrplib_recomputes_and_its_three_wrong_solutions_are_caught(libraries):
    notices, dataset = [], libraries["cvrplib"]
    found = dict(zip(dataset.names, supplied_references(dataset, notices), strict=True))
    assert_causes(notices, WRONG)
    assert {name for name, reference in found.items() if reference is None} == WRONG.keys()
    assert found["X-n1001-k43"] == (72355, "X-n1001-k43.sol")
    assert found["Golden_9"][0] == pytest.approx(579.70, abs=0.005)


def test_optimal_tours_recompute_under_every_distance_rule(libraries, public_data):
    notices, dataset = [], libraries["tsplib"]
    optima = read_costs(public_data / "tsplib" / "optimal_values.txt").costs
    found = dict(zip(dataset.names, supplied_references(dataset, notices), strict=True))
    assert notices == []
    assert all(cost == optima[name] for name, (cost, _) in found.items())
    for name, cost in {"tsp225": 3916, "att48": 10628, "ulysses16": 6859}.items():
        assert found[name] == (cost, f"{name}.opt.tour")


@pytest.mark.parametrize(
    ("library", "suffix", "count"), [("cvrplib", ".sol", 52), ("tsplib", ".opt.tour", 16)]
)
def test_every_feasible_solution_replays_through_the_mask(libraries, library, suffix, count):
    dataset, replayed = libraries[library], []
    problem = Cvrp() if dataset.problem == "cvrp" else Tsp()
    for part in dataset.parts:
        if not part.path.with_suffix(suffix).exists():
            continue
        batch = Batch.of(part.instances)
        state = problem.start(batch, 1)
        for node in read_solution(part.path.with_suffix(suffix), dataset.problem).tour[problem.depots :]:
            if not problem.allowed(batch, state)[0, 0, node]:
                break
            state = problem.step(batch, state, torch.tensor([[node]]))
        if problem.finished(state).item():
            replayed += part.names
    assert len(replayed) == count
    assert "B-n50-k8" not in replayed
