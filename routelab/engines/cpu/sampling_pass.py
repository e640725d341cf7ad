"""Chooses one move for every trajectory. It sees tables and masks, and knows no problem's rules.

Per instance, `table` (group, query row, action, lane) holds attention scores in powers of two, `values`
is (action, channel, lane), and an action's pre-tanh logit is the glimpse times its key, plus its bias.

Without `keys` a call only attends, and writes `glimpses`. With no group in `table` it reads them, and only
chooses.
"""

from typing import Any

import numpy as np
from numba import prange

from routelab.engines.cpu.attention_weights import (
    add_later_scalars,
    attention_weights,
    copy_vectors,
    scale_vectors,
)
from routelab.engines.cpu.compiling import helper, kernel
from routelab.engines.cpu.masks import clear, list_open, read_flags, unite
from routelab.engines.cpu.products import TILE_HEIGHT, multiply, multiply_row, padded, transposed
from routelab.engines.cpu.records import BARRED, EXTRA_ROW, EXTRA_WEIGHTS, NO_CHOICE, ROW, offsets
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

DEAD_END = -1  # as an action: none was allowed
BLOCK = TILE_HEIGHT  # trajectories that share each load of a value or key
ALONE_COST = 2.25  # of an action for one trajectory by itself, against its part in a block


@helper
def _attend(scores: Any, extras: Any, weights: Any, nodes: Any, summed: Any, attention: Any, row: int) -> Any:
    """Unnormalised attention, into (node, row). Returns its top score and its scale."""
    extra, weight = extras[0], weights[0]
    if len(weights) > 1:
        add_later_scalars(scores, extras, weights, nodes, summed)
        scores = summed
    top = splat(-np.inf)
    for node in nodes:
        top = maximum(top, load(scores, node) + weight * load(extra, node))
    return top, 1 / attention_weights(scores, extra, weight, top, nodes, attention, row)


@helper
def _score_alone(glimpse: Any, keys: Any, nodes: Any, by_lane: Any, pre_tanh: Any) -> None:
    multiply_row(by_lane, glimpse, transposed(keys), 1, nodes, keys.shape[1])
    for node in nodes:
        pre_tanh[node] = lane_sum(load(by_lane, (0, node)))


@helper
def _add_bias(pre_tanh: Any, bias: Any, row: int, extra_row: int, weights: Any) -> None:
    has_rows = len(bias) > 1
    for vector in range(len(pre_tanh)):
        store(pre_tanh, vector, load(pre_tanh, vector) + load(bias, (row * has_rows, vector)))
    for scalar in range(len(weights) * has_rows):
        for vector in range(len(pre_tanh)):
            term = weights[scalar] * load(bias, (extra_row + scalar, vector))
            store(pre_tanh, vector, load(pre_tanh, vector) + term)


@helper
def _logits(pre_tanh: Any, mask: Any, selectable: Any, sharpness: Any, logits: Any) -> Any:
    """Turns `pre_tanh` into their tanh. Returns the top logit."""
    for vector in range(len(mask)):
        store(pre_tanh, vector, exp2(minimum(load(pre_tanh, vector) * (2 * LOG2_E), 40)))
    top = splat(-np.inf)
    for vector in range(len(mask)):
        tanh = 1 - 2 / (load(pre_tanh, vector) + 1)
        logit = where(load(mask, vector) * load(selectable, vector), tanh * sharpness, -np.inf)
        store(pre_tanh, vector, tanh)
        store(logits, vector, logit)
        top = maximum(top, logit)
    return lane_max(top)


@helper
def _probabilities(logits: Any, top: Any, mask: Any, selectable: Any, probabilities: Any) -> Any:
    """Unnormalised probabilities. Returns their sum."""
    total = splat(0)
    for vector in range(len(mask)):
        probability = exp2((load(logits, vector) - top) * LOG2_E) * (
            load(mask, vector) * load(selectable, vector)
        )
        store(probabilities, vector, probability)
        total = total + probability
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
def _record_attention(
    record: Any, row: int, extra_row: int, weights: Any, softmax: Any, glimpse: Any
) -> None:
    record[0, ROW], record[0, EXTRA_ROW] = row, extra_row
    for at in range(EXTRA_WEIGHTS, EXTRA_WEIGHTS + len(weights)):
        record[at // LANES, at % LANES] = weights[at - EXTRA_WEIGHTS]
    tops, _, glimpse_start, _ = offsets(len(weights), len(softmax) // 2, len(glimpse))
    copy_vectors(record[tops:], softmax)
    copy_vectors(record[glimpse_start:], glimpse)


@helper
def _record_d_logits(d_logits: Any, mask: Any, tanhs: Any, errors: Any, scale: Any) -> None:
    """`errors` is p - onehot(action), unnormalised."""
    for vector in range(len(mask)):
        d_logit = load(errors, vector) * (load(tanhs, vector) * load(tanhs, vector) - 1) * scale
        store(d_logits, vector, where(load(mask, vector), d_logit, BARRED))


@kernel("f4[5] f4[4] f4[4] f4[4] f4[4] f4[4] i8[2] i8[2] f4[3] b1[3] f4[2] i8 f4 i8[2] f4[2] f4[3] f4[5] i8")
def choose_moves(
    threads: int,
    table: Any,
    values: Any,
    keys: Any,  # laid out like the values
    turned_keys: Any,  # (instance, action // LANES, channel * lane, action % LANES)
    bias: Any,  # (instance, query row or 1, action // LANES, action % LANES)
    glimpses: Any,  # (instance, trajectory, channel, lane); empty for a whole move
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
    groups, vectors, width = table.shape[1], -(-size // LANES), values.shape[2]
    channels = width // max(groups, 1)
    for thread in prange(threads):
        members, counts = np.empty(BLOCK, np.int64), np.empty(BLOCK, np.int64)
        listed = np.empty((BLOCK + 1, (vectors + 1) * LANES), np.uint32)
        masks = np.zeros((BLOCK + 1, vectors, LANES), np.float32)  # the last is the block's union
        selectable = (np.arange(vectors * LANES) < choices).astype(np.float32).reshape((vectors, LANES))
        attention = np.empty((size, BLOCK, LANES), np.float32)
        summed = np.empty((size, LANES), np.float32)
        softmax = np.empty((BLOCK, 2 * groups, LANES), np.float32)  # tops, then scales
        glimpse = np.zeros((BLOCK, width, LANES), np.float32)
        flat_glimpse = glimpse.reshape((BLOCK, width * LANES))
        pre_tanh = np.zeros((BLOCK, vectors, LANES), np.float32)
        flat_pre_tanh, by_lane = (
            pre_tanh.reshape((BLOCK, vectors * LANES)),
            np.empty((1, size, LANES), np.float32),
        )
        logits, probabilities = np.empty_like(selectable), np.empty_like(selectable)
        flat_logits, flat_probabilities = logits.reshape(-1), probabilities.reshape(-1)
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
                if counts[count] > (keys.size > 0):  # a glimpse sees every trajectory's attention
                    unite(masks[BLOCK], masks[count])
                    count += 1
                    continue
                is_open = counts[count] == 1 and listed[count, 0] < choices
                actions[i, t] = np.int64(listed[count, 0]) if is_open else DEAD_END
                chosen_log_probabilities[i, t] = 0
                if log_probabilities.size and is_open:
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
                    own, extras = scores[rows[i, t]], scores[extra_rows[i, t] :]
                    top_score, scale = _attend(
                        own, extras, extra_weights[i, t], nodes, summed, attention, row
                    )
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
            for row in range(count):
                t = members[row]
                if groups == 0:
                    copy_vectors(glimpse[row], glimpses[i, t])
                elif keys.size == 0:
                    copy_vectors(glimpses[i, t], glimpse[row])
                if records.size:
                    _record_attention(
                        records[i, t, move],
                        rows[i, t],
                        extra_rows[i, t],
                        extra_weights[i, t],
                        softmax[row],
                        glimpse[row],
                    )
                    d_logits = records[i, t, move, records.shape[3] - vectors :]
                    for vector in range(vectors if keys.size == 0 else 0):
                        store(d_logits, vector, where(load(masks, (row, vector)), 0, BARRED))
            if keys.size == 0:
                continue

            if open_actions * ALONE_COST < BLOCK * size:
                for row in range(count):
                    _score_alone(
                        glimpse[row:], keys[i], listed[row, : counts[row]], by_lane, flat_pre_tanh[row]
                    )
            else:  # here the lanes hold eight actions
                multiply(
                    pre_tanh, flat_glimpse, transposed(turned_keys[i]), padded(count), vectors, width * LANES
                )

            for row in range(count):
                t, mask = members[row], masks[row]
                nodes = listed[row, : counts[row] - (listed[row, counts[row] - 1] >= choices)]
                _add_bias(pre_tanh[row], bias[i], rows[i, t], extra_rows[i, t], extra_weights[i, t])
                top = _logits(pre_tanh[row], mask, selectable, sharpness, logits)
                total = _probabilities(logits, top, mask, selectable, probabilities)
                if draws.size:
                    action = _first_at_least(flat_probabilities, nodes, draws[i, t] * total, True)
                else:
                    action = _first_at_least(flat_logits, nodes, top, False)
                actions[i, t] = action
                if log_probabilities.size:
                    normaliser = top + np.log(total)
                    for choice in nodes:
                        log_probabilities[i, t, choice] = flat_logits[choice] - normaliser
                if records.size:
                    chosen_log_probabilities[i, t] = flat_logits[action] - top - np.log(total)
                    flat_probabilities[action] -= total
                    d_logits = records[i, t, move, records.shape[3] - vectors :]
                    _record_d_logits(d_logits, mask, pre_tanh[row], probabilities, sharpness / total)
