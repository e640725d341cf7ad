"""Whichever route a processor takes through the linear layers, the result is torch's."""

from unittest.mock import patch

import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn

from routelab.engines.cpu import feed_forward


def with_gradients(out, inputs):
    weights = torch.randn(out.shape, generator=torch.Generator().manual_seed(0))
    return [out, *torch.autograd.grad((out * weights).sum(), inputs)]


@patch.object(feed_forward, "SKIP_IDLE_UNITS", True)
@given(
    st.integers(1, 300),
    st.sampled_from([64, 128, 192]),
    st.sampled_from([64, 192]),
    st.sampled_from([-99, -2, 0, 99]),  # from all units off to all on
    st.sampled_from([1, 2]),
)
@example(4200, 64, 64, 0, 2)
def test_skipping_idle_units_changes_nothing(count, width, units, shift, threads):
    torch.manual_seed(count)
    expand, contract = nn.Linear(width, units), nn.Linear(units, width)
    # Whole numbers, so that rounding turns no unit on or off.
    expand.weight.data = (expand.weight.data * 20).round()
    expand.bias.data = torch.full([units], shift * 10 + 0.5)
    rows = torch.randn(count, width).round().requires_grad_()
    inputs = [rows, expand.weight, expand.bias, contract.weight]
    torch.set_num_threads(threads)
    ours = with_gradients(feed_forward.feed_forward(expand, contract, rows), inputs)
    torch.set_num_threads(1)
    for got, wanted in zip(
        ours, with_gradients(expand(rows).relu() @ contract.weight.T, inputs), strict=True
    ):
        assert (got - wanted).norm() <= 1e-5 * wanted.norm()


@patch.object(feed_forward, "SKIP_IDLE_UNITS", True)
def test_a_diverged_unit_is_not_skipped():
    expand = nn.Linear(64, 64)
    expand.bias.data[5] = torch.nan
    assert feed_forward.feed_forward(expand, nn.Linear(64, 64), torch.ones(3, 64)).isnan().all()
