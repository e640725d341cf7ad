"""Chooses one move for every trajectory. It sees tables and masks, and knows no problem's rules.

Per instance, `table` (group, query row, action, lane) holds attention scores in powers of two, `values`
is (action, channel, lane), and an action's pre-tanh logit is the glimpse times its key, plus its bias.
Trajectories move in blocks, which work on the actions that any member may take. A barred action adds an
exact zero, so a trajectory's numbers do not depend on the rest of its block.

Without `keys` a call only attends, and writes `glimpses`. With no group in `table` it reads them, and only
chooses.
"""

from typing import Any

import numpy as np
from numba import prange

from routelab.engines.cpu import choosing
from routelab.engines.cpu.attention_weights import copy_vectors, exponentiate, masked_scores, scale_vectors
from routelab.engines.cpu.blocks import BLOCK, Block, new_block
from routelab.engines.cpu.compiling import helper, inlined, kernel
from routelab.engines.cpu.masks import list_open, list_union, read_flags
from routelab.engines.cpu.products import SHORT_TILE, multiply_row, multiply_short, padded
from routelab.engines.cpu.records import BARRED, EXTRA_ROW, EXTRA_WEIGHTS, ROW, offsets
from routelab.engines.cpu.vectors import LANES, load, prefetch, store, where

DEAD_END = -1  # as an action: none was allowed


@inlined
def _attend(block: Block, count: int, table: Any, values: Any, index: Any, records: Any) -> None:
    """Into `softmax` and `glimpse`. The members' records and the next rows are fetched meanwhile."""
    rows, extra_rows, extra_weights = index
    groups, attention, softmax = len(table), block.attention, block.softmax
    channels = values.shape[1] // groups
    for row in range(count):
        for vector in range(block.masks.shape[1]):
            store(block.penalties, (row, vector), where(load(block.masks, (row, vector)), 0, -np.inf))
    for start in range(0, count, SHORT_TILE):
        stop = min(count, start + SHORT_TILE)
        nodes = block.listed[: list_union(block.masks[start:stop], block.listed)]
        for group in range(groups):
            for row in range(start, stop):
                t, penalties = block.members[row], block.flat_penalties[row]
                own, extras = table[group, rows[t]], table[group, extra_rows[t] :]
                top = masked_scores(own, extras, extra_weights[t], penalties, nodes, attention[row - start])
                store(softmax, (row, group), top)
            for row in range(start, stop):
                for vector in range(0, records.shape[1], 2):
                    prefetch(records[block.members[row]], vector)
                ahead = table[group, rows[block.members[row + SHORT_TILE]]]
                total = exponentiate(attention[row - start], load(softmax, (row, group)), nodes, ahead)
                store(softmax, (row, groups + group), 1 / total)
            out, part = block.glimpse[start:, group * channels :], values[:, group * channels :]
            if stop - start == 1:
                multiply_row(out, attention, part, 1, channels, nodes)
            else:
                multiply_short(out, attention, part, padded(SHORT_TILE), padded(channels), nodes)
            for row in range(start, stop):
                scale_vectors(out[row - start], channels, load(softmax, (row, groups + group)))


@inlined
def _record(block: Block, row: int, index: Any, record: Any) -> None:
    (rows, extra_rows, extra_weights), t = index, block.members[row]
    record[0, ROW], record[0, EXTRA_ROW] = rows[t], extra_rows[t]
    for at, weight in enumerate(extra_weights[t], EXTRA_WEIGHTS):
        record[at // LANES, at % LANES] = weight
    tops, _, glimpse, d_logits = offsets(
        extra_weights.shape[1], block.softmax.shape[1] // 2, block.glimpse.shape[1]
    )
    copy_vectors(record[tops:], block.softmax[row])
    copy_vectors(record[glimpse:], block.glimpse[row])
    for vector in range(block.masks.shape[1]):
        is_open, d_logit = load(block.masks, (row, vector)), load(block.by_row, (row, vector))
        store(record, d_logits + vector, where(is_open, d_logit, BARRED))


@helper
def _move_instance(
    block: Block, i: int, order: Any, tables: Any, indices: Any, flags: Any, choice: Any, results: Any
) -> None:
    """Moves the trajectories in `order`. The tuples hold the kernel's arguments."""
    table, values, keys, flat_keys, bias, glimpses = tables
    draws, choices, sharpness = choice
    actions, log_probabilities, records, outcomes, move = results
    index = indices[0][i], indices[1][i], indices[2][i]
    trajectories, size, listed, place = actions.shape[1], values.shape[1], block.listed, 0
    while place < len(order):
        count = 0
        while count < BLOCK and place < len(order):
            t = block.members[count] = order[place]
            place += 1
            allowed = read_flags(flags, (i * trajectories + t) * size, size, block.masks[count])
            if allowed > (keys.size > 0):  # a glimpse sees every trajectory's attention
                count += 1
            elif list_open(block.masks[count], listed) and listed[0] < choices:
                actions[i, t] = listed[0]
                if log_probabilities.size:
                    log_probabilities[i, t, listed[0]] = 0
            else:
                actions[i, t] = DEAD_END
        if count == 0:
            return
        members = block.members[:count]
        for row in range(SHORT_TILE):  # likely to come next
            block.members[count + row] = order[min(place + row, len(order) - 1)]

        if table.shape[1]:
            _attend(block, count, table[i], values[i], index, records[i, move])
        for row, t in enumerate(members):
            if table.shape[1] == 0:
                copy_vectors(block.glimpse[row], glimpses[i, t])
            elif keys.size == 0:
                copy_vectors(glimpses[i, t], block.glimpse[row])

        if keys.size:
            union = list_union(block.masks[:count], listed)
            nodes = listed[: union - (listed[union - 1] >= choices)]
            choosing.start_from_bias(block, count, bias[i], index)
            choosing.add_products(block, count, trajectories, keys[i], flat_keys[i], nodes)
            choosing.softmax(block, nodes, sharpness)
            for row in range(count if draws.size else 0):
                block.draws[row] = draws[i, members[row]]
            choosing.choose(block, nodes, draws.size == 0)
            for row, t in enumerate(members):
                actions[i, t] = block.action[row]
                if log_probabilities.size:
                    normaliser = block.top[row] + np.log(block.total[row])
                    for node in nodes:
                        log_probabilities[i, t, node] = block.logits[node, row] - normaliser
            if records.size:
                choosing.differentiate(block, nodes, choices, sharpness)

        for row, t in enumerate(members[: count if records.size else 0]):
            _record(block, row, index, records[i, move, t])
            outcomes[0, i, move, t], outcomes[1, i, move, t] = block.probability[row], block.squared_norm[row]


@kernel("f4[5] f4[4] f4[4] f4[4] f4[4] i8[2] i8[2] f4[3] b1[3] i8[2] f4[2] i8 f4 i8[2] f4[3] f4[5] f4[4] i8")
def choose_moves(
    threads: int,
    table: Any,
    values: Any,
    keys: Any,  # laid out like the values
    bias: Any,  # (instance, query row or 1, action // LANES, action % LANES)
    glimpses: Any,  # (instance, trajectory, channel, lane); empty for a whole move
    rows: Any,
    extra_rows: Any,
    extra_weights: Any,
    allowed: Any,
    order: Any,  # (instance, place): the trajectories, in the order in which they fill blocks
    draws: Any,  # empty for the likeliest move
    choices: int,
    sharpness: float,  # the logit clip over the temperature
    actions: Any,
    log_probabilities: Any,  # empty unless wanted
    records: Any,  # (instance, move, trajectory, vector, lane); empty without a gradient
    outcomes: Any,  # (2, instance, move, trajectory): the action's probability, and d_logits' squared norm
    move: int,
) -> None:
    _, trajectories, size = allowed.shape
    flags, flat_keys = allowed.reshape(-1), keys.reshape((*keys.shape[:2], keys.shape[2] * LANES))
    for thread in prange(threads):
        block = new_block(size, table.shape[1], values.shape[2])
        first = np.int64(thread) * order.size // threads
        last = (np.int64(thread) + 1) * order.size // threads
        for i in range(first // trajectories, -(-last // trajectories)):
            _move_instance(
                block,
                i,
                order[i, max(0, first - i * trajectories) : last - i * trajectories],
                (table, values, keys, flat_keys, bias, glimpses),
                (rows, extra_rows, extra_weights),
                flags,
                (draws, choices, sharpness),
                (actions, log_probabilities, records, outcomes, move),
            )
