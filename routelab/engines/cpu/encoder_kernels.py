"""Self-attention, instance norm and the decoder's score table, one instance at a time."""

import math
from typing import Any

import numpy as np
from numba import prange

from routelab.engines.cpu.compiling import helper, kernel
from routelab.engines.cpu.products import multiply, transposed
from routelab.engines.cpu.vectors import LANES, exp2, load, maximum, splat, sqrt, store
from routelab.policy.encoder import NORM_EPSILON

BLOCK = 6  # query rows whose scores stay in the first-level cache
LANED = "float32[:, :, :, ::1]"  # (instance, row, column, lane)
ROWS = "float32[:, :, ::1]"  # (instance, node, channel)


@helper
def _softmax(scores: Any) -> None:
    """In place over the rows of (node, lane), with scores in powers of two."""
    for lane in range(0, scores.shape[1], LANES):
        top = splat(-np.inf)
        for node in range(len(scores)):
            top = maximum(top, load(scores, (node, lane)))
        total = splat(0)
        for node in range(len(scores)):
            share = exp2(load(scores, (node, lane)) - top)
            store(scores, (node, lane), share)
            total = total + share
        scale = 1 / total
        for node in range(len(scores)):
            store(scores, (node, lane), load(scores, (node, lane)) * scale)


@helper
def _softmax_backward(shares: Any, gradient: Any, mixed: Any, d_mixed: Any) -> None:
    for lane in range(0, shares.shape[1], LANES):
        mean = splat(0)
        for channel in range(len(mixed)):
            mean = mean + load(mixed, (channel, lane)) * load(d_mixed, (channel, lane))
        for node in range(len(shares)):
            at = (node, lane)
            store(gradient, at, load(shares, at) * (load(gradient, at) - mean) * math.log(2))


@kernel(f"{LANED}, {LANED}, {LANED}")
def attend(threads: int, projected: Any, shares: Any, mixed: Any) -> None:
    """`projected` holds queries, keys and values side by side. `shares` is kept unless it is empty."""
    instances, nodes, channels, lanes = mixed.shape
    width = (projected.shape[2] - channels) // 2
    for thread in prange(threads):
        scratch = np.empty((BLOCK, nodes, lanes), np.float32)
        for i in range(np.int64(thread), instances, threads):
            keys, values = projected[i, :, width:], projected[i, :, 2 * width :]
            for start in range(0, nodes, BLOCK):
                block = min(BLOCK, nodes - start)
                scores = shares[i, start:] if shares.size else scratch
                multiply(scores, projected[i, start:], transposed(keys), block, nodes, width)
                for row in range(block):
                    _softmax(scores[row])
                multiply(mixed[i, start:], scores, values, block, channels, nodes)


@kernel(f"{LANED}, {LANED}, {LANED}, {LANED}, {LANED}")
def attend_backward(
    threads: int, projected: Any, shares: Any, mixed: Any, d_mixed: Any, d_projected: Any
) -> None:
    instances, nodes, channels, lanes = mixed.shape
    width = (projected.shape[2] - channels) // 2
    for thread in prange(threads):
        d_scores = np.empty((nodes, nodes, lanes), np.float32)
        for i in range(np.int64(thread), instances, threads):
            keys, values = projected[i, :, width:], projected[i, :, 2 * width :]
            multiply(
                d_projected[i, :, 2 * width :], transposed(shares[i]), d_mixed[i], nodes, channels, nodes
            )
            for start in range(0, nodes, BLOCK):
                block = min(BLOCK, nodes - start)
                multiply(d_scores[start:], d_mixed[i, start:], transposed(values), block, nodes, channels)
                for row in range(start, start + block):
                    _softmax_backward(shares[i, row], d_scores[row], mixed[i, row], d_mixed[i, row])
                multiply(d_projected[i, start:], d_scores[start:], keys, block, width, nodes)
            multiply(d_projected[i, :, width:], transposed(d_scores), projected[i], nodes, width, nodes)


@kernel("float32[:, :, :, :], float32[:, :, :, :], float32[:, :, :, :]")
def multiply_batches(threads: int, left: Any, right: Any, out: Any) -> None:
    for thread in prange(threads):
        for i in range(np.int64(thread), len(out), threads):
            multiply(out[i], left[i], right[i], out.shape[1], out.shape[2], left.shape[2])


@helper
def _normalise(update: Any, nodes: Any, weight: Any, bias: Any, scale: Any, out: Any) -> None:
    """Leaves the normalised sum in `update`."""
    count, width = nodes.shape
    for channel in range(0, width, LANES):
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
    count, width = normal.shape
    for channel in range(0, width, LANES):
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


@kernel(f"{ROWS}, {ROWS}, float32[::1], float32[::1], float32[:, ::1], {ROWS}")
def add_and_normalise(
    threads: int, update: Any, nodes: Any, weight: Any, bias: Any, scale: Any, out: Any
) -> None:
    for thread in prange(threads):
        for i in range(np.int64(thread), len(out), threads):
            _normalise(update[i], nodes[i], weight, bias, scale[i], out[i])


@kernel(f"{ROWS}, float32[:, ::1], float32[::1], {ROWS}, {ROWS}, {ROWS}")
def normalise_backward(
    threads: int, normal: Any, scale: Any, weight: Any, d_out: Any, d_sum: Any, d_affine: Any
) -> None:
    for thread in prange(threads):
        for i in range(np.int64(thread), len(normal), threads):
            _normalise_backward(normal[i], scale[i], weight, d_out[i], d_sum[i], d_affine[i])
