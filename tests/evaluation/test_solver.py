"""Each problem's own references, built in and from plug-ins."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from routelab.config.parts import VARIANTS
from routelab.config.plugin_files import read_plugin
from routelab.config.registry import Registry
from routelab.config.scoring import ScoringSettings
from routelab.errors import InputError
from routelab.evaluation.references import reference_costs
from routelab.evaluation.solver import BUILT_IN, Solver
from routelab.evaluation.solver_cache import cached_reference, solved_references
from routelab.instances.datasets import load_dataset
from routelab.study.plan import plan_study

BOX = Path(__file__).parents[1] / "instances" / "box.vrp"
PLUGIN = """
from dataclasses import replace

from routelab import plugins


@plugins.problem("same_rules")
class SameRules(plugins.Cvrp):
    pass


@plugins.problem("unsolved")
class Tolled(plugins.Cvrp):
    def costs(self, distances, paths):
        return 2 * super().costs(distances, paths)

    def check(self, instances, tours):
        return 2 * super().check(instances, tours)


@plugins.problem("modelled")
class Modelled(Tolled):
    def reference_model(self, instance):
        return super().reference_model(instance)


class Fixed(plugins.ReferenceModel):
    solver = "fixed 1.0"

    def __init__(self, tour):
        self.tour = tour

    def solve(self, iterations):
        return plugins.ReferenceTour(self.tour)


@plugins.problem("own_solver")
class OwnSolver(Tolled):
    def __init__(self, *, last: int = 3):
        self.last = last

    def reference_model(self, instance):
        return Fixed([0, 1, 0, 2, 0, self.last, 0])
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROUTELAB_CACHE", "cache")
    Path("mine.py").write_text(PLUGIN)
    shutil.copy(BOX, "box.vrp")
    Path("box.sol").write_text("Route #1: 1 2\nRoute #2: 3\nCost 200")  # the optimum is 180


def references(data, problem=None, limit=2, solver=BUILT_IN, **settings):
    dataset = load_dataset(data, limit, problem)
    return reference_costs(dataset, ScoringSettings(data=data, **settings), solver=solver)


def plugged(name, **options):
    return Solver.for_problem(name, {name: options}, Registry((read_plugin(Path("mine.py")),)))


def test_every_variant_passes_its_checker_and_each_constraint_tells():
    """The sets share their points, so a constraint that a model or the cache dropped would show."""
    mean = {name: references(f"standard:{name}8", limit=3).costs.mean() for name in VARIANTS}
    assert mean["ovrp"] < mean["cvrp"] <= mean["vrpl"] and mean["ovrp"] < mean["ovrptw"] < mean["vrptw"]
    assert mean["cvrp"] != mean["vrpb"] < mean["vrpbtw"] and mean["vrptw"] < mean["vrpbtw"] <= mean["vrpbltw"]
    mixed = references("standard:mtvrp8", limit=3).costs.mean()
    assert min(mean.values()) < mixed < max(mean.values())


@pytest.mark.parametrize(("problem", "sign"), [("tsp", 1), ("op", -1), ("pctsp", 1)])
def test_single_tours_are_proven_optimal_and_serve_every_effort(problem, sign):
    found = references(f"standard:{problem}12")
    assert (sign * found.costs > 0).all() and all(source.endswith(", optimal") for source in found.sources)
    first = load_dataset(f"standard:{problem}12", 1).parts[0].instances
    assert cached_reference(first, 10**6) == (found.costs[0], found.sources[0])


@pytest.mark.parametrize("problem", ["mtvrp", "op", "pctsp"])
def test_the_cache_tells_every_field_apart(problem):
    instance = load_dataset(f"standard:{problem}5", 1).parts[0].instances
    assert [cached_reference(instance, None)] == [None] != list(solved_references([instance], None))
    for name, values in instance.fields.items():
        other = ~values if values.dtype == bool else np.where(np.isfinite(values), values + 1, 99)
        assert cached_reference(replace(instance, **{name: other}), None) is None, name


@pytest.mark.parametrize(
    ("data", "problem"), [("standard:spctsp5", "spctsp"), ("standard:sdvrp5", "sdvrp"), ("box.vrp", "sdvrp")]
)
def test_without_a_solver_costs_are_compared_and_that_is_said(data, problem):
    found = references(data, problem)
    assert np.isnan(found.costs).all() and f"the {problem} has no solver" in found.notices[0]


def test_a_plug_in_keeps_its_parents_references_only_with_its_parents_checker():
    assert references("box.vrp", solver=plugged("same_rules")).sources == ["box.sol"]
    found = references("box.vrp", solver=plugged("unsolved"))
    assert np.isnan(found.costs).all() and "the unsolved has no solver" in found.notices[0]
    with pytest.raises(InputError, match="give a table of costs"):
        references("box.vrp", solver=plugged("unsolved"), reference="box.sol")


def test_a_plug_in_gives_a_model_or_a_solver_and_its_own_checker_gives_the_cost():
    assert references("box.vrp", solver=plugged("modelled")).costs.tolist() == [360]
    found = references("box.vrp", solver=plugged("own_solver"))
    assert (found.costs.tolist(), found.sources) == ([480], ["fixed 1.0, 1 iterations"])
    with pytest.raises(InputError, match=r"mine.py, line \d+: the solver's tour repeats node 2"):
        references("box.vrp", solver=plugged("own_solver", last=2))


def test_a_study_has_one_problems_references_and_its_keys_say_whose():
    def tests(**study):
        run = {"problem": {"size": 5}, "budget": {"instances": 8}, "model": {"width": 16, "layers": 1}}
        run["engine"] = "plain"
        test = [{"data": "standard:cvrp5", "limit": 1}]
        return plan_study({"name": "s", "plugins": ["mine.py"], "run": run, "test": test}, **study).tests

    keys = [next(iter(tests(overrides=[f"run.problem.name={name}"]))) for name in ("cvrp", "modelled")]
    assert keys[0] != keys[1]
    with pytest.raises(InputError, match="solve different problems"):
        tests(overrides=["factors={problem.name: [cvrp, modelled]}"])


@pytest.mark.parametrize(
    ("file", "problem", "margin"),
    [("vrptw/solomon/C101.vrp", "vrptw", 0), ("cvrplib/CMT/CMT6.vrp", "vrpl", 2)],
)
def test_published_instances_get_close_to_their_best_known_costs(public_data, file, problem, margin):
    best = references(str(public_data / file), problem)
    ours = references(shutil.copy(public_data / file, "."), problem, reference_iterations=500)
    assert best.sources[0].endswith(".sol") and ours.sources[0].startswith("PyVRP")
    assert -1e-6 < 100 * (ours.costs[0] / best.costs[0] - 1) < margin + 1e-6
