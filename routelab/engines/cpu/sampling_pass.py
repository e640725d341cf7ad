"""Chooses one move for every trajectory. It sees tables and masks, and knows no problem's rules.

Per instance, `table` (group, query row, action, lane) holds attention scores in powers of two, `values`
is (action, channel, lane), and an action's fit is the glimpse times its key, plus its bias.
"""

from typing import Any

import numpy as np
from numba import prange

from routelab.engines.cpu.compiling import helper, kernel
from routelab.engines.cpu.masks import clear, list_open, read_flags, unite
from routelab.engines.cpu.products import TILE_HEIGHT, multiply, multiply_row, padded, transposed
from routelab.engines.cpu.records import BARRED, EXTRA_ROW, EXTRA_WEIGHT, NO_CHOICE, ROW, offsets
from routelab.engines.cpu.shares import attention_shares, scale_vectors
from routelab.engines.cpu.vectors import (
    LANES,
    LOG2_E,
    exp2,
    lane_max,
    lane_sum,
    load,
    maximum,
    minimum,
    prefetch,
    splat,
    store,
    where,
)

BLOCK = TILE_HEIGHT  # trajectories that share each load of a value or key
ALONE_COST = 2.25  # of an action for one trajectory by itself, against its part in a block


@helper
def _attend(scores: Any, extra: Any, weight: Any, nodes: Any, attention: Any, row: int) -> Any:
    """Unnormalised attention, into (node, row). Returns its top score and its scale."""
    top = splat(-np.inf)
    for node in nodes:
        top = maximum(top, load(scores, node) + weight * load(extra, node))
    return top, 1 / attention_shares(scores, extra, weight, top, nodes, attention, row)


@helper
def _fit_alone(glimpse: Any, keys: Any, nodes: Any, by_lane: Any, fits: Any) -> None:
    multiply_row(by_lane, glimpse, transposed(keys), 1, nodes, keys.shape[1])
    for node in nodes:
        fits[node] = lane_sum(load(by_lane, (0, node)))


@helper
def _logits(fits: Any, bias: Any, mask: Any, selectable: Any, sharpness: Any, logits: Any) -> Any:
    """Turns `fits` into their tanh. Returns the top logit."""
    for vector in range(len(mask)):
        store(fits, vector, exp2(minimum((load(fits, vector) + load(bias, vector)) * (2 * LOG2_E), 40)))
    top = splat(-np.inf)
    for vector in range(len(mask)):
        tanh = 1 - 2 / (load(fits, vector) + 1)
        logit = where(load(mask, vector) * load(selectable, vector), tanh * sharpness, -np.inf)
        store(fits, vector, tanh)
        store(logits, vector, logit)
        top = maximum(top, logit)
    return lane_max(top)


@helper
def _shares(logits: Any, top: Any, mask: Any, selectable: Any, shares: Any) -> Any:
    """Unnormalised probabilities. Returns their sum."""
    total = splat(0)
    for vector in range(len(mask)):
        share = exp2((load(logits, vector) - top) * LOG2_E) * (load(mask, vector) * load(selectable, vector))
        store(shares, vector, share)
        total = total + share
    return lane_sum(total)


@helper
def _first_at_least(numbers: Any, nodes: Any, target: Any, cumulative: bool) -> Any:
    """Rounding or a NaN may leave the target unreached; the move is legal even so."""
    value = np.float32(0)
    for node in nodes:
        value = value + numbers[node] if cumulative else numbers[node]
        if value >= target:
            return node
    return nodes[-1]


@helper
def _record(record: Any, softmax: Any, glimpse: Any, mask: Any, tanhs: Any, shares: Any, scale: Any) -> None:
    """`shares` have had their sum taken from the chosen action's."""
    tops, _, glimpse_start, slopes = offsets(len(softmax) // 2, len(glimpse))
    for vector in range(len(softmax)):
        store(record, tops + vector, load(softmax, vector))
    for channel in range(len(glimpse)):
        store(record, glimpse_start + channel, load(glimpse, channel))
    for vector in range(len(mask)):
        slope = load(shares, vector) * (load(tanhs, vector) * load(tanhs, vector) - 1) * scale
        store(record, slopes + vector, where(load(mask, vector), slope, BARRED))


@kernel("f4[5] f4[4] f4[4] f4[4] f4[3] i8[2] i8[2] f4[2] b1[3] f4[2] i8 f4 i8[2] f4[2] f4[3] f4[5] i8")
def choose_moves(
    threads: int,
    table: Any,
    values: Any,
    keys: Any,  # laid out like the values
    turned_keys: Any,  # (instance, action // LANES, channel * lane, action % LANES)
    bias: Any,  # (instance, action // LANES, action % LANES)
    rows: Any,
    extra_rows: Any,
    extra_weights: Any,
    allowed: Any,
    draws: Any,  # empty for the likeliest move
    choices: int,
    sharpness: float,  # the logit clip over the temperature
    actions: Any,
    chosen_log_probabilities: Any,  # only with records
    log_probabilities: Any,  # empty unless wanted
    records: Any,  # (instance, trajectory, move, vector, lane); empty without a gradient
    move: int,
) -> None:
    instances, trajectories, size = allowed.shape
    groups, vectors, width = table.shape[1], bias.shape[1], values.shape[2]
    channels = width // groups
    for thread in prange(threads):
        members, counts = np.empty(BLOCK, np.int64), np.empty(BLOCK, np.int64)
        listed = np.empty((BLOCK + 1, (vectors + 1) * LANES), np.uint32)
        masks = np.zeros((BLOCK + 1, vectors, LANES), np.float32)  # the last is the block's union
        selectable = (np.arange(vectors * LANES) < choices).astype(np.float32).reshape((vectors, LANES))
        attention = np.empty((size, BLOCK, LANES), np.float32)
        softmax = np.empty((BLOCK, 2 * groups, LANES), np.float32)  # tops, then scales
        glimpse = np.zeros((BLOCK, width, LANES), np.float32)
        flat_glimpse = glimpse.reshape((BLOCK, width * LANES))
        fits = np.zeros((BLOCK, vectors, LANES), np.float32)
        flat_fits, by_lane = fits.reshape((BLOCK, vectors * LANES)), np.empty((1, size, LANES), np.float32)
        logits, shares = np.empty_like(selectable), np.empty_like(selectable)
        flat_logits, flat_shares = logits.reshape(-1), shares.reshape(-1)
        tour = np.int64(thread) * instances * trajectories // threads
        last = (np.int64(thread) + 1) * instances * trajectories // threads
        while tour < last:
            # Gather the instance's next trajectories that have a choice.
            i, count = tour // trajectories, 0
            clear(masks[BLOCK])
            while count < BLOCK and tour < min(last, (i + 1) * trajectories):
                t = tour - i * trajectories
                tour += 1
                read_flags(allowed[i, t], masks[count])
                members[count], counts[count] = t, list_open(masks[count], listed[count])
                if counts[count] > 1:
                    unite(masks[BLOCK], masks[count])
                    count += 1
                    continue
                actions[i, t], chosen_log_probabilities[i, t] = listed[count, 0], 0
                if log_probabilities.size:
                    log_probabilities[i, t, listed[count, 0]] = 0
                if records.size:
                    records[i, t, move, 0, ROW] = NO_CHOICE

            union = listed[BLOCK, : list_open(masks[BLOCK], listed[BLOCK])]
            # Late in a tour few actions are open, and the block's trajectories share few of them.
            open_actions = 0
            for row in range(count):
                open_actions += counts[row]
            alone = open_actions * ALONE_COST < BLOCK * len(union)
            for group in range(groups):
                scores, first = table[i, group], group * channels
                part = values[i, :, first:]
                for node in union[: 0 if alone else len(union)]:
                    for row in range(BLOCK):
                        store(attention, (node, row), splat(0))
                for row in range(count):
                    t, nodes = members[row], listed[row, : counts[row]]
                    own, extra = scores[rows[i, t]], scores[extra_rows[i, t]]
                    top_score, scale = _attend(own, extra, extra_weights[i, t], nodes, attention, row)
                    store(softmax, (row, group), top_score)
                    store(softmax, (row, groups + group), scale)
                    for vector in range(0, records.shape[3] if records.size else 0, 2):
                        prefetch(records[i, t, move], vector)
                    if alone:
                        column = transposed(attention[:, row:])
                        multiply_row(glimpse[row:, first:], column, part, 1, channels, nodes)
                if not alone:
                    columns = transposed(attention)
                    multiply(glimpse[:, first:], columns, part, padded(count), padded(channels), union)
                for row in range(count):
                    scale_vectors(glimpse[row, first:], channels, load(softmax, (row, groups + group)))
            if open_actions * ALONE_COST < BLOCK * size:
                for row in range(count):
                    _fit_alone(glimpse[row:], keys[i], listed[row, : counts[row]], by_lane, flat_fits[row])
            else:  # here the lanes hold eight actions
                multiply(
                    fits, flat_glimpse, transposed(turned_keys[i]), padded(count), vectors, width * LANES
                )

            for row in range(count):
                t, mask = members[row], masks[row]
                nodes = listed[row, : counts[row] - (listed[row, counts[row] - 1] >= choices)]
                top = _logits(fits[row], bias[i], mask, selectable, sharpness, logits)
                total = _shares(logits, top, mask, selectable, shares)
                if draws.size:
                    action = _first_at_least(flat_shares, nodes, draws[i, t] * total, True)
                else:
                    action = _first_at_least(flat_logits, nodes, top, False)
                actions[i, t] = action
                if log_probabilities.size:
                    normaliser = top + np.log(total)
                    for choice in nodes:
                        log_probabilities[i, t, choice] = flat_logits[choice] - normaliser
                if records.size:
                    chosen_log_probabilities[i, t] = flat_logits[action] - top - np.log(total)
                    record = records[i, t, move]
                    record[0, ROW], record[0, EXTRA_ROW] = rows[i, t], extra_rows[i, t]
                    record[0, EXTRA_WEIGHT] = extra_weights[i, t]
                    flat_shares[action] -= total
                    _record(record, softmax[row], glimpse[row], mask, fits[row], shares, sharpness / total)
