"""Masks are (vector, lane) arrays that are zero where an action is barred."""

from typing import Any

import numpy as np

from routelab.engines.cpu.compiling import inlined
from routelab.engines.cpu.vectors import (
    LANES,
    lane_bits,
    lane_sum,
    load,
    load_flags,
    splat,
    store,
    store_indices,
)

_BITS = (np.arange(2**LANES)[:, None] >> np.arange(LANES)) & 1
_SET_LANES = np.ascontiguousarray(np.argsort(1 - _BITS, kind="stable"), np.float32)
_COUNTS = _BITS.sum(axis=1).astype(np.uint8)
_LEADING_LANES = np.tri(LANES + 1, LANES, -1, np.float32)


@inlined
def read_flags(flags: Any, start: int, size: int, mask: Any) -> Any:
    """From flags[start : start + size]. Returns how many are set."""
    last, total = len(mask) - 1, splat(0)
    for vector in range(last):
        part = load_flags(flags, start + vector * LANES)
        store(mask, vector, part)
        total = total + part
    start, rest = start + last * LANES, size - last * LANES
    if start + LANES <= len(flags):
        store(mask, last, load_flags(flags, start) * load(_LEADING_LANES, rest))
    else:
        for lane in range(LANES):
            mask[last, lane] = lane < rest and flags[start + lane]
    return lane_sum(total + load(mask, last))


@inlined
def list_open(mask: Any, indices: Any) -> Any:
    """Writes the allowed actions, and up to a vector of waste after them. Returns their count."""
    count = 0
    for vector in range(len(mask)):
        count += _list_lanes(load(mask, vector), vector, indices, count)
    return count


@inlined
def list_union(masks: Any, indices: Any) -> Any:
    """Like `list_open`, for the actions that any of the masks allows."""
    count = 0
    for vector in range(masks.shape[1]):
        union = splat(0)
        for row in range(len(masks)):
            union = union + load(masks, (row, vector))
        count += _list_lanes(union, vector, indices, count)
    return count


@inlined
def _list_lanes(lanes: Any, vector: int, indices: Any, count: int) -> Any:
    bits = lane_bits(lanes)
    store_indices(indices, count, load(_SET_LANES, bits) + vector * LANES)
    return _COUNTS[bits]
