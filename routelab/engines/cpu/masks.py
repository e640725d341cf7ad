"""Masks are (vector, lane) arrays that are zero where an action is barred."""

from typing import Any

import numpy as np

from routelab.engines.cpu.compiling import helper
from routelab.engines.cpu.vectors import LANES, lane_bits, load, load_flags, splat, store, store_indices

_BITS = (np.arange(2**LANES)[:, None] >> np.arange(LANES)) & 1
_SET_LANES = np.ascontiguousarray(np.argsort(1 - _BITS, kind="stable"), np.float32)
_COUNTS = _BITS.sum(axis=1).astype(np.uint8)


@helper
def read_flags(flags: Any, mask: Any) -> None:
    whole = len(flags) // LANES
    for vector in range(whole):
        store(mask, vector, load_flags(flags, vector * LANES))
    for lane in range(len(flags) - whole * LANES):
        mask[whole, lane] = flags[whole * LANES + lane]


@helper
def clear(mask: Any) -> None:
    for vector in range(len(mask)):
        store(mask, vector, splat(0))


@helper
def unite(union: Any, mask: Any) -> None:
    for vector in range(len(mask)):
        store(union, vector, load(union, vector) + load(mask, vector))


@helper
def list_open(mask: Any, indices: Any) -> Any:
    """Writes the allowed actions, and up to a vector of waste after them. Returns their count."""
    count = 0
    for vector in range(len(mask)):
        bits = lane_bits(load(mask, vector))
        store_indices(indices, count, load(_SET_LANES, bits) + vector * LANES)
        count += _COUNTS[bits]
    return count
