"""Matrix products on the tensor cores, whose operands have 16 bits.

An operand is a pair: a rounded tile, and what the rounding left over. With PARTS = 2 a product sums three
products of parts. The forward pass takes float16 parts, which together have 22 bits. Gradients are too small
for float16's range, so their products take bfloat16 parts, with 16 bits. With PARTS = 1 an operand is one
bfloat16.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import tensor

PARTS = {"float32": 2, "tf32": 2, "bfloat16": 1}  # by train.precision


def stored_type(parts: int) -> torch.dtype:
    """For values that only products read."""
    return torch.bfloat16 if parts == 1 else torch.float32


def in_parts(table: Tensor, parts: int) -> Tensor:
    """(..., channel) to (..., part, channel): `operand`, for a table that every move reads."""
    if parts == 1:
        return table.bfloat16()
    rounded = table.half()
    return torch.stack([rounded, (table - rounded).half()], dim=-2)


@triton.jit
def operand(tile: tensor, PARTS: tl.constexpr) -> tensor:
    rounded = tile.to(tl.float16 if PARTS == 2 else tl.bfloat16)
    return rounded, (tile - rounded.to(tl.float32)).to(tl.float16) if PARTS == 2 else rounded


@triton.jit
def _leading_bits(tile: tensor) -> tensor:
    """The nearest bfloat16, as a float32. Converting there and back takes a card's slowest unit."""
    return ((tile.to(tl.int32, bitcast=True) + 0x8000) & -0x10000).to(tl.float32, bitcast=True)


@triton.jit
def gradient_operand(tile: tensor, PARTS: tl.constexpr) -> tensor:
    if PARTS == 2:
        rounded = _leading_bits(tile)
        parts = rounded.to(tl.bfloat16), (tile - rounded).to(tl.bfloat16)
    else:
        parts = operand(tile, 1)
    return parts


@triton.jit
def load_operand(
    table: tensor, row: tensor, channel: tensor, exists: tensor, CHANNELS: tl.constexpr, PARTS: tl.constexpr
) -> tensor:
    """From a table that `in_parts` made."""
    place = table + row * (PARTS * CHANNELS) + channel
    rounded = tl.load(place, exists, 0.0)
    return rounded, tl.load(place + CHANNELS, exists, 0.0) if PARTS == 2 else rounded


@triton.jit
def transposed(parts: tensor) -> tensor:
    return tl.trans(parts[0]), tl.trans(parts[1])


@triton.jit
def product(left: tensor, right: tensor, total: tensor, PARTS: tl.constexpr) -> tensor:
    """left @ right + total, in float32. `total` may be None."""
    if PARTS == 2:
        total = tl.dot(left[0], right[1], tl.dot(left[1], right[0], total))
    return tl.dot(left[0], right[0], total)


@triton.jit
def fine_product(left: tensor, right: tensor, total: tensor) -> tensor:
    """Of two float32 tiles, in three parts each, for sums that nearly cancel."""
    left_first, right_first = _leading_bits(left), _leading_bits(right)
    left_rest, right_rest = gradient_operand(left - left_first, 2), gradient_operand(right - right_first, 2)
    left_first, right_first = left_first.to(tl.bfloat16), right_first.to(tl.bfloat16)
    total = tl.dot(left_rest[1], right_first, tl.dot(left_first, right_rest[1], total))
    total = tl.dot(left_rest[0], right_rest[0], total)
    return product((left_first, left_rest[0]), (right_first, right_rest[0]), total, 2)
