"""The cuda engine gives what the plain one defines, also when it replays a recorded step."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._pytree import tree_leaves

from routelab.config.base import merge
from routelab.config.decoding import Decoding
from routelab.config.plugin_modules import Plugin, Source
from routelab.config.presets import resolve_run
from routelab.config.registry import NO_PLUGINS, Registry
from routelab.engines.catalogue import make_engine
from routelab.engines.draws import Draws
from routelab.engines.rollout import roll_out
from routelab.errors import InputError
from routelab.evaluation.solving import solve
from routelab.instances.generators import generate
from routelab.policy.policy import Policy
from routelab.problems.base import Batch
from routelab.training.loop import train
from routelab.training.trainer import Trainer

triton = pytest.importorskip("triton")

from routelab.engines.cuda import compiling, engine, launching, tiles  # noqa: E402

RISING_BASELINE = b"""
from routelab import plugins

@plugins.baseline("rising")
class Rising(plugins.Baseline):
    level = 0.0

    def estimate(self, batch, costs):
        return plugins.Estimate(costs.new_full((), self.level))

    def after_step(self, policy, progress):
        self.level += 1
"""


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def tiny(registry=NO_PLUGINS, **changes):
    base = {
        "problem": {"size": 5},
        "model": {"width": 12, "heads": 2, "head_width": 3, "layers": 1, "feed_forward": 8},
        # Without decay, Adam would blow up the rounding in gradients that are really zero.
        "train": {"batch_size": 2, "lr": 1e-2, "weight_decay": 0.05, "rollout_instances": 2},
    }
    return resolve_run(merge(base, changes), registry)


def policy_and_instances(settings, device, count=2):
    policy = Policy(settings.problem.name, settings.model).to(device)
    return policy, generate(settings.problem, 0, "test", 0, count)


@pytest.mark.parametrize(
    "changes",
    [
        {"preset": "regret", "model": {"query": "q1+q2+q_last"}},
        {
            "preset": "am",
            "problem": {"name": "tsp"},
            "model": {"heads": 1},
            "train": {"rollout_epochs": 2},
            "budget": {"instances": 16},
        },
        {
            "problem": {"size": 3},
            "model": {
                "heads": 1,
                "glimpse": "residual",
                "logit_bias": "learned",
                "features": "geometric",
                "local_attention": True,
            },
            "train": {"loss": "preference", "clip_ratio": 1.5},
        },
        slow(
            {
                "problem": {"name": "tsp"},
                "model": {
                    "glimpse": "residual",
                    "encoder": "prenorm",
                    "logit_bias": "log_distance",
                    "regret": True,
                },
                "train": {"loss": "leader"},
            }
        ),
        slow({"problem": {"name": "tsp"}, "train": {"normalise_advantages": True, "clip_norm": 0.1}}),
        slow({"preset": "regret", "problem": {"name": "tsp"}, "model": {"first_move": "chosen"}}),
        slow({"preset": "am", "train": {"baseline": "critic"}}),
        slow({"problem": {"name": "tsp"}, "model": {"query": "q_last"}, "train": {"baseline": "none"}}),
        slow({"problem": {"size": 1}, "train": {"baseline": "exponential"}}),
        slow({"problem": {"name": "mtvrp"}, "model": {"glimpse": "residual", "regret": True}}),
        slow({"problem": {"name": "op", "size": 12}}),
        slow({"problem": {"name": "pctsp"}, "model": {"logit_bias": "learned"}}),
    ],
    ids=str,
)
def test_replayed_steps_follow_the_plain_engine(gpu, changes):
    plain, fast = (Trainer(tiny(engine=name, **changes), 0, gpu) for name in ("plain", "cuda"))
    # Each kind of step runs as it is, compiled, captured, and then replayed with new inputs.
    for _ in range(8 if fast.settings.train.baseline == "rollout" else 4):
        assert fast.step() == pytest.approx(plain.step(), rel=2e-3, abs=1e-4)
        assert (fast.gradient - plain.gradient).norm() <= 2e-3 * plain.gradient.norm()
    assert all(routine.recording for routine in fast.engine._routines.values())
    for part in ("policy", "baseline"):
        buffers = (list(getattr(trainer, part).buffers()) for trainer in (fast, plain))
        torch.testing.assert_close(*buffers, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    "changes",
    [
        {"preset": "reld", "problem": {"size": 3}, "model": {"heads": 1, "regret": True}},
        slow({"preset": "reld", "problem": {"name": "tsp"}}),
        slow({"problem": {"size": {"min": 2, "max": 5}}}),
    ],
    ids=str,
)
def test_steps_that_cannot_be_replayed_follow_the_plain_engine(gpu, changes):
    plain, fast = (Trainer(tiny(engine=name, **changes), 0, gpu) for name in ("plain", "cuda"))
    for _ in range(3):
        assert fast.step() == pytest.approx(plain.step(), rel=2e-3, abs=1e-4)
        assert (fast.gradient - plain.gradient).norm() <= 2e-3 * plain.gradient.norm()


def test_a_plug_ins_python_state_is_not_frozen(gpu):
    registry = Registry((Plugin(Source("", "rising.py", RISING_BASELINE)),))
    changes = {"registry": registry, "problem": {"size": 2}, "train": {"baseline": "rising", "batch_size": 1}}
    plain, fast = (Trainer(tiny(engine=name, **changes), 0, gpu) for name in ("plain", "cuda"))
    for _ in range(4):
        assert fast.step() == pytest.approx(plain.step(), rel=2e-3, abs=1e-4)


@pytest.mark.slow
def test_microbatches_of_two_sizes_replay_to_the_whole_gradient(gpu):
    plain, fast = (Trainer(tiny(engine=name, train={"batch_size": 5}), 0, gpu) for name in ("plain", "cuda"))
    fast.engine.microbatch_size = lambda *arguments: 2
    for _ in range(4):
        assert fast.step() == pytest.approx(plain.step(), rel=2e-3, abs=1e-4)


@pytest.mark.parametrize(
    ("size", "trajectories", "tile", "model"),
    [
        (33, 3, 32, {"heads": 1, "regret": True}),
        slow(33, 18, 64, {"heads": 3, "head_width": 20}),
        slow(130, 2, 128, {"heads": 1}),
    ],
)
def test_several_tiles_give_the_plain_gradient(gpu, monkeypatch, size, trajectories, tile, model):
    for name, tilings in launching.TILINGS.items():
        small = [tiling._replace(rows=16, columns=tile, channels=32) for tiling in tilings]
        monkeypatch.setitem(launching.TILINGS, name, small)
    policy, instances = policy_and_instances(tiny(problem={"size": size}, model=model), gpu, 1)
    results, starts = [], range(trajectories)
    for name in ("plain", "cuda"):
        draws, batch = Draws(0, "test", range(1), starts, gpu), Batch.of(instances, gpu)
        rollout = roll_out(
            make_engine(name, gpu), policy, batch, starts, forced=True, draws=draws, may_regret=True
        )
        likelihood = rollout.log_probabilities.sum(dim=2)
        loss = (likelihood * torch.arange(trajectories, device=gpu).cos()).sum()
        gradients = torch.autograd.grad(loss, list(policy.parameters()))
        results.append((likelihood, torch.cat([gradient.flatten() for gradient in gradients])))
    plain, fast = results
    torch.testing.assert_close(fast[0], plain[0], atol=1e-3, rtol=0)
    assert (fast[1] - plain[1]).norm() <= 2e-4 * plain[1].norm()


@pytest.mark.parametrize("mode", ["multistart", "sample:3", "beam:3", slow("greedy")])
def test_decoding_finds_the_plain_engines_tours(gpu, mode):
    policy, instances = policy_and_instances(tiny(preset="regret"), gpu)
    decoding = Decoding(decode=mode, temperature=2.0)
    plain, fast = (solve(policy, instances, decoding, engine=name).costs for name in ("plain", "cuda"))
    assert fast == pytest.approx(plain)


def test_a_diverged_policy_still_ends_its_tours_and_shows_nan(gpu):
    policy, instances = policy_and_instances(tiny(), gpu, 1)
    policy.decoder.key.weight.data.fill_(math.nan)
    rollout = roll_out(make_engine("cuda", gpu), policy, Batch.of(instances, gpu), range(2), forced=True)
    assert rollout.log_probabilities.sum(dim=2).isnan().all()
    assert all(path.unique().tolist() == list(range(6)) for path in rollout.paths[0])


@pytest.mark.skipif(torch.cuda.is_available(), reason="a failed capture can spoil a real GPU for later tests")
def test_a_capture_that_reads_a_tensor_fails_and_leaves_the_engine_usable(gpu):
    runner, ones = make_engine("cuda", gpu), torch.ones(2, device=gpu)
    with pytest.raises(RuntimeError, match="captur"):
        for _ in range(3):
            runner.repeat(lambda values: values * values.sum().item(), "reads", ones)
    doubled = [runner.repeat(lambda values: 2 * values, "doubles", n * ones)[0].item() for n in range(5)]
    assert doubled == [0, 2, 4, 6, 8]


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["pomo", "regret"])
@pytest.mark.parametrize("problem", ["cvrp", "tsp"])
def test_inductor_keeps_the_rules(problem, preset):
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    policy, instances = policy_and_instances(
        tiny(preset=preset, problem={"name": problem, "size": 35}), device
    )
    batch, random = Batch.of(instances, device), torch.Generator().manual_seed(0)
    state = policy.rules.start(batch, 3)
    action = torch.ones(2, 3, dtype=torch.int64, device=device)
    fused = compiling.compiled(lambda *arguments: engine._step(policy, *arguments), batch, state, action)
    while not policy.rules.finished(state).all():
        found, expected = fused(batch, state, action), engine._step(policy, batch, state, action)
        torch.testing.assert_close(tree_leaves(found), tree_leaves(expected))
        state = found[0]
        allowed = policy.rules.allowed(batch, state)
        action = (allowed * (1 + torch.rand(allowed.shape, generator=random).to(device))).argmax(dim=2)


@given(st.lists(st.booleans(), min_size=1, max_size=100))
def test_packing_keeps_every_bit(bits):
    words = tiles.packed(torch.tensor(bits)).tolist()
    assert [bool(words[place // 32] >> place % 32 & 1) for place in range(len(bits))] == bits


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
@pytest.mark.parametrize(("name", "device"), [("cuda", "cpu"), ("cuda", "cuda"), ("auto", "cuda")])
def test_asking_for_a_missing_gpu_is_refused(name, device, tmp_path):
    with pytest.raises(InputError, match="GPU, and PyTorch finds none"):
        train(tiny(engine=name), 0, tmp_path, device=device)


def test_heads_too_wide_for_the_kernels_are_refused(gpu):
    with pytest.raises(InputError, match=r"model\.head_width"):
        Trainer(tiny(engine="cuda", model={"head_width": 129}), 0, gpu).step()


def test_a_card_with_too_little_shared_memory_is_explained(gpu, monkeypatch):
    def refuse(*arguments, **options):
        raise triton.OutOfResources(131072, 101376, "shared memory")

    monkeypatch.setattr(triton.JITFunction, "run", refuse)
    with pytest.raises(InputError, match=r"more shared memory.*model\.head_width"):
        Trainer(tiny(engine="cuda"), 0, gpu).step()
