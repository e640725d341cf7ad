"""Turns the records of the sampling pass into the gradients of its tables.

As in the sampling pass, a call without `keys`, or with no group in `table`, does one half of the work.
`d_glimpses` then leads from the second half to the first.
"""

from typing import Any

import numpy as np
from numba import prange

from routelab.engines.cpu.attention_kernels import row_sum
from routelab.engines.cpu.attention_weights import (
    add_later_scalars,
    attention_weights,
    copy_vectors,
    scale_vectors,
)
from routelab.engines.cpu.compiling import helper, kernel
from routelab.engines.cpu.masks import clear, list_open, unite
from routelab.engines.cpu.products import TILE_HEIGHT, multiply, multiply_and_add, padded, transposed
from routelab.engines.cpu.records import BARRED, EXTRA_ROW, EXTRA_WEIGHTS, NO_CHOICE, ROW, offsets
from routelab.engines.cpu.vectors import LANES, LOG2_E, differs, load, splat, store, where

BLOCK = 2 * TILE_HEIGHT  # consecutive moves of a trajectory, which allow nearly the same nodes


@helper
def _unpack(record: Any, weight: Any, glimpse: Any, d_logits: Any, mask: Any) -> None:
    """From a record's glimpse onwards: the glimpse, d_logits times the move's weight, and the mask."""
    copy_vectors(glimpse, record[: len(glimpse)])
    for vector in range(len(d_logits)):
        recorded = load(record, len(glimpse) + vector)
        is_open = differs(recorded, BARRED)
        store(d_logits, vector, where(is_open, recorded * weight, 0))
        store(mask, vector, is_open)


@helper
def _add_bias_gradients(header: Any, d_logits: Any, d_bias: Any) -> None:
    row = int(header[ROW]) if len(d_bias) > 1 else 0
    for vector in range(len(d_logits)):
        store(d_bias, (row, vector), load(d_bias, (row, vector)) + load(d_logits, vector))
    for scalar in range(len(header) - EXTRA_WEIGHTS if len(d_bias) > 1 else 0):
        for vector in range(len(d_logits)):
            at = (int(header[EXTRA_ROW]) + scalar, vector)
            store(d_bias, at, load(d_bias, at) + load(d_logits, vector) * header[EXTRA_WEIGHTS + scalar])


@helper
def _attend_again(
    header: Any, table: Any, top: Any, nodes: Any, summed: Any, attention: Any, row: int
) -> None:
    scores, extras = table[int(header[ROW])], table[int(header[EXTRA_ROW]) :]
    if len(header) > EXTRA_WEIGHTS + 1:
        add_later_scalars(scores, extras, header[EXTRA_WEIGHTS:], nodes, summed)
        scores = summed
    attention_weights(scores, extras[0], header[EXTRA_WEIGHTS], top, nodes, attention, row)


@helper
def _add_score_gradients(
    header: Any, d_table: Any, mean: Any, nodes: Any, attention: Any, d_attention: Any, row: int
) -> None:
    d_scores, d_extra = d_table[int(header[ROW])], d_table[int(header[EXTRA_ROW])]
    extra_scale = splat(header[EXTRA_WEIGHTS] / LOG2_E)
    for node in nodes:
        d_score = load(attention, (node, row)) * (load(d_attention, (node, row)) - mean)
        store(d_scores, node, load(d_scores, node) + d_score * (1 / LOG2_E))
        store(d_extra, node, load(d_extra, node) + d_score * extra_scale)
    for scalar in range(1, len(header) - EXTRA_WEIGHTS):
        d_extra = d_table[int(header[EXTRA_ROW]) + scalar]
        extra_scale = splat(header[EXTRA_WEIGHTS + scalar] / LOG2_E)
        for node in nodes:
            d_score = load(attention, (node, row)) * (load(d_attention, (node, row)) - mean)
            store(d_extra, node, load(d_extra, node) + d_score * extra_scale)


@kernel("f4[5] f4[4] f4[4] f4[5] i8 f4[3] f4[5] f4[4] f4[4] f4[4] f4[5]")
def add_gradients(
    threads: int,
    table: Any,
    values: Any,
    keys: Any,  # laid out like the values
    records: Any,
    scalars: int,
    weights: Any,  # (instance, trajectory, move): the loss's derivative by each chosen log-probability
    d_table: Any,
    d_values: Any,
    d_keys: Any,
    d_bias: Any,
    d_glimpses: Any,  # (instance, trajectory, move, channel, lane); empty for whole moves
) -> None:
    instances, size, width, _ = values.shape
    groups, vectors = table.shape[1], -(-size // LANES)
    channels = width // max(groups, 1)
    tops, scales, glimpse_start, _ = offsets(scalars, groups, width)
    headers = records.reshape((*records.shape[:3], records.shape[3] * LANES))[..., : EXTRA_WEIGHTS + scalars]
    for thread in prange(threads):
        moves, counts = np.empty(weights.shape[2], np.int64), np.empty(BLOCK, np.int64)
        listed = np.empty((BLOCK + 1, (vectors + 1) * LANES), np.uint32)
        masks = np.empty((BLOCK + 1, vectors, LANES), np.float32)  # the last is the block's union
        d_logits = np.zeros((BLOCK, vectors, LANES), np.float32)
        flat_d_logits = d_logits.reshape((BLOCK, vectors * LANES))
        glimpse = np.empty((BLOCK, width, LANES), np.float32)
        d_glimpse = np.zeros((BLOCK, width, LANES), np.float32)
        attention = np.empty((size, BLOCK, LANES), np.float32)
        d_attention = np.empty((size, BLOCK, LANES), np.float32)
        summed = np.empty((size, LANES), np.float32)
        for i in range(np.int64(thread), instances, threads):
            for t in range(weights.shape[1]):
                log, count = records[i, t], 0
                for move in range(weights.shape[2]):
                    moves[count] = move
                    count += weights[i, t, move] != 0 and log[move, 0, ROW] != NO_CHOICE
                for start in range(0, count, BLOCK):
                    block = min(BLOCK, count - start)
                    clear(masks[BLOCK])
                    for row in range(block):
                        move = moves[start + row]
                        record, weight = log[move, glimpse_start:], weights[i, t, move]
                        _unpack(record, weight, glimpse[row], d_logits[row], masks[row])
                        if keys.size:
                            _add_bias_gradients(headers[i, t, move], d_logits[row], d_bias[i])
                    for row in range(block):
                        counts[row] = list_open(masks[row], listed[row])
                        unite(masks[BLOCK], masks[row])
                    union = listed[BLOCK, : list_open(masks[BLOCK], listed[BLOCK])]
                    if keys.size:
                        multiply(d_glimpse, flat_d_logits, keys[i], padded(block), padded(width), union)
                        multiply_and_add(
                            d_keys[i], transposed(flat_d_logits), glimpse, union, padded(width), block
                        )
                    for row in range(block if d_glimpses.size else 0):
                        if keys.size:
                            copy_vectors(d_glimpses[i, t, moves[start + row]], d_glimpse[row])
                        else:
                            copy_vectors(d_glimpse[row], d_glimpses[i, t, moves[start + row]])

                    for group in range(groups):
                        first = group * channels
                        for node in union:
                            for row in range(BLOCK):
                                store(attention, (node, row), splat(0))
                        for row in range(block):
                            record, nodes = log[moves[start + row]], listed[row, : counts[row]]
                            top, scale = load(record, tops + group), load(record, scales + group)
                            header = headers[i, t, moves[start + row]]
                            _attend_again(header, table[i, group], top, nodes, summed, attention, row)
                            # Cheaper than normalising the attention, and every use multiplies the two.
                            scale_vectors(d_glimpse[row, first:], channels, scale)
                        d_part, d_sums = d_glimpse[:, first:], d_values[i, :, first:]
                        multiply_and_add(d_sums, attention, d_part, union, padded(channels), block)
                        multiply(
                            d_attention,
                            values[i, :, first:],
                            transposed(d_part),
                            union,
                            padded(block),
                            channels,
                        )
                        for row in range(block):
                            header, nodes = headers[i, t, moves[start + row]], listed[row, : counts[row]]
                            mean = row_sum(glimpse[row, first:], d_glimpse[row, first:], channels)
                            _add_score_gradients(
                                header, d_table[i, group], mean, nodes, attention, d_attention, row
                            )
