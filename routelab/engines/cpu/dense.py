"""Linear layers, through the library that is fastest on this processor."""

from typing import Any

import torch
from llvmlite.binding import get_host_cpu_features, get_host_cpu_name
from torch import Tensor
from torch.nn.functional import linear

# torch's default, MKL, leaves AVX-512 unused on AMD's processors. oneDNN does not.
PREFER_ONEDNN = (
    get_host_cpu_name().startswith("znver")
    and get_host_cpu_features().get("avx512f", False)
    and torch.backends.mkldnn.is_available()
)
HAS_BFLOAT16 = torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def _onednn(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    out: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return out


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return _onednn(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        d_out = d_out.contiguous()
        # oneDNN copies its first operand when that is transposed, so the narrower one goes first.
        narrow = d_out.shape[1] <= inputs.shape[1]
        d_weight = _onednn(d_out.T, inputs.T) if narrow else _onednn(inputs.T, d_out.T).T
        return _onednn(d_out, weight.T), d_weight, d_out.sum(dim=0) if ctx.needs_input_grad[2] else None


def _like_bfloat16(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Rounds as bfloat16 hardware does, around a float32 product. torch's own stand-in is far slower."""
    rows, weight = rows.bfloat16().float(), weight.bfloat16().float()
    with torch.autocast("cpu", enabled=False):
        return linear(rows, weight, None if bias is None else bias.bfloat16().float()).bfloat16()


def dense(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """(row, input) to (row, output)."""
    if torch.is_autocast_enabled("cpu"):
        return linear(rows, weight, bias) if HAS_BFLOAT16 else _like_bfloat16(rows, weight, bias)
    out: Tensor = _OneDnnLinear.apply(rows, weight, bias) if PREFER_ONEDNN else linear(rows, weight, bias)
    return out
