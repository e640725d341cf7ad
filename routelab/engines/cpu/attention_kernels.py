"""The encoder's self-attention and the decoder's score table, one instance at a time."""

from typing import Any

import numpy as np
from numba import prange

from routelab.engines.cpu.compiling import helper, kernel
from routelab.engines.cpu.products import TILE_HEIGHT, multiply, padded, transposed
from routelab.engines.cpu.vectors import LANES, LOG2_E, exp2, load, maximum, splat, store

BLOCK = TILE_HEIGHT  # query rows whose scores stay in the first-level cache


@helper
def row_sum(mixed: Any, d_mixed: Any, channels: int) -> Any:
    """D = rowsum(dO * O), as in FlashAttention."""
    mean = splat(0)
    for channel in range(channels):
        mean = mean + load(mixed, channel) * load(d_mixed, channel)
    return mean


@helper
def _softmax(scores: Any) -> None:
    """In place, with scores in powers of two."""
    top = splat(-np.inf)
    for node in range(len(scores)):
        top = maximum(top, load(scores, node))
    total = splat(0)
    for node in range(len(scores)):
        weight = exp2(load(scores, node) - top)
        store(scores, node, weight)
        total = total + weight
    scale = 1 / total
    for node in range(len(scores)):
        store(scores, node, load(scores, node) * scale)


@helper
def _softmax_backward(attention: Any, gradient: Any, mean: Any) -> None:
    for node in range(len(attention)):
        store(gradient, node, load(attention, node) * (load(gradient, node) - mean) * (1 / LOG2_E))


@helper
def _add_distances(scores: Any, distances: Any, slope: Any) -> None:
    for node in range(len(scores)):
        store(scores, node, load(scores, node) + slope * distances[node])


@helper
def _add_slope_gradient(d_slopes: Any, group: int, d_scores: Any, distances: Any) -> None:
    total = load(d_slopes, group)
    for node in range(len(d_scores)):
        total = total + load(d_scores, node) * distances[node]
    store(d_slopes, group, total)


@helper
def _layout(projected: Any, mixed: Any, groups: int, group: int) -> Any:
    """A group's channel counts for keys and values, and where its queries, keys and values start."""
    channels = mixed.shape[2] // groups
    width = (projected.shape[2] // groups - channels) // 2
    return width, channels, group * width, (groups + group) * width, 2 * groups * width + group * channels


@kernel("f4[4] f4[3] f4[2] f4[5] f4[4]")
def attend(threads: int, projected: Any, distances: Any, slopes: Any, attention: Any, mixed: Any) -> None:
    """`projected` holds queries, keys and values side by side. `attention` is kept unless it is empty.

    Unless `distances` is empty, each times its head's (group, lane) slope is added to the scores.
    """
    instances, nodes, groups = len(mixed), mixed.shape[1], attention.shape[1]
    for thread in prange(threads):
        scratch = np.empty((BLOCK, nodes, LANES), np.float32)
        for i in range(np.int64(thread), instances, threads):
            for group in range(groups):
                width, channels, query, key, value = _layout(projected, mixed, groups, group)
                keys, values = projected[i, :, key:], projected[i, :, value:]
                for start in range(0, nodes, BLOCK):
                    block = min(BLOCK, nodes - start)
                    scores = attention[i, group, start:] if attention.size else scratch
                    multiply(scores, projected[i, start:, query:], transposed(keys), block, nodes, width)
                    for row in range(block):
                        if distances.size:
                            _add_distances(scores[row], distances[i, start + row], load(slopes, group))
                        _softmax(scores[row])
                    multiply(
                        mixed[i, start:, group * channels :], scores, values, block, padded(channels), nodes
                    )


@kernel("f4[4] f4[3] f4[5] f4[4] f4[4] f4[4] f4[3]")
def attend_backward(
    threads: int,
    projected: Any,
    distances: Any,
    attention: Any,
    mixed: Any,
    d_mixed: Any,
    d_projected: Any,
    d_slopes: Any,
) -> None:
    instances, nodes, groups = len(mixed), mixed.shape[1], attention.shape[1]
    for thread in prange(threads):
        d_scores = np.empty((nodes, nodes, LANES), np.float32)
        for i in range(np.int64(thread), instances, threads):
            for group in range(groups):
                width, channels, query, key, value = _layout(projected, mixed, groups, group)
                inputs, d_inputs, weights = projected[i], d_projected[i], attention[i, group]
                out, d_out = mixed[i, :, group * channels :], d_mixed[i, :, group * channels :]
                multiply(d_inputs[:, value:], transposed(weights), d_out, nodes, padded(channels), nodes)
                for start in range(0, nodes, BLOCK):
                    block, d_block = min(BLOCK, nodes - start), d_scores[start:]
                    multiply(d_block, d_out[start:], transposed(inputs[:, value:]), block, nodes, channels)
                    for row in range(start, start + block):
                        _softmax_backward(
                            weights[row], d_scores[row], row_sum(out[row], d_out[row], channels)
                        )
                        if distances.size:
                            _add_slope_gradient(d_slopes[i], group, d_scores[row], distances[i, row])
                    multiply(d_inputs[start:, query:], d_block, inputs[:, key:], block, padded(width), nodes)
                multiply(
                    d_inputs[:, key:], transposed(d_scores), inputs[:, query:], nodes, padded(width), nodes
                )


@kernel("f4[4] f4[4] f4[5]")
def score(threads: int, queries: Any, keys: Any, table: Any) -> None:
    instances, groups, rows, actions, _ = table.shape
    width = keys.shape[2] // groups
    for thread in prange(threads):
        for i in range(np.int64(thread), instances, threads):
            for group in range(groups):
                first = group * width
                multiply(
                    table[i, group],
                    queries[i, :, first:],
                    transposed(keys[i, :, first:]),
                    rows,
                    actions,
                    width,
                )


@kernel("f4[4] f4[4] f4[5] f4[4] f4[4]")
def score_backward(threads: int, queries: Any, keys: Any, d_table: Any, d_queries: Any, d_keys: Any) -> None:
    instances, groups, rows, actions, _ = d_table.shape
    width = keys.shape[2] // groups
    for thread in prange(threads):
        for i in range(np.int64(thread), instances, threads):
            for group in range(groups):
                first, d_scores = group * width, d_table[i, group]
                multiply(d_queries[i, :, first:], d_scores, keys[i, :, first:], rows, padded(width), actions)
                multiply(
                    d_keys[i, :, first:],
                    transposed(d_scores),
                    queries[i, :, first:],
                    actions,
                    padded(width),
                    rows,
                )
