"""Moves attention heads into vector lanes. With under five heads, each spreads over several lanes."""

from torch import Tensor
from torch.nn.functional import pad

from routelab.engines.cpu.vectors import LANES


def repeated_in_lanes(projected: Tensor, heads: int) -> Tensor:
    """(..., head * channel) to (..., channel, lane). Each of a head's lanes holds all its channels."""
    by_head = projected.unflatten(-1, (heads, 1, -1))
    return _to_lanes(by_head.expand(*by_head.shape[:-2], max(1, LANES // heads), -1))


def divided_in_lanes(projected: Tensor, heads: int) -> Tensor:
    """(..., head * channel) to (..., channel, lane). A head's lanes share out its channels."""
    by_head = projected.unflatten(-1, (heads, -1))
    copies = max(1, LANES // heads)
    if spare := -by_head.shape[-1] % copies:
        by_head = pad(by_head, (0, spare))
    return _to_lanes(by_head.unflatten(-1, (copies, -1)))


def _to_lanes(by_copy: Tensor) -> Tensor:
    lanes = by_copy.flatten(-3, -2).mT
    spare = -lanes.shape[-1] % LANES
    return (pad(lanes, (0, spare)) if spare else lanes).contiguous()
