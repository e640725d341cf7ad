"""Running out of memory makes the microbatches smaller, or says what to lower."""

import numpy as np
import pytest
import torch

from routelab.config.decoding import Decoding
from routelab.config.presets import resolve_run
from routelab.engines.plain import PlainEngine
from routelab.errors import RunError
from routelab.evaluation.solving import solve
from routelab.instances.generators import generate
from routelab.policy.policy import Policy
from routelab.training.footprint import measure
from routelab.training.loop import train
from routelab.training.trainer import Trainer


def tiny(preset="pomo"):
    return resolve_run(
        {
            "preset": preset,
            "engine": "plain",
            "problem": {"size": 6},
            "model": {"width": 16, "head_width": 2, "layers": 1, "feed_forward": 32},
            "train": {"batch_size": 13, "rollout_instances": 5},
            "validation": {"instances": 2},
        }
    )


@pytest.fixture
def limit_memory(monkeypatch):
    """Microbatches of more than so many instances, and the nth one, ask for more memory than exists."""

    def limit(instances, nth=None):
        moves, sizes = PlainEngine.moves, []

        def limited(engine, decoder, nodes, *rest):
            sizes.append(len(nodes))
            if len(nodes) > instances or len(sizes) == nth:
                torch.empty(2**60, dtype=torch.uint8)
            return moves(engine, decoder, nodes, *rest)

        monkeypatch.setattr(PlainEngine, "moves", limited)
        return sizes

    return limit


def test_halved_microbatches_give_the_same_gradient(limit_memory):
    whole, split = (Trainer(tiny(), 0, torch.device("cpu")) for _ in range(2))
    metrics = whole.step()
    sizes = limit_memory(7, nth=3)
    assert split.step() == pytest.approx(metrics, rel=1e-4)
    torch.testing.assert_close(split.gradient, whole.gradient)
    split.step()
    assert sizes == [13, 7, 6, *[4, 4, 4, 1] * 2]


@pytest.mark.parametrize(("preset", "instances"), [("am", 7), ("pomo", 0)])
def test_what_cannot_be_split_says_what_to_lower(limit_memory, preset, instances, tmp_path):
    limit_memory(instances)
    advice = "train.batch_size" if instances else "fewer samples"
    with pytest.raises(RunError, match=f"out of memory.*{advice}"):
        train(tiny(preset), 0, tmp_path)


def test_solving_in_halves_finds_the_same_tours(limit_memory):
    policy, instances = Policy("cvrp", tiny().model), generate(tiny().problem, 0, "test", 0, 9)
    whole = solve(policy, instances, Decoding(decode="sample:3"), engine="plain")
    sizes = limit_memory(3)
    split = solve(policy, instances, Decoding(decode="sample:3"), engine="plain")
    assert np.array_equal(split.tours, whole.tours) and sizes == [9, 5, 3, 3, 3]


def test_a_measurement_includes_the_challenge_and_the_validation(limit_memory):
    sizes = limit_memory(13)
    footprint = measure(tiny("am"), "cpu", 0)
    assert {13, 1} <= set(sizes) and footprint.challenge_seconds > 0 < footprint.validation_seconds
