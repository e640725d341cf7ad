"""Each kind of problem with the baselines, losses, presets, decodings and engines."""

import numpy as np
import pytest
import torch
from pydantic import ValidationError

import routelab
from routelab.config.decoding import Decoding
from routelab.config.presets import resolve_run
from routelab.config.registry import NO_PLUGINS
from routelab.config.run import ModelSettings, ProblemSettings
from routelab.errors import InputError
from routelab.evaluation.policy_files import save_policy, starting_policy
from routelab.evaluation.solving import solve
from routelab.instances.datasets import load_dataset
from routelab.instances.generators import generate
from routelab.policy.policy import Policy
from routelab.problems.checker import excess_routes
from routelab.training.trainer import Trainer

NAMES = ["op", "pctsp", "spctsp", "sdvrp", "mtvrp"]
SMALL = {"width": 16, "heads": 2, "head_width": 8, "layers": 1, "feed_forward": 16}
SETTINGS = {
    **{preset: {"preset": preset} for preset in ("pomo", "am", "regret", "reld", "fast", "compact")},
    "critic and leader": {"train": {"baseline": "critic", "loss": "leader"}},
    "exponential": {"train": {"baseline": "exponential"}, "model": {"logit_bias": "log_distance"}},
}
LINE = [[0, 0], [3, 0], [6, 0], [9, 0]]


def small_policy(name, **model):
    return Policy(name, ModelSettings(**SMALL, **model))


@pytest.mark.parametrize("variation", SETTINGS)
@pytest.mark.parametrize("name", NAMES)
def test_the_fast_engine_takes_the_plain_ones_steps(name, variation):
    given, gradients = SETTINGS[variation], []
    if (name, variation) == ("spctsp", "regret"):
        with pytest.raises(ValidationError, match="undoing a visit would show the real_prize"):
            resolve_run(given | {"problem": {"name": name}})
        return
    train = {"batch_size": 3, "trajectories": 4, "rollout_epochs": 2, "rollout_instances": 2, "lr": 1e-9}
    given = given | {"model": SMALL | given.get("model", {}), "train": train | given.get("train", {})}
    for engine in ("plain", "cpu"):
        own = {"problem": {"name": name, "size": 9}, "budget": {"instances": 6}, "engine": engine}
        trainer = Trainer(resolve_run(given | own), 0, torch.device("cpu"))
        trainer.step(), trainer.step()
        gradients.append(trainer.gradient)
        assert trainer.engine.name == engine
    assert (gradients[0] - gradients[1]).norm() < 1e-3 * gradients[0].norm()


@pytest.mark.parametrize("first_move", ["forced", "chosen"])
@pytest.mark.parametrize("name", ["op", "pctsp", "sdvrp", "mtvrp"])
def test_decodings_give_checked_tours_and_more_of_them_only_help(name, first_move):
    policy = small_policy(name, first_move=first_move, regret=True)
    instances = generate(ProblemSettings(name=name, size=8), 0, "test", 0, 12)

    def costs(decode, augment=1):
        return solve(policy, instances, Decoding(decode=decode, augment=augment)).costs

    assert np.array_equal(costs("beam:1"), costs("greedy"))
    assert (costs("multistart", 8) <= costs("multistart") + 1e-9).all()
    assert (costs("sample:6") <= costs("sample:2") + 1e-9).all()
    assert costs("beam:12").mean() <= costs("greedy").mean()


@pytest.mark.parametrize(
    "decoding", [{}, {"decode": "sample:2"}, {"decode": "beam:2"}, {"decode": "greedy", "augment": 8}]
)
def test_no_decoding_sees_hidden_prizes(decoding):
    instances = generate(ProblemSettings(name="spctsp"), 0, "test", 0, 1)
    with pytest.raises(InputError, match="would use the real_prize that the spctsp hides"):
        solve(small_policy("spctsp"), instances, Decoding(**decoding))
    with pytest.raises(InputError, match=r"test\.0\.decode: .* hides"):
        test = {"data": "standard:spctsp20", "decode": "multistart"} | decoding
        routelab.load_study({"run": {"problem": {"name": "spctsp"}}, "test": [test]})


def test_a_problem_that_hides_prizes_is_decoded_greedily_by_default():
    plan = routelab.load_study(
        {"run": {"problem": {"name": "spctsp"}}, "test": [{"data": "standard:spctsp20"}]}
    )
    assert [test.decode for test in plan.tests.values()] == ["greedy"]


def test_forced_starts_skip_customers_out_of_reach():
    policy, prize = small_policy("op"), [0, 1, 2, 9]
    assert routelab.solve(policy, [LINE[0], *LINE[:0:-1]], prize=prize, limit=7) == ([0, 3, 0], -9)
    assert routelab.solve(policy, LINE, prize=prize, limit=5) == ([0], 0)
    assert routelab.solve(policy, LINE, prize=prize, limit=5, decode="beam:2") == ([0], 0)


@pytest.mark.parametrize("name", ["op", "pctsp", "mtvrp"])
def test_times_and_limits_are_rescaled_with_the_points(name):
    policy, found = small_policy(name), []
    instances = generate(ProblemSettings(name=name, size=12), 0, "test", 0, 6)
    for unit in (1, 1024):
        fields = {f.name: instances.fields[f.name] * unit for f in instances.schema if f.unit == "length"}
        scaled = policy.problem.instances(
            unit * instances.coordinates, instances.fields | fields, in_unit_square=False
        )
        found.append(solve(policy, scaled, Decoding()).tours)
    assert np.array_equal(*found)


def test_a_customer_that_is_reached_exactly_at_closing_time_is_served():
    windows = {"opening": [0, 3, 6, 9], "closing": [18, 3, 6, 9]}
    assert routelab.solve(small_policy("vrptw"), LINE, [0, 1, 1, 1], 9, **windows).cost <= 36


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        (
            "vrptw",
            {"opening": [0, 5, 0, 0], "closing": [99, 4, 99, 99]},
            "node 1: its window closes at 4, before",
        ),
        ("vrptw", {"closing": [99, 99, 5, 99]}, "node 2: no route can reach it: a vehicle arrives at 6"),
        ("vrptw", {"closing": [17, 99, 99, 99]}, "node 3: no route can reach it: a vehicle is back at 18"),
        ("vrpl", {"limit": 17}, "node 3: no route can reach it: its own route is 18 long"),
        ("ovrpl", {"limit": 8}, "node 3: no route can reach it: its own route is 9 long"),
        ("vrpb", {"pickup": [0, 0, 2, 0]}, "node 2: it has demand 1 and pickup 2"),
        ("vrptw", {"service": [0, np.nan, 0, 0]}, "node 1: service nan is not a finite number"),
        ("vrpb", {"limit": 30}, "the field limit, which the vrpb lacks"),
    ],
)
def test_impossible_instances_are_refused_with_the_node_and_the_cause(name, fields, message):
    with pytest.raises(InputError, match=message):
        routelab.solve(small_policy(name), LINE, [0, 1, 1, 1], 9, **fields)


def test_a_policy_solves_the_variants_whose_constraints_it_has():
    assert load_dataset("standard:vrpb5", 1, "vrpbtw").problem == "vrpb"
    with pytest.raises(InputError, match="holds vrpl data, and the policy is for vrpbtw"):
        load_dataset("standard:vrpl5", 1, "vrpbtw")
    # A variant's own fields and the neutral values of mtvrp's are one and the same to the policy.
    policy, own = small_policy("mtvrp"), generate(ProblemSettings(name="vrpb", size=9), 0, "test", 0, 8)
    padded = NO_PLUGINS.definition("mtvrp").instances(own.coordinates, own.fields)
    assert np.array_equal(*(solve(policy, each, Decoding()).tours for each in (own, padded)))


def test_one_variants_policy_can_be_fine_tuned_on_another(tmp_path):
    save_policy(stored := small_policy("mtvrp"), tmp_path / "policy.pt")
    model = SMALL | {"checkpoint": str(tmp_path / "policy.pt")}
    started = starting_policy(resolve_run({"problem": {"name": "vrptw"}, "model": model}), 1)
    assert started.decoder.q_last.weight.equal(stored.decoder.q_last.weight)


def test_a_tour_that_fits_the_fleet_is_preferred_to_a_shorter_one():
    policy, instances = small_policy("ovrp"), generate(ProblemSettings(name="ovrp", size=4), 0, "test", 0, 20)
    shortest = solve(policy, instances, Decoding(decode="beam:200")).tours
    instances.vehicles[:] = 2
    instances.vehicles[instances.demand.sum(axis=1) <= instances.capacity] = 1
    assert excess_routes(instances, shortest).any()
    assert not excess_routes(instances, solve(policy, instances, Decoding(decode="beam:200")).tours).any()
