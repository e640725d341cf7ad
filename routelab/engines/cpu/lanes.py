"""Moves attention heads into vector lanes. With under five heads, each spreads over several lanes."""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from routelab.engines.cpu.products import TILE_WIDTH
from routelab.engines.cpu.vectors import LANES


def groups_of(heads: int) -> int:
    return math.ceil(heads / LANES)


def in_vectors(*tensors: Tensor) -> list[Any]:
    """Arrays for the kernels, on the same memory: (..., vector * lane) as (..., vector, lane)."""
    return [tensor.numpy(force=True).reshape(*tensor.shape[:-1], -1, LANES) for tensor in tensors]


@cache
@torch.inference_mode(False)  # autograd cannot keep a tensor that was made under that mode
def attention_order(heads: int, head_width: int) -> tuple[Tensor, Tensor]:
    """Which channel each lane holds: of the queries, keys and values side by side, and of the values alone.

    Lanes that are only padding have -1.
    """
    query, key, value = torch.arange(3 * heads * head_width).chunk(3)
    parts = [repeated_in_lanes(query + 1, heads), repeated_in_lanes(key + 1, heads)]
    together = torch.cat([*parts, divided_in_lanes(value + 1, heads)]).flatten() - 1
    return together, divided_in_lanes(query + 1, heads).flatten() - 1


@cache
@torch.inference_mode(False)
def head_order(heads: int) -> Tensor:
    """Which head each (group * lane) belongs to, or -1."""
    return repeated_in_lanes(torch.arange(heads) + 1, heads)[::TILE_WIDTH].flatten() - 1


def rows_in_order(rows: Tensor, order: Tensor) -> Tensor:
    """Reordering a layer's weights is cheaper than reordering its outputs."""
    if len(order) == len(rows):  # no padding
        return rows.index_select(0, order)
    return torch.cat([torch.zeros_like(rows[:1]), rows]).index_select(0, order + 1)


def repeated_in_lanes(projected: Tensor, heads: int) -> Tensor:
    """(..., head * channel) to (..., group * channel, lane). A head's lanes all hold its channels."""
    by_head = _padded(projected.unflatten(-1, (heads, 1, -1)), TILE_WIDTH)
    return _to_lanes(by_head.expand(*by_head.shape[:-2], max(1, LANES // heads), -1))


def divided_in_lanes(projected: Tensor, heads: int) -> Tensor:
    """(..., head * channel) to (..., group * channel, lane). A head's lanes share out its channels."""
    copies = max(1, LANES // heads)
    by_head = _padded(projected.unflatten(-1, (heads, -1)), copies * TILE_WIDTH)
    return _to_lanes(by_head.unflatten(-1, (copies, -1)))


def _to_lanes(by_copy: Tensor) -> Tensor:
    lanes = _padded(by_copy.flatten(-3, -2).mT, LANES).unflatten(-1, (-1, LANES))
    return torch.flatten(lanes.transpose(-3, -2), -3, -2).contiguous()


def _padded(tensor: Tensor, multiple: int) -> Tensor:
    spare = -tensor.shape[-1] % multiple
    return pad(tensor, (0, spare)) if spare else tensor
