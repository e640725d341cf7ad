"""Puts trajectories with like masks side by side, so that their block works on fewer actions."""

from typing import Any

import numpy as np
from numba import prange
from numba.extending import intrinsic

from routelab.engines.cpu.compiling import kernel

CHUNK = 128  # trajectories ordered among themselves, which takes quadratic time
WORD = 64


@intrinsic
def _count_bits(typing: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@kernel("b1[3] i8[2]")
def order_by_masks(threads: int, allowed: Any, order: Any) -> None:
    """In the (instance, place) order, each trajectory is followed by the most like it of those left."""
    instances, trajectories, size = allowed.shape
    for thread in prange(threads):
        words = np.empty((trajectories, -(-size // WORD)), np.int64)
        for i in range(np.int64(thread), instances, threads):
            for t in range(trajectories):
                for at in range(words.shape[1]):
                    word = np.int64(0)
                    for bit, flag in enumerate(allowed[i, t, at * WORD : (at + 1) * WORD]):
                        word |= np.int64(flag) << bit
                    words[t, at] = word
            for place in range(1, trajectories):
                last, least, nearest = order[i, place - 1], size + 1, place
                for other in range(place, min(trajectories, (place // CHUNK + 1) * CHUNK)):
                    distance = 0
                    for at in range(words.shape[1]):
                        distance += _count_bits(words[last, at] ^ words[order[i, other], at])
                    if distance < least:
                        least, nearest = distance, other
                order[i, place], order[i, nearest] = order[i, nearest], order[i, place]
