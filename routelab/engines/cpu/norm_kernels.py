"""A residual sum and its instance norm in one pass. Here the lanes hold eight channels."""

from typing import Any

import numpy as np
from numba import prange

from routelab.engines.cpu.compiling import helper, kernel
from routelab.engines.cpu.vectors import load, splat, sqrt, store
from routelab.policy.encoder import NORM_EPSILON


@helper
def _normalise(update: Any, nodes: Any, weight: Any, bias: Any, scale: Any, out: Any) -> None:
    """Leaves the normalised sum in `update`."""
    count, vectors, _ = nodes.shape
    for channel in range(vectors):
        total = splat(0)
        for node in range(count):
            value = load(update, (node, channel)) + load(nodes, (node, channel))
            store(update, (node, channel), value)
            total = total + value
        mean, squares = total / count, splat(0)
        for node in range(count):
            centred = load(update, (node, channel)) - mean
            squares = squares + centred * centred
        factor = 1 / sqrt(squares / count + NORM_EPSILON)
        store(scale, channel, factor)
        gain, shift = load(weight, channel), load(bias, channel)
        for node in range(count):
            normal = (load(update, (node, channel)) - mean) * factor
            store(update, (node, channel), normal)
            store(out, (node, channel), normal * gain + shift)


@helper
def _normalise_backward(normal: Any, scale: Any, weight: Any, d_out: Any, d_sum: Any, d_affine: Any) -> None:
    count, vectors, _ = normal.shape
    for channel in range(vectors):
        d_gain, d_shift = splat(0), splat(0)
        for node in range(count):
            d_gain = d_gain + load(d_out, (node, channel)) * load(normal, (node, channel))
            d_shift = d_shift + load(d_out, (node, channel))
        store(d_affine, (0, channel), d_gain)
        store(d_affine, (1, channel), d_shift)
        factor = load(scale, channel) * load(weight, channel)
        mean_gain, mean_shift = d_gain / count, d_shift / count
        for node in range(count):
            at = (node, channel)
            store(d_sum, at, (load(d_out, at) - mean_shift - load(normal, at) * mean_gain) * factor)


@kernel("f4[4] f4[4] f4[2] f4[2] f4[3] f4[4]")
def add_and_normalise(
    threads: int, update: Any, nodes: Any, weight: Any, bias: Any, scale: Any, out: Any
) -> None:
    for thread in prange(threads):
        for i in range(np.int64(thread), len(out), threads):
            _normalise(update[i], nodes[i], weight, bias, scale[i], out[i])


@kernel("f4[4] f4[3] f4[2] f4[4] f4[4] f4[4]")
def normalise_backward(
    threads: int, normal: Any, scale: Any, weight: Any, d_out: Any, d_sum: Any, d_affine: Any
) -> None:
    for thread in prange(threads):
        for i in range(np.int64(thread), len(normal), threads):
            _normalise_backward(normal[i], scale[i], weight, d_out[i], d_sum[i], d_affine[i])
