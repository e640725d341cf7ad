"""Products that skip the units which a ReLU turned off: about half, in new and in trained policies.

Which units are on is kept in words of 64 bits, as (block of units, row) and as (block of rows, unit).
"""

from typing import Any

import numpy as np
from numba import prange
from numba.cpython.unsafe.numbers import trailing_zeros

from routelab.engines.cpu.compiling import helper, kernel
from routelab.engines.cpu.strips import STRIP, add_scaled, load_strip, store_strip, zero_strip
from routelab.engines.cpu.vectors import LANES, first_lane, lane_bits, load, maximum, splat, store

WORD = 64
CHUNK = 256  # results that share one copy of a block into the first-level cache


@helper
def _transpose_bits(words: Any, out: Any) -> None:
    """Of a square of WORD x WORD bits, by swapping ever smaller corners."""
    for at in range(WORD):
        out[at] = words[at] if at < len(words) else np.uint64(0)
    side, low = WORD // 2, np.uint64(2 ** (WORD // 2) - 1)
    while side:
        for pair in range(WORD // 2):
            upper = pair + (pair & -side)
            swapped = ((out[upper] >> np.uint64(side)) ^ out[upper + side]) & low
            out[upper] ^= swapped << np.uint64(side)
            out[upper + side] ^= swapped
        side //= 2
        low ^= low << np.uint64(side)


@kernel("f4[3] f4[2] u8[2] u8[2]")
def activate(threads: int, hidden: Any, bias: Any, by_row: Any, by_unit: Any) -> None:
    """Adds the bias and applies the ReLU in place."""
    for thread in prange(threads):
        for block in range(np.int64(thread), len(by_unit), threads):
            for row in range(block * WORD, min(len(hidden), (block + 1) * WORD)):
                for units in range(len(by_row)):
                    word = np.uint64(0)
                    for offset in range(WORD // LANES):
                        at = units * (WORD // LANES) + offset
                        value = maximum(load(hidden, (row, at)) + load(bias, at), 0)
                        store(hidden, (row, at), value)
                        word |= np.uint64(lane_bits(value)) << np.uint64(offset * LANES)
                    by_row[units, row] = word
            for units in range(len(by_row)):
                _transpose_bits(by_row[units, block * WORD :], by_unit[block, units * WORD :])


@helper
def _add_picked(word: Any, factors: Any, first: Any, step: Any, block: Any, strip: Any) -> Any:
    """Returns the strip plus the picked rows of the block, each times its factor, and the factors' sum."""
    total = splat(0)
    while word:
        k = trailing_zeros(word)
        word &= word - np.uint64(1)
        factor = splat(factors[first + k * step])
        strip, total = add_scaled(block, k * np.uint64(STRIP), factor, strip), total + factor
    return strip, first_lane(total)


@kernel("u8[2] f4[1] u8 u8 f4[3] f4[3] f4[1]")
def sparse_product(
    threads: int, words: Any, left: Any, row_step: int, inner_step: int, right: Any, out: Any, totals: Any
) -> None:
    """out[m] = the sum of left[m * row_step + k * inner_step] * right[k], over the k set in words[:, m].

    Those entries of `left` are also added to totals[m].
    """
    for thread in prange(threads):
        block = np.empty((WORD * STRIP, LANES), np.float32)
        part: Any = np.int64(thread)
        first, last = part * len(out) // threads, (part + 1) * len(out) // threads
        for start in range(first, last, CHUNK):
            for inner in range(len(words)):
                for column in range(0, out.shape[1], STRIP):
                    for k in range(min(WORD, len(right) - inner * WORD)):
                        store_strip(block, k * STRIP, load_strip(right, (inner * WORD + k, column)))
                    for m in range(start, min(last, start + CHUNK)):
                        at = np.uint64(m) * row_step + np.uint64(inner * WORD) * inner_step
                        strip = load_strip(out, (m, column)) if inner else zero_strip()
                        strip, total = _add_picked(words[inner, m], left, at, inner_step, block, strip)
                        store_strip(out, (m, column), strip)
                        if column == 0:
                            totals[m] += total
