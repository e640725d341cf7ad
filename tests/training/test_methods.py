"""Losses, optimisers and other switches: known values, and one run on every engine and after a stop."""

import math
from pathlib import Path

import pytest
import torch

from routelab.config.base import merge
from routelab.config.presets import resolve_run
from routelab.config.run import TrainSettings
from routelab.errors import InputError
from routelab.evaluation.policy_files import load_policy, save_policy, starting_policy
from routelab.problems.base import Batch
from routelab.study.keys import run_key
from routelab.study.plan import plan_study
from routelab.training.loss import Leader, Preference, Reinforce, Samples
from routelab.training.matrix_optimisers import Muon, Soap
from routelab.training.schedule import learning_rate
from routelab.training.sizes import batch_problem
from routelab.training.trainer import Trainer
from tests.training.switches import SWITCHES
from tests.training.test_training import run, same_weights, stop_after, tiny

CPU = torch.device("cpu")
COSTS = torch.tensor([[2.0, 1.0, 3.0], [1.0, 1.000001, 2.0]])
SAMPLES = Samples(COSTS, COSTS - 2, torch.tensor([[-1.0, -2.0, -4.0], [-3.0, -5.0, -1.0]]))


def test_reinforce_and_leader_by_hand():
    # Advantages times log-likelihoods are 0, 2, -4 and 3, 5, 0. The leaders' are 2 and 3.
    assert Reinforce(TrainSettings())(SAMPLES) == pytest.approx(6 / 6, rel=1e-5)
    assert Leader(TrainSettings(leader_weight=3.0))(SAMPLES) == pytest.approx((6 + 2 * 5) / 6, rel=1e-5)


def test_preference_by_hand_with_a_tie_left_out():
    def term(better, worse):
        return math.log(1 + math.exp(-0.5 * (better - worse)))

    first = (term(-2, -1) + term(-2, -4) + term(-1, -4)) / 3
    second = (term(-3, -1) + term(-5, -1)) / 2
    assert Preference(TrainSettings(preference_alpha=0.5))(SAMPLES) == pytest.approx((first + second) / 2)
    assert Preference(TrainSettings())(SAMPLES._replace(costs=torch.ones(2, 3))) == 0


def test_the_linear_schedule():
    linear = TrainSettings(lr=1.0, schedule="linear", warmup=0.2)
    assert [learning_rate(linear, p) for p in (0.1, 0.2, 0.6, 1)] == pytest.approx([0.5, 1, 0.5, 0])


def stepped(make, shapes, steps, turn=lambda gradient: gradient):
    random = torch.Generator().manual_seed(0)
    parameters = [torch.nn.Parameter(torch.zeros(shape)) for shape in shapes]
    optimiser = make([{"params": parameters}])
    for _ in range(steps):
        for parameter in parameters:
            parameter.grad = turn(torch.randn(parameter.shape, generator=random))
        optimiser.step()
    return torch.cat([parameter.detach().flatten() for parameter in parameters])


def test_muon_follows_torchs():
    shapes = [(16, 48), (48, 16), (24, 24)]
    ours = stepped(lambda groups: Muon(groups, 0.1, 0.2), shapes, 4)
    theirs = stepped(lambda g: torch.optim.Muon(g, 0.1, 0.2, adjust_lr_fn="match_rms_adamw"), shapes, 4)
    assert (ours - theirs).norm() < 0.03 * theirs.norm()  # torch's works in bfloat16


@pytest.mark.parametrize("kind", [Muon, Soap])
def test_other_parameters_get_adamw(kind):
    ours = stepped(lambda groups: kind(groups, 0.1, 0.2), [(20,), (20, 3), ()], 5)
    theirs = stepped(
        lambda g: torch.optim.AdamW(g, 0.1, kind.betas, weight_decay=0.2), [(20,), (20, 3), ()], 5
    )
    torch.testing.assert_close(ours, theirs)


def test_soaps_updates_turn_with_its_gradients_unlike_adams():
    turn = torch.linalg.qr(torch.randn(16, 16, generator=torch.Generator().manual_seed(1))).Q
    straight, turned = (
        stepped(lambda groups: Soap(groups, 0.1, 0), [(16, 40)], 25, left.matmul).view(16, 40)
        for left in (torch.eye(16), turn)
    )
    assert (turn @ straight - turned).norm() < 0.01 * turned.norm() and turned.norm() > 1


@pytest.mark.parametrize("switch", SWITCHES)
@pytest.mark.parametrize("problem", ["cvrp", "tsp"])
def test_a_switch_changes_the_run_agrees_with_plain_and_resumes_exactly(switch, problem, tmp_path):
    shared = {"preset": "regret", "problem": {"name": problem}, "budget": {"instances": 52}}
    shared |= {"train": {"batch_size": 4}, "validation": {"instances": 2}}
    settings = tiny(**merge(shared, SWITCHES[switch]))
    exact = settings.changed({"train": {"thinning": 0}})
    plain, cpu = (Trainer(exact.changed({"engine": name}), 0, CPU) for name in ("plain", "cpu"))
    assert cpu.step() == pytest.approx(plain.step(), rel=1e-3, abs=1e-4)
    assert (cpu.gradient - plain.gradient).norm() < 2e-4 * plain.gradient.norm()

    _, whole = run(settings, tmp_path / "whole")
    run(settings, tmp_path / "parts", should_stop=stop_after(7))
    run(settings, tmp_path / "parts")
    assert same_weights(tmp_path / "whole", tmp_path / "parts")
    _, control = run(tiny(**shared), tmp_path / "control")
    assert whole[-1].metrics["train/loss"] != control[-1].metrics["train/loss"]
    assert run_key(settings, 0) != run_key(tiny(**shared), 0)


@pytest.mark.parametrize("switch", [name for name in SWITCHES if name != "output_scale"])
def test_a_switch_leaves_the_other_starting_values_alone(switch):
    control, arm = (starting_policy(tiny(**changes), 0).state_dict() for changes in ({}, SWITCHES[switch]))
    shared = control.keys() & arm.keys()
    assert len(shared) > 12 and all(torch.equal(control[name], arm[name]) for name in shared)


def test_a_logit_bias_is_the_log_distance_and_survives_two_nodes_at_one_point():
    policy = starting_policy(tiny(model={"logit_bias": "log_distance"}), 0)
    batch = Batch(torch.tensor([[[0, 0], [0.3, 0.4], [0.3, 0.4]]]), {})
    bias = policy.decoder.logit_bias(None, batch)
    assert bias[0, 0, 1] == pytest.approx(math.log(2)) and bias.isfinite().all()


def test_each_batch_draws_its_size_from_the_seed():
    settings = tiny(problem={"size": {"min": 5, "max": 9}})
    first, again, other = (
        [batch_problem(settings, seed, at, 0.0).size for at in range(40)] for seed in (0, 0, 1)
    )
    assert first == again != other and set(first) == {5, 6, 7, 8, 9}


def test_instances_grow_to_their_size_and_capacity():
    settings = tiny(problem={"size": 80}, train={"start_size": 20, "growth": 0.5})
    problems = [batch_problem(settings, 0, 0, progress) for progress in (0, 0.25, 0.5, 0.9)]
    assert [(each.size, each.capacity) for each in problems] == [(20, 31), (40, 40), (80, 50), (80, 50)]


@pytest.mark.parametrize(
    ("study", "message"),
    [
        (
            {"run": {"train.loss": "preference"}, "factors": {"train.baseline": ["pomo", "rollout"]}},
            "uses no baseline",
        ),
        (
            {"run": {"model.encoder": "prenorm"}, "factors": {"model.norm": ["none", "batch"]}},
            "norm has no effect",
        ),
        ({"factors": {"train.preference_alpha": [0.1, 0.2]}}, "no effect with train.loss reinforce"),
        ({"run": {"train.loss": "preference", "train.trajectories": 1}}, "train.loss: preference compares"),
        ({"run": {"problem.size": {"min": 30, "max": 20}}}, "problem.size: min must be below max"),
        ({"run": {"problem.size": {"min": 30}}}, "problem.size.max: this key is required"),
        ({"run": {"problem.size": "big"}}, "problem.size: expected a whole number"),
    ],
)
def test_a_setting_without_a_meaning_is_refused(study, message):
    with pytest.raises(InputError, match=message):
        plan_study(study)


def test_a_range_of_sizes_is_a_level_like_any_other():
    plan = plan_study({"factors": {"problem.size": [10, {"min": 5, "max": 10}]}, "seeds": 1})
    assert [list(job.settings.problem.sizes) for job in plan.jobs] == [[10], [5, 6, 7, 8, 9, 10]]


def test_a_stored_policy_is_fine_tuned_with_parts_added(tmp_path):
    stored = Trainer(tiny(), 0, CPU)
    save_policy(stored.policy, tmp_path / "policy.pt")
    model = {"checkpoint": str(tmp_path / "policy.pt"), "features": "geometric"}
    assert Trainer(tiny(model=model), 1, CPU).validation_cost() == pytest.approx(stored.validation_cost())
    added = {"glimpse": "mlp", "logit_bias": "learned"}
    [job] = plan_study({"run": {"model": model | added, "problem.size": 8}, "seeds": 1}).jobs
    tuned = Trainer(job.settings, 1, CPU)
    assert torch.equal(tuned.policy.decoder.key.weight, stored.policy.decoder.key.weight)
    tuned.step()
    assert all(p.grad.any() for p in tuned.policy.decoder.logit_bias.parameters())


def test_a_published_policy_is_fine_tuned_with_a_bias_added(public_data):
    model = {
        "checkpoint": str(public_data / "checkpoints/pomo_amdkd/checkpoint-cvrp-50.pt"),
        "logit_bias": "learned",
    }
    [job] = plan_study({"run": {"model": model, "train.batch_size": 2}, "seeds": 1}).jobs
    trainer = Trainer(job.settings, 0, CPU)
    published = load_policy(Path(model["checkpoint"]))
    assert torch.equal(trainer.policy.decoder.key.weight, published.decoder.key.weight)
    trainer.step()
    assert trainer.engine.name == "cpu" and trainer.policy.decoder.logit_bias.pair.weight.any()


def test_reld_is_pomo_with_the_papers_changes():
    pomo, reld = (resolve_run({"preset": name}).model.model_dump() for name in ("pomo", "reld"))
    changed = {key: value for key, value in reld.items() if pomo[key] != value}
    assert changed == {
        "norm": "none",
        "glimpse": "mlp",
        "logit_bias": "log_distance",
        "logit_clip": 50,
        "first_move": "chosen",
    }
