"""Tile access that both passes share. Indices come already shaped to broadcast against each other."""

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
def allowed_tile(
    masks: tensor,
    rows: tensor,
    real: tensor,
    words: tensor,
    first: tensor,
    offsets: tensor,
    TILE: tl.constexpr,
) -> tensor:
    """Which of the actions first + offsets each row allows. `first` is a multiple of WORD."""
    word = tl.load(masks + rows * words + first // WORD, real, 0) + 0 * offsets
    for later in tl.static_range(1, TILE // WORD):
        place = first // WORD + later
        bits = tl.load(masks + rows * words + place, real & (place < words), 0)
        word = tl.where(offsets >= later * WORD, bits, word)
    return ((word >> (offsets % WORD)) & 1) != 0


@triton.jit
def query_tile(
    table: tensor, row: tensor, extra_row: tensor, weight: tensor, CHANNELS: tl.constexpr
) -> tensor:
    """(row, channel) from a QueryIndex. `table` points at the wanted channels of the first row."""
    extra = tl.load(table + extra_row[:, None] * CHANNELS)
    return tl.load(table + row[:, None] * CHANNELS) + weight[:, None] * extra
