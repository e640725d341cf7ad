import itertools

import numpy as np
import pytest

from routelab.config.decoding import Decoding
from routelab.config.run import ModelSettings, ProblemSettings
from routelab.errors import InputError
from routelab.evaluation.solving import solve
from routelab.instances.generators import generate
from routelab.policy.policy import Policy
from routelab.problems.checker import checked_costs

MODES = ["greedy", "multistart", "sample:7", "beam:5"]


def make(problem, size=12, count=9, **model):
    settings = ModelSettings(width=16, head_width=2, layers=1, feed_forward=16, **model)
    return Policy(problem, settings), generate(ProblemSettings(name=problem, size=size), 0, "test", 0, count)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("problem", "model"), [("cvrp", {"regret": True}), ("tsp", {"first_move": "chosen", "norm": "batch"})]
)
def test_neither_engine_nor_batch_size_changes_a_cost_and_symmetries_only_help(problem, model, mode):
    policy, instances = make(problem, **model)
    decoding = Decoding(decode=mode, augment=8)
    costs = solve(policy, instances, decoding).costs
    assert np.array_equal(costs, solve(policy, instances, decoding, batch_size=2).costs)
    assert costs == pytest.approx(solve(policy, instances, decoding, engine="plain").costs)
    once = solve(policy, instances, Decoding(decode=mode)).costs
    assert (costs <= once + 1e-9).all() and costs.mean() < once.mean()


@pytest.mark.parametrize("first_move", ["forced", "chosen"])
@pytest.mark.parametrize("problem", ["cvrp", "tsp"])
def test_one_beam_and_cold_sampling_are_greedy(problem, first_move):
    policy, instances = make(problem, first_move=first_move, logit_clip=1000.0)
    greedy = solve(policy, instances, Decoding(decode="greedy")).tours
    assert np.array_equal(greedy, solve(policy, instances, Decoding(decode="beam:1")).tours)
    cold = solve(policy, instances, Decoding(decode="sample:1", temperature=1e-3)).tours
    assert (cold == greedy).all(axis=1).sum() >= 8  # of 9: an untrained policy has near ties
    assert first_move == "chosen" or (greedy[:, int(problem == "cvrp")] == int(problem == "cvrp")).all()


@pytest.mark.parametrize("mode", ["beam:130", "sample:2100"])
def test_enough_beams_or_hot_samples_find_the_optimum(mode):
    policy, instances = make("tsp", size=5, count=3)
    every = [checked_costs(instances, np.tile(order, (3, 1))) for order in itertools.permutations(range(5))]
    found = solve(policy, instances, Decoding(decode=mode, temperature=100.0))
    assert found.costs == pytest.approx(np.min(every, axis=0))


@pytest.mark.parametrize("mode", MODES)
def test_one_customer(mode):
    assert solve(*make("cvrp", size=1, count=1), Decoding(decode=mode)).tours.tolist() == [[0, 1, 0]]


def test_another_problem_is_refused():
    with pytest.raises(InputError, match="solves the tsp, not the cvrp"):
        solve(make("tsp")[0], make("cvrp")[1], Decoding())
