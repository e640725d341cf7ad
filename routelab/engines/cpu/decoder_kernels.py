"""The decoder's two passes. They see tables, masks and actions, and know no problem's rules.

Per instance: `table` (query row, action, lane) holds attention scores in powers of two, `values` and
`keys` are (action, channel, lane), and a move's fit is glimpse . keys[action] + bias[action].

The sampling pass leaves one record a move, so that the gradient pass repeats none of its products.
A record is a header, the softmax's maximum and scale, the glimpse, and a slope for every action.
"""

import math
from typing import Any

import numpy as np
from numba import prange

from routelab.engines.cpu.compiling import helper, kernel
from routelab.engines.cpu.products import multiply, multiply_and_add, multiply_row, transposed
from routelab.engines.cpu.vectors import (
    LANES,
    differs,
    exp2,
    lane_max,
    lane_sum,
    load,
    maximum,
    minimum,
    splat,
    store,
)

LOG2_E = math.log2(math.e)
HEADER = LANES
ROW, EXTRA_ROW, EXTRA_WEIGHT = range(3)  # header fields
NO_CHOICE = -1  # as ROW: only one action was allowed
BARRED = np.inf  # as a slope
BLOCK = 12  # consecutive moves of a trajectory, which allow nearly the same nodes
TABLES = "float32[:, :, :, ::1], float32[:, :, :, ::1], float32[:, :, :, ::1], float32[:, ::1]"


def record_size(channels: int, lanes: int, actions: int) -> int:
    return HEADER + (2 + channels) * lanes + math.ceil(actions / LANES) * LANES


@helper
def _list_true(flags: Any, indices: Any) -> int:
    count = 0
    for index in range(len(flags)):
        indices[np.uint64(count)] = index
        count += flags[index] != 0
    return count


@helper
def _attend(scores: Any, extra: Any, weight: Any, nodes: Any, attention: Any, softmax: Any) -> None:
    """Unnormalised attention (0, node, lane), with its maximum and scale (2, lane)."""
    for lane in range(0, scores.shape[1], LANES):
        top = splat(-np.inf)
        for node in nodes:
            score = load(scores, (node, lane)) + weight * load(extra, (node, lane))
            store(attention, (0, node, lane), score)
            top = maximum(top, score)
        total = splat(0)
        for node in nodes:
            share = exp2(load(attention, (0, node, lane)) - top)
            store(attention, (0, node, lane), share)
            total = total + share
        store(softmax, (0, lane), top)
        store(softmax, (1, lane), 1 / total)


@helper
def _fit(
    scratch: Any, softmax: Any, glimpse: Any, values: Any, keys: Any, bias: Any, nodes: Any, fits: Any
) -> None:
    """From the attention in `scratch` to the glimpse, and on to the fit of each listed node."""
    _, channels, lanes = glimpse.shape
    multiply_row(glimpse, scratch, values, 1, channels, nodes)
    for lane in range(0, lanes, LANES):
        for channel in range(channels):
            store(glimpse, (0, channel, lane), load(glimpse, (0, channel, lane)) * load(softmax, (1, lane)))
    multiply_row(scratch, glimpse, transposed(keys), 1, nodes, channels)
    for lane in range(0, lanes, LANES):
        for place in range(len(nodes)):
            node = nodes[place]
            fits[place] = (fits[place] if lane else bias[node]) + lane_sum(load(scratch, (0, node, lane)))


@helper
def _softmax(count: int, sharpness: Any, tanhs: Any, logits: Any, shares: Any) -> Any:
    """Turns the fits in `tanhs` into their tanh, logits and shares. Returns the top logit and total share."""
    for place in range(0, count, LANES):
        tanh = 1 - 2 / (exp2(minimum(load(tanhs, place) * (2 * LOG2_E), 40)) + 1)
        store(tanhs, place, tanh)
        store(logits, place, tanh * sharpness)
    store(logits, count, splat(-np.inf))
    tops = splat(-np.inf)
    for place in range(0, count, LANES):
        tops = maximum(tops, load(logits, place))
    top = lane_max(tops)
    totals = splat(0)
    for place in range(0, count, LANES):
        share = exp2((load(logits, place) - top) * LOG2_E)
        store(shares, place, share)
        totals = totals + share
    return top, lane_sum(totals)


@helper
def _first_at_least(numbers: Any, count: int, target: Any, cumulative: bool) -> int:
    value = np.float32(0)
    for place in range(count - 1):
        value = value + numbers[place] if cumulative else numbers[place]
        if value >= target:
            return place
    return count - 1


@helper
def _record_softmax(record: Any, softmax: Any, glimpse: Any) -> None:
    _, channels, lanes = glimpse.shape
    for lane in range(0, lanes, LANES):
        for part in range(2):
            store(record, HEADER + part * lanes + lane, load(softmax, (part, lane)))
        for channel in range(channels):
            store(record, HEADER + (2 + channel) * lanes + lane, load(glimpse, (0, channel, lane)))


@helper
def _record_slopes(
    slopes: Any, nodes: Any, count: int, chosen: int, total: Any, sharpness: Any, tanhs: Any, shares: Any
) -> None:
    """The derivative of the chosen log-probability by each allowed node's fit."""
    shares[chosen] -= total
    for place in range(0, count, LANES):
        tanh = load(tanhs, place)
        store(shares, place, load(shares, place) * (tanh * tanh - 1) * (sharpness / total))
    for node in range(0, len(slopes), LANES):
        store(slopes, node, splat(BARRED))
    for place in range(len(nodes)):
        slopes[nodes[place]] = shares[place] if place < count else 0


@kernel(
    f"{TABLES}, int64[:, ::1], int64[:, ::1], float32[:, ::1], bool_[:, :, ::1], float32[:, ::1], int64, float32,"
    " int64[:, ::1], float32[:, ::1], float32[:, :, ::1], float32[:, :, :, ::1], int64"
)
def choose_moves(
    threads: int,
    table: Any,
    values: Any,
    keys: Any,
    bias: Any,
    rows: Any,
    extra_rows: Any,
    extra_weights: Any,
    allowed: Any,
    draws: Any,  # empty for the likeliest move
    choices: int,
    sharpness: float,  # the logit clip over the temperature
    actions: Any,
    chosen_log_probabilities: Any,
    log_probabilities: Any,  # empty unless wanted
    records: Any,  # (instance, trajectory, move, record); empty without a gradient
    move: int,
) -> None:
    instances, trajectories, size = allowed.shape
    channels, lanes = values.shape[2:]
    for thread in prange(threads):
        listed = np.empty(size + 1, np.uint32)
        scratch = np.empty((1, size, lanes), np.float32)
        softmax = np.empty((2, lanes), np.float32)
        glimpse = np.empty((1, channels, lanes), np.float32)
        tanhs = np.empty(size + LANES, np.float32)
        logits = np.empty(size + LANES, np.float32)
        shares = np.empty(size + LANES, np.float32)
        tours = instances * trajectories
        for tour in range(np.int64(thread) * tours // threads, (np.int64(thread) + 1) * tours // threads):
            i, t = tour // trajectories, tour % trajectories
            nodes = listed[: _list_true(allowed[i, t], listed)]
            if len(nodes) == 1:
                actions[i, t], chosen_log_probabilities[i, t] = nodes[0], 0
                if log_probabilities.size:
                    log_probabilities[i, t, nodes[0]] = 0
                if records.size:
                    records[i, t, move, ROW] = NO_CHOICE
                continue
            _attend(
                table[i, rows[i, t]], table[i, extra_rows[i, t]], extra_weights[i, t], nodes, scratch, softmax
            )
            _fit(scratch, softmax, glimpse, values[i], keys[i], bias[i], nodes, tanhs)
            count = len(nodes) - (nodes[-1] >= choices)
            top, total = _softmax(count, sharpness, tanhs, logits, shares)
            if draws.size:
                chosen = _first_at_least(shares, count, draws[i, t] * total, True)
            else:
                chosen = _first_at_least(logits, count, top, False)
            actions[i, t] = nodes[chosen]
            if log_probabilities.size:
                for place in range(count):
                    log_probabilities[i, t, nodes[place]] = logits[place] - top - np.log(total)
            if records.size:
                chosen_log_probabilities[i, t] = logits[chosen] - top - np.log(total)
                record = records[i, t, move]
                record[ROW], record[EXTRA_ROW] = rows[i, t], extra_rows[i, t]
                record[EXTRA_WEIGHT] = extra_weights[i, t]
                _record_softmax(record, softmax, glimpse)
                slopes = record[HEADER + (2 + channels) * lanes :]
                _record_slopes(slopes, nodes, count, chosen, total, sharpness, tanhs, shares)


@helper
def _unpack(record: Any, weight: Any, glimpse: Any, slopes: Any, open_: Any, union: Any) -> None:
    """A record's glimpse, its slopes times the move's weight, and 1 for each allowed node."""
    channels, lanes = glimpse.shape
    for channel in range(channels):
        for lane in range(0, lanes, LANES):
            store(glimpse, (channel, lane), load(record, HEADER + (2 + channel) * lanes + lane))
    recorded = record[HEADER + (2 + channels) * lanes :]
    for node in range(0, len(slopes), LANES):
        slope = load(recorded, node)
        is_open = differs(slope, BARRED)
        store(slopes, node, minimum(slope, 1e30) * is_open * weight)
        store(open_, node, is_open)
        store(union, node, maximum(load(union, node), is_open))


@helper
def _attend_again(record: Any, table: Any, nodes: Any, open_: Any, attention: Any) -> None:
    scores, extra, weight = table[int(record[ROW])], table[int(record[EXTRA_ROW])], record[EXTRA_WEIGHT]
    lanes = table.shape[2]
    for lane in range(0, lanes, LANES):
        top, scale = load(record, HEADER + lane), load(record, HEADER + lanes + lane)
        for node in nodes:
            score = load(scores, (node, lane)) + weight * load(extra, (node, lane))
            store(attention, (node, lane), exp2(minimum(score - top, 0)) * (scale * open_[node]))


@helper
def _add_score_gradients(
    record: Any, nodes: Any, glimpse: Any, d_glimpse: Any, attention: Any, d_attention: Any, d_table: Any
) -> None:
    d_scores, d_extra = d_table[int(record[ROW])], d_table[int(record[EXTRA_ROW])]
    weight = record[EXTRA_WEIGHT]
    channels, lanes = glimpse.shape
    for lane in range(0, lanes, LANES):
        mean = splat(0)
        for channel in range(channels):
            mean = mean + load(glimpse, (channel, lane)) * load(d_glimpse, (channel, lane))
        for node in nodes:
            at = (node, lane)
            d_score = load(attention, at) * (load(d_attention, at) - mean)
            store(d_scores, at, load(d_scores, at) + d_score * (1 / LOG2_E))
            store(d_extra, at, load(d_extra, at) + d_score * np.float32(weight / LOG2_E))


@kernel(f"{TABLES}, float32[:, :, :, ::1], float32[:, :, ::1], {TABLES}")
def add_gradients(
    threads: int,
    table: Any,
    values: Any,
    keys: Any,
    bias: Any,
    records: Any,
    weights: Any,  # (instance, trajectory, move): the loss's derivative by each chosen log-probability
    d_table: Any,
    d_values: Any,
    d_keys: Any,
    d_bias: Any,
) -> None:
    instances, size, channels, lanes = values.shape
    padded = -(-size // LANES) * LANES
    for thread in prange(threads):
        listed, moves = np.empty(size + 1, np.uint32), np.empty(weights.shape[2], np.int64)
        glimpse = np.empty((BLOCK, channels, lanes), np.float32)
        d_glimpse = np.empty((BLOCK, channels, lanes), np.float32)
        attention = np.empty((BLOCK, size, lanes), np.float32)
        d_attention = np.empty((BLOCK, size, lanes), np.float32)
        slopes, open_ = np.empty((BLOCK, padded), np.float32), np.empty((BLOCK, padded), np.float32)
        union = np.empty(padded, np.float32)
        for i in range(np.int64(thread), instances, threads):
            for t in range(weights.shape[1]):
                log, count = records[i, t], 0
                for move in range(weights.shape[2]):
                    moves[count] = move
                    count += weights[i, t, move] != 0 and log[move, ROW] != NO_CHOICE
                for start in range(0, count, BLOCK):
                    block = min(BLOCK, count - start)
                    for node in range(0, padded, LANES):
                        store(union, node, splat(0))
                    for row in range(block):
                        move = moves[start + row]
                        _unpack(log[move], weights[i, t, move], glimpse[row], slopes[row], open_[row], union)
                    nodes = listed[: _list_true(union[:size], listed)]
                    for node in nodes:
                        for row in range(block):
                            d_bias[i, node] += slopes[row, node]
                    multiply(d_glimpse, slopes, keys[i], block, channels, nodes)
                    multiply_and_add(d_keys[i], transposed(slopes), glimpse, nodes, channels, block)
                    for row in range(block):
                        _attend_again(log[moves[start + row]], table[i], nodes, open_[row], attention[row])
                    multiply_and_add(d_values[i], transposed(attention), d_glimpse, nodes, channels, block)
                    multiply(d_attention, d_glimpse, transposed(values[i]), block, nodes, channels)
                    for row in range(block):
                        _add_score_gradients(
                            log[moves[start + row]], nodes, glimpse[row], d_glimpse[row],
                            attention[row], d_attention[row], d_table[i],
                        )  # fmt: skip
