import itertools

import pytest
import torch

from routelab.config.base import merge
from routelab.config.presets import resolve_run
from routelab.config.run import TrainSettings
from routelab.engines.precision import matmul_precision
from routelab.errors import RunError
from routelab.evaluation.policy_files import load_policy
from routelab.training.loop import train
from routelab.training.schedule import learning_rate
from routelab.training.trainer import Trainer

BASELINES = ["pomo", "rollout", "exponential", "critic", "none"]


def tiny(**changes):
    base = {
        "problem": {"size": 8},
        "model": {"width": 16, "head_width": 2, "layers": 1, "feed_forward": 32},
        "train": {"batch_size": 16, "lr": 3e-3, "rollout_instances": 64},
        "validation": {"instances": 64, "points": 2, "decode": "greedy"},
        "budget": {"instances": 320},
    }
    return resolve_run(merge(base, changes))


def run(settings, folder, **options):
    seen = []
    return train(settings, 0, folder, observe=seen.append, **options), seen


def stop_after(steps):
    calls = itertools.count()
    return lambda: next(calls) == steps


def same_weights(first, second):
    first, second = (load_policy(folder / "policy.pt").state_dict() for folder in (first, second))
    return all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize("baseline", BASELINES)
@pytest.mark.parametrize(("preset", "problem"), [("pomo", "cvrp"), ("am", "tsp"), ("regret", "tsp")])
def test_every_baseline_teaches_every_preset(preset, problem, baseline, tmp_path):
    settings = tiny(
        preset=preset,
        problem={"name": problem},
        train={"baseline": baseline, "batch_size": 128},
        budget={"instances": 128 * (100 if baseline == "none" else 40)},
        validation={"decode": "sample:1", "instances": 256},
    )
    outcome, seen = run(settings, tmp_path)
    assert outcome.finished and outcome.engine == "cpu"
    assert seen[-1].metrics["validation/cost"] < 0.95 * seen[0].metrics["validation/cost"]
    assert ("train/regret_share" in seen[-1].metrics) == (preset == "regret")
    if baseline == "rollout":
        assert seen[-1].metrics["baseline/replacements"] >= 1


@pytest.mark.parametrize(
    ("preset", "baseline", "steps"),
    [("am", "rollout", 1), ("am", "rollout", 11), ("regret", "pomo", 7), ("pomo", "critic", 7)],
)
def test_a_resumed_run_equals_an_uninterrupted_one(preset, baseline, steps, tmp_path):
    settings = tiny(preset=preset, train={"baseline": baseline, "schedule": "cosine"})
    _, whole = run(settings, tmp_path / "whole")
    stopped, first = run(settings, tmp_path / "parts", should_stop=stop_after(steps))
    assert not stopped.finished and stopped.instances_seen == 16 * steps
    _, second = run(settings, tmp_path / "parts")
    assert same_weights(tmp_path / "whole", tmp_path / "parts")
    costs = [[(p.step, p.metrics.get("train/cost")) for p in seen] for seen in (whole, first + second)]
    assert costs[0] == costs[1]
    assert [path.name for path in (tmp_path / "parts").iterdir()] == ["policy.pt"]


@pytest.mark.parametrize(
    "damage", [lambda data: data[:999], lambda data: data[:9000] + b"x" * 999 + data[9999:]]
)
def test_a_damaged_checkpoint_loses_only_the_work_since_the_one_before(damage, tmp_path):
    run(tiny(), tmp_path / "whole")
    run(tiny(), tmp_path, should_stop=stop_after(6), checkpoint_seconds=0)
    latest = tmp_path / "checkpoint.pt"
    latest.write_bytes(damage(latest.read_bytes()))
    _, seen = run(tiny(), tmp_path)
    assert seen[0].step == 6
    assert same_weights(tmp_path, tmp_path / "whole")


@pytest.mark.parametrize(
    ("budget", "instances"), [({"instances": 37}, 37), ({"trajectories": 8 * 21}, 21), ({"instances": 0}, 0)]
)
def test_budgets_are_spent_exactly(budget, instances, tmp_path):
    outcome, seen = run(tiny(budget=budget), tmp_path)
    assert (outcome.instances_seen, outcome.trajectories_seen) == (instances, 8 * instances)
    assert seen[-1].progress == 1 and "validation/cost" in seen[-1].metrics


def test_a_budget_in_seconds_ends_with_the_step_that_passes_it(tmp_path):
    outcome, seen = run(tiny(budget={"seconds": 0.3}), tmp_path)
    assert outcome.seconds >= 0.3 > seen[-2].seconds


@pytest.mark.parametrize("baseline", ["pomo", "critic"])
def test_microbatches_of_a_batch_add_up_to_its_gradient(baseline):
    gradients = []
    for size in (16, 3):
        trainer = Trainer(
            tiny(train={"baseline": baseline, "normalise_advantages": baseline == "pomo"}),
            0,
            torch.device("cpu"),
        )
        trainer.engine.microbatch_size = lambda *arguments, size=size: size
        trainer.step()
        parameters = itertools.chain(trainer.policy.parameters(), trainer.baseline.parameters())
        gradients.append(torch.cat([p.grad.flatten() for p in parameters if p.grad is not None]))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)


def test_clipping_bounds_the_gradient():
    trainer = Trainer(tiny(train={"clip_norm": 0.01}), 0, torch.device("cpu"))
    assert trainer.step()["train/gradient_norm"] > 0.1
    gradients = [p.grad for p in trainer.policy.parameters() if p.grad is not None]
    assert torch.nn.utils.get_total_norm(gradients) == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize("engine", ["plain", "cpu"])
def test_bfloat16_follows_float32_which_the_cpu_engine_keeps(engine):
    trainers = [
        Trainer(tiny(engine=engine, train={"precision": p}), 0, torch.device("cpu"))
        for p in ("float32", "bfloat16")
    ]
    exact, rough = (trainer.step()["train/gradient_norm"] for trainer in trainers)
    assert (rough == exact) == (engine == "cpu") and rough == pytest.approx(exact, rel=0.3)


@pytest.mark.parametrize("instances", [16, 320])
def test_divergence_is_an_error_with_its_reason(instances, tmp_path):
    with pytest.raises(RunError, match="diverged"):
        run(tiny(train={"lr": 1e30}, budget={"instances": instances}), tmp_path)
    assert not (tmp_path / "policy.pt").exists()


def test_schedules():
    steps = TrainSettings(lr=1.0, schedule="steps", milestones=[0.5, 0.75])
    assert [learning_rate(steps, p) for p in (0.49, 0.5, 0.8)] == pytest.approx([1, 0.1, 0.01])
    cosine = TrainSettings(lr=1.0, schedule="cosine", warmup=0.2)
    assert [learning_rate(cosine, p) for p in (0.1, 0.2, 0.6, 1)] == pytest.approx([0.5, 1, 0.5, 0])


def test_a_users_choice_of_fp32_precision_is_kept_and_stops_nothing(request, tmp_path):
    request.addfinalizer(lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "none"))
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    assert run(tiny(budget={"instances": 16}), tmp_path)[0].finished
    with matmul_precision("float32", "cuda"):
        assert torch.backends.cuda.matmul.fp32_precision == torch.backends.cudnn.rnn.fp32_precision == "ieee"
    assert torch.backends.cuda.matmul.fp32_precision == "tf32"


def test_running_out_of_memory_in_validation_advises_its_own_settings(monkeypatch, tmp_path):
    monkeypatch.setattr(Trainer, "validation_cost", lambda self: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(RunError, match=r"out of memory in validation: lower validation\.instances"):
        train(tiny(), 0, tmp_path)
