"""CVRPLIB and TSPLIB as they are published."""

import shutil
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
    "cvrplib": dict.fromkeys(["CMT6", "Golden_1", "Li_21"], "holds vrpl data")
    | dict.fromkeys(["E-n13-k4", "E-n31-k7"], "no coordinates")
    | {"ORTEC-n242-k12": "distance matrix"},
    "tsplib": dict.fromkeys(["brazil58", "gr17", "si175"], "no coordinates")
    | {"bays29": "distance matrix", "gr120": "distance matrix", "linhp318": "fixes edges"},
}


@pytest.fixture(scope="module")
def libraries(public_data):
    return {name: load_dataset(str(public_data / name), problem=name.removesuffix("lib")) for name in REFUSED}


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
        for node in read_solution(part.path.with_suffix(suffix), problem.depots, part.instances.nodes).tour[
            problem.depots :
        ]:
            if not problem.allowed(batch, state)[0, 0, node]:
                break
            state = problem.step(batch, state, torch.tensor([[node]]))
        if problem.finished(state).item():
            replayed += part.names
    assert len(replayed) == count
    assert "B-n50-k8" not in replayed


@pytest.mark.parametrize(
    ("data", "problem", "count"),
    [
        ("vrptw/solomon", "vrptw", 8),
        ("vrptw/gh200", "mtvrp", 2),
        ("vrpb", "vrpb", 1),
        ("cvrplib/CMT", "vrpl", 1),
        ("cvrplib/Golden", "vrpl", 4),
        ("cvrplib/Li", "vrpbltw", 1),
    ],
)
def test_solutions_of_the_variants_pass_the_checker_at_their_published_costs(
    public_data, data, problem, count
):
    notices, dataset = [], load_dataset(str(public_data / data), problem=problem)
    found = supplied_references(dataset, notices)
    assert (notices, dataset.refused, len(found)) == ([], [], count)
    for part, (cost, _) in zip(dataset.parts, found, strict=True):
        assert cost == pytest.approx(float(part.path.with_suffix(".sol").read_text().split()[-1]), abs=0.01)


@pytest.mark.parametrize("name", ["C101", "R112", "RC105"])
def test_both_of_solomons_layouts_give_one_instance(public_data, tmp_path, name):
    text = load_dataset(str(public_data / "vrptw/solomon_text" / f"{name}.txt"))
    alone = shutil.copy(public_data / "vrptw/solomon" / f"{name}.vrp", tmp_path)  # no .sol settles its rule
    assert text.digest == load_dataset(alone).digest
    assert (text.problem, text.parts[0].instances.vehicles[0]) == ("vrptw", 25)


def test_mvmoes_open_set_is_known_by_its_name(public_data):
    notices, path = [], public_data / "kool_pkl/mvmoe/ovrp50_uniform.pkl"
    found = supplied_references(load_dataset(str(path), problem="mtvrp"), notices)
    assert notices == []
    assert sum(cost for cost, _ in found) / 1000 == pytest.approx(6.511, abs=1e-3)


def test_mvmoes_time_windows_hold_for_all_but_the_tours_that_its_solver_rounded_into_them(public_data):
    notices, path = [], public_data / "kool_pkl/mvmoe/vrptw50_uniform.pkl"
    found = supplied_references(load_dataset(str(path), problem="vrptw"), notices)
    assert sum(reference is None for reference in found) == 30
    assert "after its window closes" in notices[0] and "25 more" in notices[-1]
