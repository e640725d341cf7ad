"""An encoder layer's two linear maps and the ReLU between them."""

import math
from typing import Any

import torch
from llvmlite.binding import get_host_cpu_features
from torch import Tensor, nn
from torch.nn.functional import linear

from routelab.engines.cpu.lanes import in_vectors
from routelab.engines.cpu.relu_kernels import WORD, activate, sparse_product
from routelab.engines.cpu.strips import STRIP_FLOATS

# Wider vectors and matrix units speed up the whole product, but not our eight lanes on half of it.
_FEATURES = get_host_cpu_features()
SKIP_IDLE_UNITS = _FEATURES.get("avx2", False) and not _FEATURES.get("avx512f", False)
_ROWS_IN_CACHE = 2048  # whose hidden units a last-level cache holds
_ROW_PADDING = 16  # a cache line, so that a column's entries do not all compete for one cache set


def _product(words: Tensor, padded: Tensor, right: Tensor, *, transposed: bool) -> tuple[Tensor, Tensor]:
    """padded @ right and the row sums of `padded`, or of its transpose, from the entries that words pick."""
    out, totals = right.new_empty(words.shape[1], right.shape[1]), right.new_zeros(words.shape[1])
    steps = padded.T.stride() if transposed else padded.stride()
    sparse_product(words, padded.view(-1), *steps, *in_vectors(right.contiguous(), out), totals)
    return out, totals


def _padded_product(left: Tensor, right: Tensor) -> Tensor:
    padded = left.new_empty(len(left), right.shape[1] + _ROW_PADDING)
    torch.mm(left, right, out=padded[:, : right.shape[1]])
    return padded


class _SkippingIdleUnits(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, expand: Tensor, bias: Tensor, contract: Tensor) -> Tensor:
        hidden = _padded_product(rows, expand.T)
        by_row = torch.empty(len(expand) // WORD, len(rows), dtype=torch.uint64)
        by_unit = torch.empty(math.ceil(len(rows) / WORD), len(expand), dtype=torch.uint64)
        activate(*in_vectors(hidden, bias), by_row, by_unit)
        ctx.save_for_backward(rows, expand, contract, hidden, by_row, by_unit)
        return _product(by_row, hidden, contract.T, transposed=False)[0]

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, ...]:
        rows, expand, contract, hidden, by_row, by_unit = ctx.saved_tensors
        d_contract, _ = _product(by_unit, hidden, d_out, transposed=True)
        d_hidden = _padded_product(d_out, contract)
        d_rows, _ = _product(by_row, d_hidden, expand, transposed=False)
        return d_rows, *_product(by_unit, d_hidden, rows, transposed=True), d_contract.T


def feed_forward(expand: nn.Linear, contract: nn.Linear, rows: Tensor) -> Tensor:
    """Without the second map's bias."""
    fits = expand.in_features % STRIP_FLOATS == expand.out_features % WORD == 0
    if not (SKIP_IDLE_UNITS and fits):
        return linear(linear(rows, expand.weight, expand.bias).relu_(), contract.weight)
    parts = [rows] if len(rows) <= _ROWS_IN_CACHE else rows.chunk(math.ceil(len(rows) / _ROWS_IN_CACHE))
    outs = [_SkippingIdleUnits.apply(part, expand.weight, expand.bias, contract.weight) for part in parts]
    return torch.cat(outs) if len(outs) > 1 else outs[0]
