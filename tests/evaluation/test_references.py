import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from routelab.config.scoring import ScoringSettings
from routelab.errors import InputError
from routelab.evaluation.references import reference_costs
from routelab.instances.datasets import load_dataset
from routelab.solvers.models import VehicleRouting

BOX = Path(__file__).parents[1] / "instances" / "box.vrp"  # its optimum is 180
SQUARE = (
    "TYPE: TSP\nDIMENSION: 4\nEDGE_WEIGHT_TYPE: EUC_2D\nNODE_COORD_SECTION\n1 0 0\n2 30 0\n3 30 40\n4 0 40\n"
)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ROUTELAB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def box(tmp_path):
    return Path(shutil.copy(BOX, tmp_path))


@pytest.fixture
def solved(monkeypatch):
    """The instances that PyVRP was really given."""
    calls, solve = [], VehicleRouting.solve
    monkeypatch.setattr(VehicleRouting, "solve", lambda *job: calls.append(job) or solve(*job))
    return calls


def references(data, workers=1, **settings):
    scoring = ScoringSettings(data=str(data), **settings)
    return reference_costs(load_dataset(scoring.data, scoring.limit), scoring, workers)


@pytest.mark.parametrize(
    "text",
    [
        "Route #1: 1 2\nRoute #2: 3\nCost 200\n",
        "\ufeffroute #1:\t1\t2\r\n\r\nROUTE #2: 3 \r\ncost:\t200.0",
        "Route #1: 1 2\nRoute #2: 3\n",
    ],
)
def test_a_sound_solution_is_the_reference(box, text):
    box.with_suffix(".sol").write_bytes(text.encode())
    found = references(box)
    assert (found.costs.tolist(), found.sources, found.notices) == ([200], ["box.sol"], [])


@pytest.mark.parametrize("routes", ["Route #1: 1 2\nRoute #2: 3", "Route #1: 0 1\nRoute #2: 3"])
def test_a_solution_follows_a_depot_that_is_not_node_1(box, routes):
    text = box.read_text().replace("DEPOT_SECTION\n1", "DEPOT_SECTION\n3")
    text = text.replace("1 10 10\n2 40 10\n3 40 50", "3 10 10\n1 40 10\n2 40 50")
    box.write_text(text.replace("1 0\n2 4\n3 6", "3 0\n1 4\n2 6"))
    box.with_suffix(".sol").write_text(f"{routes}\nCost 200")
    assert references(box).sources == ["box.sol"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Route #1: 1 2\nRoute #2: 3\nCost 199", "states 199 and costs 200"),
        ("Route #1: 1 2\nRoute #2: 3\nCost nan", "states nan"),
        ("Route #1: 1 2 3\nCost 140", "past its capacity"),
        ("Route #1: 1 2\nRou", "omits node 3"),
        ("Route #1: 1 2\nRoute #2: 3 -1", "does not exist"),
        ("Route #1: one", "expected 'Route #1"),
        ("Cost 100", "omits node 1"),
        ("", "empty"),
    ],
)
def test_a_wrong_solution_is_reported_and_not_used(box, text, cause):
    box.with_suffix(".sol").write_text(text)
    [notice] = reference_costs(load_dataset(str(box)), ScoringSettings(data=str(box))).notices
    assert "box.sol" in notice and cause in notice
    assert references(box).costs.tolist() == [180]


def test_an_optimal_tour_answers_to_the_list_of_optima(tmp_path):
    (tmp_path / "square.tsp").write_text(SQUARE)
    (tmp_path / "square.opt.tour").write_text("TYPE : TOUR\nTOUR_SECTION\n1 3\n2 4\n-1\nEOF\n")
    (tmp_path / "optimal_values.txt").write_text("other : 7 (CEIL_2D)\nsquare : 140\n")
    found = references(tmp_path)
    assert (found.costs.tolist(), found.sources) == ([140], ["optimal_values.txt"])
    assert "costs 180, but the optimum is 140" in found.notices[0]


def test_solver_results_beside_a_pickle_are_checked_one_by_one(tmp_path):
    record = ([0, 0], [[0.3, 0], [0.3, 0.4]], [1, 1], 2)
    (tmp_path / "set.pkl").write_bytes(pickle.dumps([record] * 2))
    (tmp_path / "hgs_set.pkl").write_bytes(pickle.dumps([(1.6, [1, 0, 2]), (1.1, [1, 2])]))
    found = references(tmp_path)
    assert found.costs == pytest.approx([1.6, 1.2])
    assert found.sources[0] == "hgs_set.pkl" and "states 1.1 and costs 1.2" in found.notices[0]


def test_a_negative_optimum_is_reported_and_not_used(box):
    box.with_name("optimal_values.txt").write_text("box : -180\n")
    found = references(box)
    assert (found.costs.tolist(), "no length is negative" in found.notices[0]) == ([180], True)


def test_none_solves_nothing(cache):
    assert np.isnan(references("standard:cvrp20", reference="none").costs).all()
    assert not cache.exists()


def test_the_cache_is_kept_per_instance_and_effort_and_heals(cache, solved):
    first = references("uniform:cvrp8", limit=2).costs
    assert np.array_equal(references("uniform:cvrp8", limit=3).costs[:2], first)
    assert len(solved) == 3
    for entry, damage in zip(cache.rglob("*.json"), ["[0, 1, 0]", "[0, 1", "{}"], strict=True):
        entry.write_text(damage)
    assert np.array_equal(references("uniform:cvrp8", limit=3).costs[:2], first)
    assert "7 iterations" in references("uniform:cvrp8", limit=1, reference_iterations=7).sources[0]
    assert len(solved) == 7


def test_callers_that_want_the_same_references_solve_each_once(solved):
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda _: references("uniform:cvrp8", limit=6).costs.tolist(), range(3)))
    assert found[0] == found[1] == found[2]
    assert len(solved) == 6


def test_workers_do_not_change_a_reference(cache):
    settings = {"limit": 4, "reference_iterations": 2}
    alone = references("uniform:cvrp40", **settings).costs
    shutil.rmtree(cache)
    assert np.array_equal(references("uniform:cvrp40", workers=2, **settings).costs, alone)


def test_a_cache_that_cannot_be_written_is_explained(cache):
    cache.write_text("a file")
    with pytest.raises(InputError, match="set ROUTELAB_CACHE"):
        references("uniform:cvrp5", limit=1)


@pytest.mark.parametrize(("count", "margin"), [(3, 1.0), pytest.param(100, 0.1, marks=pytest.mark.slow)])
def test_our_reference_is_close_to_hgs(public_data, tmp_path, count, margin):
    published = public_data / "kool_pkl" / "mvmoe" / "cvrp50_uniform.pkl"
    hgs, ours = (
        references(published, limit=count),
        references(shutil.copy(published, tmp_path), 2, limit=count),
    )
    assert set(hgs.sources) == {"hgs_cvrp50_uniform.pkl"} and ours.sources[0].startswith("PyVRP")
    assert abs(100 * np.mean(ours.costs / hgs.costs - 1)) < margin
