"""Seeded properties of every problem, on random legal play."""

import numpy as np
import pytest
import torch

from routelab.config.decoding import Decoding
from routelab.config.registry import NO_PLUGINS
from routelab.config.run import ModelSettings, ProblemSettings
from routelab.errors import InputError
from routelab.evaluation.solving import solve
from routelab.instances.datasets import instance_hashes
from routelab.instances.generators import generate
from routelab.instances.validation import valid_instances
from routelab.plugins import Batch, Context, Cvrp, Field, Op
from routelab.policy.decoder import Decoder
from routelab.policy.policy import Policy
from routelab.problems.contract import check_problem
from routelab.problems.regret import Regret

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


@pytest.mark.parametrize("name", ["tsp", "cvrp", "op", "spctsp", "sdvrp", "mtvrp"])
def test_the_rules_read_nothing_on_the_host(name):
    """Tensors on the meta device have no values to read."""
    problem, instances = (
        NO_PLUGINS.problem(name),
        generate(ProblemSettings(name=name, size=5), 0, "test", 0, 2),
    )
    batch, rules = problem.prepare(Batch.of(instances, "meta")), Regret(problem)
    action = torch.ones(2, 3, dtype=torch.int64, device="meta")
    state = rules.step(batch, rules.start(batch, 3), action)
    assert rules.allowed(batch, state).shape == (2, 3, instances.nodes + 1)
    assert rules.context(batch, state).current.is_meta and problem.node_features(batch).is_meta
    assert problem.objective(batch, rules.path(action[..., None].expand(-1, -1, 4), batch.nodes)).shape == (
        2,
        3,
    )


class TooLong(Op):
    def prepare(self, batch):
        return super().prepare(batch.with_fields(limit=1.5 * batch.limit))


class NotScaled(Op):
    fields = (Field("limit", "instance", "number"),)


class InPlace(Cvrp):
    def step(self, batch, state, action):
        state.unvisited.scatter_(2, action[..., None], False)
        return super().step(batch, state, action)


class Endless(Cvrp):
    def max_moves(self, nodes):
        return nodes


class Unsolvable(Cvrp):
    def draw(self, coordinates, random, settings):
        return super().draw(coordinates, random, settings) | {"capacity": 5}


class Forgetful(Cvrp):
    fields = (Field("deadline"),)


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (TooLong, r"the rules allow the tour \[0, .*, but check says that it is longer than its limit"),
        (NotScaled, "but check says that it is longer than its limit"),
        (InPlace, "change a state in place"),
        (Endless, "unfinished after max_moves"),
        (Unsolvable, r"not valid: instance 0, node \d: demand \d is above the capacity 5"),
        (Forgetful, "it has no deadline, which the Forgetful needs"),
    ],
)
def test_the_contract_names_a_problems_mistake(problem, message):
    with pytest.raises(InputError, match=message):
        check_problem(problem())


def test_a_problem_with_a_depot_and_no_scalars_decodes_alike_on_both_engines():
    class Blind(Cvrp):
        scalars = 0

        def context(self, batch, state):
            return Context(state.current, state.first)

    check_problem(Blind(), sizes=[4])
    policy = Policy("cvrp", ModelSettings(width=16, layers=1, glimpse="residual", logit_bias="learned"))
    policy.problem = policy.rules = Blind()
    policy.decoder = Decoder(policy.problem, policy.settings, 0)
    instances = generate(ProblemSettings(size=9), 0, "test", 0, 4)
    assert np.array_equal(
        *(solve(policy, instances, Decoding(), engine=name).tours for name in ("plain", "cpu"))
    )
