"""A problem of a user's own: its sets and files, typical mistakes, and plug-ins of commit 03164af."""

from pathlib import Path

import numpy as np
import pytest

import routelab
from routelab.config.plugin_files import read_plugin
from routelab.config.registry import Registry
from routelab.config.run import ModelSettings
from routelab.errors import InputError
from routelab.evaluation.solver import Solver
from routelab.instances.datasets import load_dataset
from routelab.policy.policy import Policy
from tests.plugins.workshop import settings_with, written

PAIRED = """
@plugins.problem("paired")
class Paired(plugins.Cvrp):
    fields = (
        plugins.Field("service_time", unit="length", neutral=7.0),
        plugins.Field("speed", "instance", neutral=1.0),
    )

    def draw(self, coordinates, random, settings):
        drawn = super().draw(coordinates, random, settings)
        pairs = drawn["demand"].reshape(len(coordinates), -1, 2)
        return drawn | {"service_time": random.permuted(pairs, axis=1).reshape(len(pairs), -1)}

@plugins.problem("blind")
class Blind(Paired):
    def node_features(self, batch):
        return 0 * super().node_features(batch)

@plugins.problem("deadlines")
class Deadlines(plugins.Tsp):
    fields = (plugins.Field("deadline", unit="length"),)

@plugins.problem("cvrp2")
class Second(plugins.Cvrp): ...
"""


def registry_of(source):
    return Registry((read_plugin(Path(written(source))),))


def problem(parent, body):
    return f'@plugins.problem("mine")\nclass Mine(plugins.{parent}):\n    ' + body.replace("\n", "\n    ")


def drawing(fields):
    return f"def draw(self, points, random, own):\n    return super().draw(points, random, own) | {fields}"


def test_a_subclass_of_a_plugins_problem_is_tested_on_its_sets_with_references_of_its_own():
    registry = registry_of(PAIRED)
    assert load_dataset("uniform:paired6", 2, "blind", registry).problem == "paired"
    assert Solver.for_problem("blind", {}, registry).key.startswith("blind-")


def test_a_standard_set_offers_every_method_of_a_generator():
    [own], [cvrp] = (
        load_dataset(f"standard:{n}6", 3, None, registry_of(PAIRED)).parts for n in ("paired", "cvrp")
    )
    assert np.array_equal(own.instances.demand, cvrp.instances.demand)
    assert np.array_equal(*(np.sort(own.instances.fields[n][:, 1:]) for n in ("demand", "service_time")))


def test_customers_may_come_in_pairs():
    assert Policy("paired", ModelSettings.model_validate({"layers": 0}, context=registry_of(PAIRED)))


@pytest.mark.parametrize("size", [20, 250])
def test_a_name_that_ends_in_a_digit_leaves_the_built_in_sets_alone(size):
    [part] = load_dataset(f"uniform:cvrp{size}", 1, "cvrp2", registry_of(PAIRED)).parts
    assert part.instances.nodes == size + 1


def test_a_files_arrays_are_read_as_the_problem_declares_them():
    points, ones = np.random.default_rng(0).random((2, 4, 2)), np.ones((2, 3))
    np.savez("own.npz", coordinates=points, demand=ones, capacity=5, service_time=ones, speed=[[2], [3]])
    [part] = load_dataset("own.npz", None, "paired", registry_of(PAIRED)).parts
    assert part.instances.service_time[0].tolist() == [7, 1, 1, 1]
    assert part.instances.speed.tolist() == [2, 3]


def test_without_a_depot_a_files_array_needs_every_node():
    np.savez("short.npz", coordinates=np.random.default_rng(0).random((2, 4, 2)), deadline=np.ones((2, 3)))
    with pytest.raises(InputError, match=r"short\.npz: the shapes of deadline \(2, 3\)"):
        load_dataset("short.npz", None, "deadlines", registry_of(PAIRED))


FIXED_LIMIT = """def check(self, instances, tours):
    found = plugins.Tours(instances, tours)
    found.require(found.legs < 1.5, "has a leg that is too long")
    return super().check(instances, tours)"""
PAYS_TO_STAND = """def objective(self, batch, paths):
    return super().objective(batch, paths) + (paths[..., 1:] == paths[..., :-1]).sum(dim=2)"""
USES_UP = """def step(self, batch, state, action):
    batch.demand.scatter_(1, action, 0)
    return super().step(batch, state, action)"""
DEAD_END = """def allowed(self, batch, state):
    return super().allowed(batch, state) & (state.current == 0)[..., None]"""


@pytest.mark.parametrize(
    ("parent", "body", "message"),
    [
        (
            "Cvrp",
            drawing('{"capacty": 50}'),
            "field capacty, which the mine lacks; its fields are demand, cap",
        ),
        ("Cvrp", drawing('{"demand": random.random(points.shape[:2])}'), r"unit load, so it cannot be 0\.\d"),
        ("Cvrp", drawing('{"capacity": [[30], [30]]}'), r"capacity has shape \(2, 1\), not \(1,\)"),
        ("Cvrp", 'fields = (plugins.Field("fee", per="nodes"),)', "line 5: .*per='nodes'; choose node or"),
        ("Cvrp", 'fields = (plugins.Field("fee", unit="time"),)', "line 5: .*unit='time'; choose number or"),
        ("Cvrp", 'fields = (plugins.Field("count", neutral=0),)', "a field cannot be named count"),
        ("Cvrp", 'data = "vrptw"', "'vrptw' does not bring that problem's fields"),
        ("Pctsp", 'data = "spctsp"', "'spctsp' does not bring that problem's fields"),
        ("Cvrp", DEAD_END, r"has none after the moves \[\d\]"),
        ("Cvrp", USES_UP, "change the batch in place"),
        ("Tsp", PAYS_TO_STAND, r"in training and .* the path \[.*\], where a repeated node stands still"),
    ],
)
def test_a_mistake_in_a_problem_is_named(parent, body, message):
    with pytest.raises(InputError, match=message):
        settings_with(written(problem(parent, body)), "problem.name=mine")


def context(returned):
    return f"def context(self, batch, state):\n    return {returned}"


def features(returned):
    return f"def node_features(self, batch):\n    return {returned}"


OLD_CONTEXT = context("plugins.Context(state.current, state.first, state.load / batch.capacity[:, None])")
OLD_PLUGINS = [
    ("Cvrp", OLD_CONTEXT),
    ("Cvrp", context("plugins.Context(state.current, state.first, load=state.load / 30)")),
    ("Cvrp", context("super().context(batch, state).load")),
    ("Cvrp", context("super().context(batch, state)._replace(load=state.load / 30)")),
    ("Cvrp", features("super().node_features(batch._replace(demand=2 * batch.demand))")),
    (
        "Cvrp",
        features("super().node_features(plugins.Batch(batch.coordinates, batch.demand, batch.capacity))"),
    ),
    ("Tsp", features("batch.coordinates / batch.demand.shape[1]")),
    ("Tsp", context("plugins.Context(state.current, state.first + state.load, None)")),
]


@pytest.mark.parametrize(("parent", "body"), [*OLD_PLUGINS, ("Cvrp", FIXED_LIMIT), ("Tsp", 'data = "cvrp"')])
def test_a_launch_points_an_old_plugin_to_its_upgrade_step(parent, body):
    with pytest.raises(InputError, match=r'mine\.py, line \d: .*CHANGELOG\.md, "Problem plug-ins"'):
        settings_with(written(problem(parent, body)), "problem.name=mine")


@pytest.mark.parametrize("body", [body for _, body in OLD_PLUGINS[:2]])
def test_so_does_solving_with_a_stored_policy(body):
    registry = registry_of(problem("Cvrp", body))
    policy = Policy("mine", ModelSettings.model_validate({"layers": 0}, context=registry))
    with pytest.raises(InputError, match="Problem plug-ins"):
        routelab.solve(policy, [[0, 0], [1, 0], [0, 1]], [0, 1, 1], 2)


def test_two_problems_on_the_same_fields_can_be_arms_of_a_study():
    small = {"width": 8, "layers": 0}
    plan = routelab.load_study(
        {
            "plugins": [written(PAIRED)],
            "run": {"problem": {"size": 6}, "model": small, "engine": "plain"},
            "factors": {"problem.name": ["paired", "blind"]},
        }
    )
    assert [test.data for test in plan.tests.values()] == ["uniform:paired6"]
