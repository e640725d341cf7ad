"""How both passes read masks and queries."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad
from triton.language import tensor

WORD_BITS = 32
WORD = tl.constexpr(WORD_BITS)


def packed(allowed: Tensor) -> Tensor:
    """(..., action) bool to (..., word) int32. Every head reads the mask, so it is kept small."""
    bits: Tensor = pad(allowed, (0, -allowed.shape[-1] % WORD_BITS)).unflatten(-1, (-1, WORD_BITS))
    places = torch.arange(WORD_BITS, dtype=torch.int32, device=allowed.device)
    return (bits.int() << places).sum(dim=-1, dtype=torch.int32)


@triton.jit
def allowed_tile(masks: tensor, real: tensor, words: tensor, first: tensor, TILE: tl.constexpr) -> tensor:
    """(row, action) from `first` on, a multiple of WORD. `masks` points at each row's first word."""
    offsets = tl.arange(0, TILE)[None, :]
    word = tl.load(masks + first // WORD, real, 0)[:, None] + 0 * offsets
    for later in tl.static_range(1, TILE // WORD):
        place = first // WORD + later
        bits = tl.load(masks + place, real & (place < words), 0)
        word = tl.where(offsets >= later * WORD, bits[:, None], word)
    return (word & (1 << (offsets % WORD))) != 0


@triton.jit
def load_index(
    rows: tensor,
    extra_rows: tensor,
    extra_weights: tensor,
    place: tensor,
    real: tensor,
    SCALARS: tl.constexpr,
) -> tensor:
    """A QueryIndex, with a tuple of weights. Each is a column."""
    weights = ()
    for scalar in tl.static_range(SCALARS):
        weight = tl.load(extra_weights + place * SCALARS + scalar, real, 0.0)
        weights += (weight[:, None],)  # type: ignore[assignment]
    row, extra_row = tl.load(rows + place, real, 0), tl.load(extra_rows + place, real, 0)
    return row.to(tl.int32)[:, None], extra_row.to(tl.int32)[:, None], weights


@triton.jit
def sum_rows(table: tensor, width: tensor, exists: tensor, index: tensor, SCALARS: tl.constexpr) -> tensor:
    """Of the queries or the bias. `table` points at the wanted columns of an instance's first row."""
    row, extra_row, weights = index
    total = tl.load(table + row * width, exists, 0.0)
    for scalar in tl.static_range(SCALARS):
        total += weights[scalar] * tl.load(table + (extra_row + scalar) * width, exists, 0.0)
    return total
