"""The encoder's linear layers, with their biases, ReLUs and roundings inside the products' kernels."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton import cdiv
from triton.language import tensor

from routelab.engines.cuda import launching
from routelab.engines.cuda.products import fine_product, gradient_operand, operand, product, stored_type

CHUNK = 512  # rows, whose share of a weight's gradient one program adds


@triton.jit
def _tile_of(program: tensor, columns: tensor, ROWS: tl.constexpr, TILE: tl.constexpr) -> tensor:
    across = tl.cdiv(columns, TILE)
    row = (program // across).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    return row, program % across * TILE + tl.arange(0, TILE)[None, :]


@triton.jit
def _summed_products(
    left: tensor, left_exists: tensor, left_step: tensor, right: tensor, right_exists: tensor,
    right_step: tensor, length: tensor, RESULT: tl.constexpr, SPAN: tl.constexpr, PARTS: tl.constexpr,
) -> tensor:  # fmt: skip
    """The product of the rows and columns that begin at `left` and `right`, and the sum of each row."""
    total = tl.zeros([left.shape[0], right.shape[1]], tl.float32)
    sums = tl.zeros([left.shape[0], SPAN], tl.float32)
    for first in range(0, length, SPAN):
        inner = first + tl.arange(0, SPAN)
        rows = tl.load(left + inner[None, :] * left_step, left_exists & (inner[None, :] < length), 0.0)
        columns = tl.load(right + inner[:, None] * right_step, right_exists & (inner[:, None] < length), 0.0)
        if RESULT == "out":
            total = product(operand(rows, PARTS), operand(columns, PARTS), total, PARTS)
        elif RESULT == "d_weight" and PARTS == 2:  # after a norm, the rows' derivatives sum to zero
            total = fine_product(rows, columns, total)
        else:
            total = product(gradient_operand(rows, PARTS), gradient_operand(columns, PARTS), total, PARTS)
        sums += rows.to(tl.float32)
    return total, tl.sum(sums, 1)[:, None]


@triton.jit(do_not_specialize=["count", "has_bias", "rectifies"])
def linear(
    inputs: tensor, weight: tensor, bias: tensor, out: tensor, count: tensor, width: tensor, units: tensor,
    has_bias: tensor, rectifies: tensor, ROWS: tl.constexpr, TILE: tl.constexpr, SPAN: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:  # fmt: skip
    """From (count, width) to (count, units)."""
    row, unit = _tile_of(tl.program_id(0), units, ROWS, TILE)
    left, right = inputs + row * width, weight + unit * width
    total, _ = _summed_products(left, row < count, 1, right, unit < units, 1, width, "out", SPAN, PARTS)
    total += tl.load(bias + unit, (unit < units) & (has_bias != 0), 0.0)
    total = tl.where((rectifies != 0) & (total < 0), 0.0, total)
    tl.store(out + row * units + unit, total, (row < count) & (unit < units))


@triton.jit(do_not_specialize=["count", "follows_relu"])
def linear_gradients(
    inputs: tensor, weight: tensor, d_out: tensor, d_inputs: tensor, d_weight: tensor, d_bias: tensor,
    count: tensor, width: tensor, units: tensor, follows_relu: tensor, CHUNK: tl.constexpr,
    ROWS: tl.constexpr, TILE: tl.constexpr, SPAN: tl.constexpr, PARTS: tl.constexpr,
) -> None:  # fmt: skip
    """The first programs add to d_weight and d_bias, and the others give d_inputs. Neither fills a card."""
    program, tiles = tl.program_id(0), tl.cdiv(units, ROWS) * tl.cdiv(width, TILE)
    weight_programs = tiles * tl.cdiv(count, CHUNK)
    if program < weight_programs:
        row, column = _tile_of(program % tiles, width, ROWS, TILE)
        first = (program // tiles).to(tl.int64) * CHUNK
        total, sums = _summed_products(
            d_out + first * units + row, row < units, units, inputs + first * width + column, column < width,
            width, tl.minimum(CHUNK, count - first).to(tl.int32), "d_weight", SPAN, PARTS,
        )  # fmt: skip
        tl.atomic_add(d_weight + row * width + column, total, (row < units) & (column < width), sem="relaxed")
        tl.atomic_add(
            d_bias + row, sums, (row < units) & (program % tl.cdiv(width, TILE) == 0), sem="relaxed"
        )
    else:
        row, column = _tile_of(program - weight_programs, width, ROWS, TILE)
        left, right = d_out + row * units, weight + column
        total, _ = _summed_products(
            left, row < count, 1, right, column < width, width, units, "d_inputs", SPAN, PARTS
        )
        place, exists = row * width + column, (row < count) & (column < width)
        is_active = tl.load(inputs + place, exists & (follows_relu != 0), 1.0).to(tl.float32) > 0
        tl.store(d_inputs + place, tl.where(is_active, total, 0.0), exists)


def _sizes(kernel: Any, inputs: Tensor, weight: Tensor, parts: int) -> dict[str, Any]:
    units, width = weight.shape
    sizes = {"count": inputs.numel() // width, "width": width, "units": units, "CHUNK": CHUNK, "PARTS": parts}
    return {"inputs": inputs, "weight": weight} | sizes | launching.tiling(kernel, parts).arguments()


class Linear(torch.autograd.Function):
    """`role` says what stands beside the layer.

    "expand" ends in a ReLU, and must feed only a "contract", which takes the ReLU's derivative.
    "expand" and "project" feed only products, so their outputs may be rounded.
    """

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, role: str, parts: int
    ) -> Tensor:
        inputs, weight = inputs.contiguous(), weight.contiguous()
        kind = stored_type(parts) if role in ("expand", "project") else torch.float32
        out = inputs.new_empty((*inputs.shape[:-1], len(weight)), dtype=kind)
        known = _sizes(linear, inputs, weight, parts) | {"out": out, "rectifies": int(role == "expand")}
        known |= {"bias": weight if bias is None else bias, "has_bias": int(bias is not None)}
        programs = cdiv(known["count"], known["ROWS"]) * cdiv(known["units"], known["TILE"])
        launching.launch(linear, (programs,), known)
        ctx.save_for_backward(inputs, weight)
        ctx.role, ctx.parts, ctx.has_bias = role, parts, bias is not None
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        d_weight, d_bias = weight.new_zeros(weight.numel() + len(weight)).split([weight.numel(), len(weight)])
        known = _sizes(linear_gradients, inputs, weight, ctx.parts)
        known |= {"d_out": d_out.contiguous(), "follows_relu": int(ctx.role == "contract")}
        known |= {"d_inputs": torch.empty_like(inputs), "d_weight": d_weight, "d_bias": d_bias}
        count, rows = known["count"], known["ROWS"]
        down = cdiv(count, rows) + cdiv(count, CHUNK) * cdiv(known["units"], rows)
        launching.launch(linear_gradients, (down * cdiv(known["width"], known["TILE"]),), known)
        return known["d_inputs"], d_weight.view_as(weight), d_bias if ctx.has_bias else None, None, None
