"""The encoder's attention. torch's kernels are made for wider heads and longer sequences."""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton import cdiv
from triton.language import tensor

from routelab.engines.cuda import launching
from routelab.engines.cuda.products import gradient_operand, operand, product, transposed
from routelab.engines.cuda.softmax import LN_2, LOWEST, attend_to_tile, tile_gradients


@triton.jit
def _places(
    node: tensor,
    count: tensor,
    head: tensor,
    HEADS: tl.constexpr,
    HEAD_WIDTH: tl.constexpr,
    HEAD: tl.constexpr,
) -> tensor:
    """Of a column of nodes, in `mixed` and of their queries in `projected`, and which of them exist."""
    own, channel = tl.program_id(0).to(tl.int64) * count + node, tl.arange(0, HEAD)[None, :]
    place = own * (HEADS * HEAD_WIDTH) + head * HEAD_WIDTH + channel
    return place, place + own * (2 * HEADS * HEAD_WIDTH), (node < count) & (channel < HEAD_WIDTH)


@triton.jit
def _distances(distances: tensor, node: tensor, other: tensor, count: tensor) -> tensor:
    """In the scores' powers of two."""
    place = (tl.program_id(0).to(tl.int64) * count + node) * count + other
    return tl.load(distances + place, (node < count) & (other < count), 0.0) * (1 / LN_2)


@triton.jit(do_not_specialize=["count"])
def self_attend(
    projected: tensor, distances: tensor, slopes: tensor, mixed: tensor, norms: tensor, count: tensor,
    scale: tensor, LOCAL: tl.constexpr, HEADS: tl.constexpr, HEAD_WIDTH: tl.constexpr, HEAD: tl.constexpr,
    ROWS: tl.constexpr, TILE: tl.constexpr, ONE_TILE: tl.constexpr, PARTS: tl.constexpr,
) -> None:  # fmt: skip
    CHANNELS: tl.constexpr = HEADS * HEAD_WIDTH
    head, node = tl.program_id(2), tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    place, query_place, real = _places(node[:, None], count, head, HEADS, HEAD_WIDTH, HEAD)
    query = operand(tl.load(projected + query_place, real, 0.0), PARTS)
    top, total = tl.full([ROWS], LOWEST, tl.float32), tl.zeros([ROWS], tl.float32)
    own = tl.zeros([ROWS, HEAD], tl.float32)
    for first in range(0, TILE if ONE_TILE else count, TILE):
        other = first + tl.arange(0, TILE)
        _, other_place, exists = _places(other[:, None], count, head, HEADS, HEAD_WIDTH, HEAD)
        key = operand(tl.load(projected + other_place + CHANNELS, exists, 0.0), PARTS)
        value = operand(tl.load(projected + other_place + 2 * CHANNELS, exists, 0.0), PARTS)
        score = scale * product(query, transposed(key), None, PARTS)
        if LOCAL:
            score += tl.load(slopes + head) * _distances(distances, node[:, None], other[None, :], count)
        score = tl.where(other[None, :] < count, score, -float("inf"))
        top, total, own = attend_to_tile(score, value, top, total, own, PARTS)
    tl.store(mixed + place, own * (1 / total)[:, None], real)
    tl.store(norms + (tl.program_id(0) * HEADS + head) * count + node, top + tl.log2(total), node < count)


@triton.jit(do_not_specialize=["count"])
def self_attention_gradients(
    projected: tensor, distances: tensor, slopes: tensor, mixed: tensor, norms: tensor, d_mixed: tensor,
    d_projected: tensor, d_slopes: tensor, count: tensor, scale: tensor, LOCAL: tl.constexpr,
    HEADS: tl.constexpr, HEAD_WIDTH: tl.constexpr, HEAD: tl.constexpr, ROWS: tl.constexpr, TILE: tl.constexpr,
    ONE_TILE: tl.constexpr, PARTS: tl.constexpr,
) -> None:  # fmt: skip
    """One head and one tile of keys."""
    CHANNELS: tl.constexpr = HEADS * HEAD_WIDTH
    head, other = tl.program_id(2), tl.program_id(1) * TILE + tl.arange(0, TILE)
    _, other_place, exists = _places(other[:, None], count, head, HEADS, HEAD_WIDTH, HEAD)
    key = tl.load(projected + other_place + CHANNELS, exists, 0.0)
    scoring_key, key = transposed(operand(key, PARTS)), gradient_operand(key, PARTS)
    value = gradient_operand(tl.load(projected + other_place + 2 * CHANNELS, exists, 0.0), PARTS)
    d_key, d_value = tl.zeros([TILE, HEAD], tl.float32), tl.zeros([TILE, HEAD], tl.float32)
    d_slope = tl.zeros([ROWS], tl.float32)
    for first in range(0, count, ROWS):
        node = first + tl.arange(0, ROWS)
        place, query_place, real = _places(node[:, None], count, head, HEADS, HEAD_WIDTH, HEAD)
        query = tl.load(projected + query_place, real, 0.0)
        score = scale * product(operand(query, PARTS), scoring_key, None, PARTS)
        if LOCAL:
            apart = _distances(distances, node[:, None], other[None, :], count)
            score += tl.load(slopes + head) * apart
        norm = tl.load(norms + (tl.program_id(0) * HEADS + head) * count + node, node < count, 0.0)
        attention = tl.where(other[None, :] < count, tl.exp2(score - norm[:, None]), 0.0)
        own, d_own = tl.load(mixed + place, real, 0.0), tl.load(d_mixed + place, real, 0.0)
        d_score, d_query, d_key, d_value = tile_gradients(
            attention, query, key, value, own, d_own, d_key, d_value, PARTS
        )
        if ONE_TILE:
            tl.store(d_projected + query_place, LN_2 * scale * d_query, real)
        else:
            tl.atomic_add(d_projected + query_place, LN_2 * scale * d_query, real, sem="relaxed")
        if LOCAL:
            d_slope += tl.sum(d_score * apart, 1)
    tl.store(d_projected + other_place + CHANNELS, LN_2 * scale * d_key, exists)
    tl.store(d_projected + other_place + 2 * CHANNELS, d_value, exists)
    if LOCAL:
        tl.atomic_add(d_slopes + head, LN_2 * tl.sum(d_slope), sem="relaxed")


def _arguments(kernel: Any, tensors: tuple[Any, ...], parts: int) -> dict[str, Any]:
    known = dict(zip(("projected", "distances", "slopes", "mixed", "norms"), tensors, strict=True))
    _, heads, count = known["norms"].shape
    head_width = known["mixed"].shape[2] // heads
    known |= {"count": count, "scale": math.log2(math.e) / math.sqrt(head_width), "PARTS": parts}
    known |= {"HEADS": heads, "HEAD_WIDTH": head_width, "HEAD": launching.padded(head_width)}
    known |= {"LOCAL": known["slopes"] is not None}
    return known | launching.tile_sizes(kernel, count, count, known)


class SelfAttention(torch.autograd.Function):
    """From (instance, node, query | key | value). Each head's slope multiplies the distances, if given."""

    @staticmethod
    def forward(
        ctx: Any, projected: Tensor, distances: Tensor | None, slopes: Tensor | None, heads: int, parts: int
    ) -> Tensor:
        instances, count, channels = projected.shape
        mixed = projected.new_empty(instances, count, channels // 3)
        norms = projected.new_empty((instances, heads, count), dtype=torch.float32)
        tensors = (projected, distances, slopes, mixed, norms)
        known = _arguments(self_attend, tensors, parts)
        launching.launch(self_attend, (instances, cdiv(count, known["ROWS"]), heads), known)
        ctx.save_for_backward(*tensors)
        ctx.parts = parts
        return mixed

    @staticmethod
    def backward(ctx: Any, d_mixed: Tensor) -> tuple[Tensor | None, ...]:
        known = _arguments(self_attention_gradients, ctx.saved_tensors, ctx.parts)
        projected = known["projected"]
        d_projected = launching.tile_sums(projected, known["ONE_TILE"])
        d_slopes = torch.zeros_like(known["slopes"]) if known["LOCAL"] else None
        known |= {"d_mixed": d_mixed.contiguous(), "d_projected": d_projected, "d_slopes": d_slopes}
        grid = (len(projected), cdiv(known["count"], known["TILE"]), known["HEADS"])
        launching.launch(self_attention_gradients, grid, known)
        return d_projected, None, d_slopes, None, None
