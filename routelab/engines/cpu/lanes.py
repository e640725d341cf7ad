"""Moves attention heads into vector lanes. With under five heads, each spreads over several lanes."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from routelab.engines.cpu.products import TILE_WIDTH
from routelab.engines.cpu.vectors import LANES


def groups_of(heads: int) -> int:
    return math.ceil(heads / LANES)


def in_vectors(*tensors: Tensor) -> list[Tensor]:
    return [tensor.view(*tensor.shape[:-1], -1, LANES) for tensor in tensors]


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
