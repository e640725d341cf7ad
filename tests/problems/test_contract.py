"""Seeded properties of every problem, on random legal play."""

import numpy as np
import pytest

from routelab.config.registry import NO_PLUGINS
from routelab.config.run import ProblemSettings
from routelab.instances.datasets import instance_hashes
from routelab.instances.generators import generate
from routelab.instances.validation import valid_instances
from routelab.problems.contract import check_problem

PROBLEMS = list(NO_PLUGINS.parts_of("problem"))


@pytest.mark.parametrize("name", PROBLEMS)
def test_legal_play_ends_and_passes_the_checker_at_the_training_cost(name):
    check_problem(NO_PLUGINS.problem(name), sizes=(2, 13), seed=PROBLEMS.index(name))


@pytest.mark.slow
@pytest.mark.parametrize("name", PROBLEMS)
def test_the_contract_holds_at_other_sizes(name):
    problem = NO_PLUGINS.problem(name)
    for seed in range(3):
        check_problem(problem, sizes=(2 - problem.depots, 3, 20, 50), seed=seed)


@pytest.mark.parametrize("name", ["op", "vrptw", "mtvrp"])
def test_fields_that_depend_on_the_points_follow_another_distribution(name):
    settings = ProblemSettings(name=name, size=30, distribution="clustered")
    instances = generate(settings, 0, "test", 0, 64)
    valid_instances(settings.definition, instances.coordinates, instances.fields)
    if name == "op":
        radii = np.linalg.norm(instances.coordinates - instances.coordinates[:, :1], axis=2)
        assert np.array_equal(radii.argmax(axis=1), instances.prize.argmax(axis=1))


@pytest.mark.parametrize("name", ["op", "spctsp", "mtvrp"])
def test_a_hash_covers_every_field(name):
    instances = generate(ProblemSettings(name=name, size=5), 0, "test", 0, 1)
    hashes = set(instance_hashes(instances))
    for values in instances.fields.values():
        last = values.flat[-1]
        values.flat[-1] = 0 if last else 1
        hashes |= set(instance_hashes(instances))
        values.flat[-1] = last
    assert len(hashes) == 1 + len(instances.fields)
