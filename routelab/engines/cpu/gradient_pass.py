"""Turns the records of the sampling pass into the gradients of its tables.

As in the sampling pass, a call without `keys`, or with no group in `table`, does one half of the work.
`d_glimpses` then leads from the second half to the first.
"""

from typing import Any

import numpy as np
from numba import prange

from routelab.engines.cpu.attention_kernels import row_sum
from routelab.engines.cpu.attention_weights import copy_vectors, exponentiate, masked_scores, scale_vectors
from routelab.engines.cpu.compiling import inlined, kernel
from routelab.engines.cpu.masks import list_open, list_union
from routelab.engines.cpu.products import TILE_HEIGHT, multiply, multiply_and_add, padded, transposed
from routelab.engines.cpu.records import BARRED, EXTRA_ROW, EXTRA_WEIGHTS, ROW, offsets
from routelab.engines.cpu.vectors import (
    LANES,
    LOG2_E,
    at_least,
    lane_max,
    load,
    maximum,
    prefetch,
    splat,
    store,
    where,
)

BLOCK = 2 * TILE_HEIGHT  # moves of one trajectory, which allow mostly the same nodes
NEGLIGIBLE = 1e-6  # of a move's largest d_logit: about the rounding error of its sum with the others


@inlined
def _list_weighted(weights: Any, places: Any) -> Any:
    """Writes the trajectories and the moves whose weight is not zero. Returns their count."""
    count = 0
    for t in range(weights.shape[0]):
        for move in range(weights.shape[1]):
            places[0, count], places[1, count] = t, move
            count += weights[t, move] != 0
    return count


@inlined
def _unpack(recorded: Any, weight: Any, d_logits: Any, mask: Any, matters: Any) -> None:
    """From a record's d_logits: those times the move's weight, the mask, and which are not negligible."""
    largest = splat(0)
    for vector in range(len(d_logits)):
        is_barred = at_least(load(recorded, vector), BARRED)
        d_logit = where(is_barred, 0, load(recorded, vector) * weight)
        store(d_logits, vector, d_logit)
        store(mask, vector, 1 - is_barred)
        largest = maximum(largest, maximum(d_logit, 0 - d_logit))
    limit = NEGLIGIBLE * lane_max(largest)
    for vector in range(len(d_logits)):
        d_logit = load(d_logits, vector)
        store(matters, vector, 1 - at_least(limit, maximum(d_logit, 0 - d_logit)))


@inlined
def _add_bias_gradients(header: Any, d_logits: Any, d_bias: Any) -> None:
    row = int(header[ROW]) if len(d_bias) > 1 else 0
    for vector in range(len(d_logits)):
        store(d_bias, (row, vector), load(d_bias, (row, vector)) + load(d_logits, vector))
    for scalar in range(len(header) - EXTRA_WEIGHTS if len(d_bias) > 1 else 0):
        for vector in range(len(d_logits)):
            at = (int(header[EXTRA_ROW]) + scalar, vector)
            store(d_bias, at, load(d_bias, at) + load(d_logits, vector) * header[EXTRA_WEIGHTS + scalar])


@inlined
def _add_score_gradients(
    header: Any, d_table: Any, mean: Any, nodes: Any, attention: Any, d_attention: Any
) -> None:
    """Overwrites `d_attention`."""
    d_own, d_extras = d_table[int(header[ROW])], d_table[int(header[EXTRA_ROW]) :]
    d_extra, weight = d_extras[0], splat(header[EXTRA_WEIGHTS])
    for node in nodes:
        d_score = load(attention, node) * (load(d_attention, node) - mean) * (1 / LOG2_E)
        store(d_attention, node, d_score)
        store(d_own, node, load(d_own, node) + d_score)
        store(d_extra, node, load(d_extra, node) + d_score * weight)
    for scalar in range(1, len(header) - EXTRA_WEIGHTS):
        d_extra, weight = d_extras[scalar], splat(header[EXTRA_WEIGHTS + scalar])
        for node in nodes:
            store(d_extra, node, load(d_extra, node) + load(d_attention, node) * weight)


@kernel("f4[5] f4[4] f4[4] f4[5] i8 f4[3] f4[5] f4[4] f4[4] f4[4] f4[5]")
def add_gradients(
    threads: int,
    table: Any,
    values: Any,
    keys: Any,  # laid out like the values
    records: Any,
    scalars: int,
    # (instance, trajectory, move): the loss's derivative by each log-probability; zero without a record
    weights: Any,
    d_table: Any,
    d_values: Any,
    d_keys: Any,
    d_bias: Any,
    d_glimpses: Any,  # (instance, trajectory, move, channel, lane); empty for whole moves
) -> None:
    instances, size, width, _ = values.shape
    groups, vectors = table.shape[1], -(-size // LANES)
    channels = width // max(groups, 1)
    tops, scales, glimpse_start, d_logits_start = offsets(scalars, groups, width)
    headers = records.reshape((*records.shape[:3], records.shape[3] * LANES))[..., : EXTRA_WEIGHTS + scalars]
    for thread in prange(threads):
        places, counts = (
            np.empty((2, weights.shape[1] * weights.shape[2]), np.int64),
            np.empty(BLOCK, np.int64),
        )
        listed = np.empty((BLOCK + 1, (vectors + 1) * LANES), np.uint32)  # the last is for a union
        masks, matters = (
            np.empty((BLOCK, vectors, LANES), np.float32),
            np.empty((BLOCK, vectors, LANES), np.float32),
        )
        d_logits = np.zeros((BLOCK, vectors, LANES), np.float32)
        flat_d_logits, no_penalties = d_logits.reshape((BLOCK, vectors * LANES)), np.zeros(size, np.float32)
        glimpse = np.empty((BLOCK, width, LANES), np.float32)
        d_glimpse = np.zeros((BLOCK, width, LANES), np.float32)
        attention = np.empty((BLOCK, size, LANES), np.float32)
        d_attention = np.empty((BLOCK, size, LANES), np.float32)
        for i in range(np.int64(thread), instances, threads):
            total, stop = _list_weighted(weights[i], places), 0
            while stop < total:
                start, t = stop, places[0, stop]
                while stop < min(total, start + BLOCK) and places[0, stop] == t:
                    stop += 1
                taken, block = places[1, start:stop], stop - start
                for row, move in enumerate(taken):
                    record = records[i, move, t]
                    copy_vectors(glimpse[row], record[glimpse_start:d_logits_start])
                    _unpack(
                        record[d_logits_start:],
                        weights[i, t, move],
                        d_logits[row],
                        masks[row],
                        matters[row],
                    )
                if keys.size:
                    for row, move in enumerate(taken):
                        _add_bias_gradients(headers[i, move, t], d_logits[row], d_bias[i])
                    # A confident policy gives few actions a d_logit.
                    union = listed[BLOCK, : list_union(matters[:block], listed[BLOCK])]
                    multiply(d_glimpse, flat_d_logits, keys[i], padded(block), padded(width), union)
                    multiply_and_add(
                        d_keys[i], transposed(flat_d_logits), glimpse, union, padded(width), block
                    )
                for row, move in enumerate(taken[: block if d_glimpses.size else 0]):
                    if keys.size:
                        copy_vectors(d_glimpses[i, t, move], d_glimpse[row])
                    else:
                        copy_vectors(d_glimpse[row], d_glimpses[i, t, move])

                union = listed[BLOCK, : list_union(masks[:block], listed[BLOCK])]
                for row in range(block):
                    counts[row] = list_open(masks[row], listed[row])
                for group in range(groups):
                    first, scores = group * channels, table[i, group]
                    for row, move in enumerate(taken):
                        header, nodes = headers[i, move, t], listed[row, : counts[row]]
                        coming = min(stop + row, total - 1)
                        for vector in range(0, records.shape[3], 2):
                            prefetch(records[i, places[1, coming], places[0, coming]], vector)
                        for node in union:
                            store(attention, (row, node), splat(0))
                        own, extras = scores[int(header[ROW])], scores[int(header[EXTRA_ROW]) :]
                        masked_scores(
                            own, extras, header[EXTRA_WEIGHTS:], no_penalties, nodes, attention[row]
                        )
                        exponentiate(
                            attention[row],
                            load(records[i, move, t], tops + group),
                            nodes,
                            d_table[i, group, int(header[ROW])],
                        )
                        # Cheaper than normalising the attention, and every use multiplies the two.
                        scale_vectors(
                            d_glimpse[row, first:], channels, load(records[i, move, t], scales + group)
                        )
                    d_part, part, d_sums = (
                        d_glimpse[:, first:],
                        values[i, :, first:],
                        d_values[i, :, first:],
                    )
                    multiply_and_add(d_sums, transposed(attention), d_part, union, padded(channels), block)
                    multiply(d_attention, d_part, transposed(part), padded(block), union, channels)
                    for row, move in enumerate(taken):
                        header, nodes = headers[i, move, t], listed[row, : counts[row]]
                        mean = row_sum(glimpse[row, first:], d_glimpse[row, first:], channels)
                        _add_score_gradients(
                            header, d_table[i, group], mean, nodes, attention[row], d_attention[row]
                        )
