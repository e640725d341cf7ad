"""Thinning skips moves without bias, and adds only the variance that it is given."""

import pytest
import torch

from routelab.config.presets import resolve_run
from routelab.engines.cpu.thinning import thin
from routelab.training.trainer import Trainer


@pytest.mark.parametrize("share", [0.02, 0.3])
def test_weights_keep_their_mean_and_gain_the_stated_variance(share):
    torch.manual_seed(0)
    weights, norms, count = torch.randn(1, 6, 25), torch.rand(1, 6, 25) ** 4, 4000
    draws = ((torch.arange(count) + 0.5) / count)[:, None].repeat(1, 6)  # the whole range, evenly
    thinned = weights.repeat(count, 1, 1)
    thin(thinned, norms.repeat(count, 1, 1), draws, share)
    errors = (thinned - weights) * norms
    assert errors.mean(dim=0).abs().max() < 2 / count
    assert errors.square().sum() / count / (weights * norms).square().sum() == pytest.approx(share, rel=0.03)
    assert (thinned != 0).float().mean() < 0.5


@pytest.mark.parametrize("weight", [0.0, torch.nan, torch.inf])
def test_no_gradient_and_a_diverged_one_stay_as_they_are(weight):
    weights = torch.tensor([[[weight, 0.0]]])
    thin(weights, torch.ones(1, 1, 2), torch.full((1, 1), 0.5), 0.02)
    torch.testing.assert_close(weights, torch.tensor([[[weight, 0.0]]]), equal_nan=True)


def first_gradient(glimpse, thinning, microbatch=16):
    model = {"width": 16, "head_width": 2, "layers": 1, "feed_forward": 32, "glimpse": glimpse}
    given = {"problem": {"size": 12}, "model": model, "train": {"batch_size": 16, "thinning": thinning}}
    trainer = Trainer(resolve_run(given), 0, torch.device("cpu"))
    trainer.engine.microbatch_size = lambda *shape: microbatch
    trainer.step()
    return trainer.gradient


@pytest.mark.parametrize("glimpse", ["attention", "mlp"])
def test_a_step_is_thinned_alike_in_any_microbatches(glimpse):
    exact, thinned = first_gradient(glimpse, 0), first_gradient(glimpse, 0.02)
    assert 0.001 < (thinned - exact).norm() / exact.norm() < 0.3
    assert (first_gradient(glimpse, 0.02, microbatch=3) - thinned).norm() < 1e-4 * exact.norm()
