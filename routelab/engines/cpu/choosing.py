"""From the glimpses of a block to its actions. Here the lanes hold the trajectories.

A softmax over the actions is then a plain loop, with no sum across lanes and no branch. Only the listed
`nodes` are worked on.
"""

from typing import Any

import numpy as np

from routelab.engines.cpu.blocks import Block
from routelab.engines.cpu.compiling import helper, inlined
from routelab.engines.cpu.products import add_column, multiply_row, transposed
from routelab.engines.cpu.vectors import (
    LANES,
    LOG2_E,
    at_least,
    exp2,
    lane_sum,
    load,
    maximum,
    minimum,
    splat,
    store,
    transpose_square,
    where,
)

FEW_TRAJECTORIES = 2  # of an instance: they would leave most lanes of the logits' product idle


@helper
def _to_lanes(by_row: Any, by_lane: Any) -> None:
    """(trajectory, vector, lane) to (vector * lane, trajectory)."""
    for vector in range(by_row.shape[1]):
        transpose_square(by_lane[vector * LANES :], by_row[:, vector])


@inlined
def start_from_bias(block: Block, count: int, bias: Any, index: Any) -> None:
    if len(bias) == 1:
        for vector in range(bias.shape[1]):
            for lane in range(LANES):
                store(block.pre_tanh, (vector * LANES + lane, 0), splat(bias[0, vector, lane]))
        return
    rows, extra_rows, extra_weights = index
    for row, t in enumerate(block.members[:count]):
        out, own = block.by_row[row], bias[rows[t]]
        for scalar, weight in enumerate(extra_weights[t]):
            for vector in range(len(out)):
                store(out, vector, load(own, vector) + weight * load(bias, (extra_rows[t] + scalar, vector)))
            own = out
    _to_lanes(block.by_row, block.pre_tanh[:, 0])


@inlined
def add_products(block: Block, count: int, trajectories: int, keys: Any, flat_keys: Any, nodes: Any) -> None:
    """Of the glimpses and the (action, channel, lane) keys."""
    if trajectories > FEW_TRAJECTORIES:
        _to_lanes(block.glimpse, block.turned_glimpse[:, 0])
        add_column(block.pre_tanh, flat_keys, block.turned_glimpse, nodes, 1, flat_keys.shape[1])
        return
    for row in range(count):
        multiply_row(block.attention, block.glimpse[row:], transposed(keys), 1, nodes, keys.shape[1])
        for node in nodes:
            block.pre_tanh[node, 0, row] += lane_sum(load(block.attention, (0, node)))


@inlined
def softmax(block: Block, nodes: Any, sharpness: Any) -> None:
    """Also turns `pre_tanh` into their tanh."""
    _to_lanes(block.masks, block.is_open)
    tanhs, top, total = block.pre_tanh[:, 0], splat(-np.inf), splat(0)
    for node in nodes:
        store(tanhs, node, exp2(minimum(load(tanhs, node) * (2 * LOG2_E), 40)))
    for node in nodes:
        tanh = 1 - 2 / (load(tanhs, node) + 1)
        logit = where(load(block.is_open, node), tanh * sharpness, -np.inf)
        store(tanhs, node, tanh)
        store(block.logits, node, logit)
        top = maximum(top, logit)
    for node in nodes:
        weight = exp2((load(block.logits, node) - top) * LOG2_E)
        total = total + weight
        store(block.weights, node, weight)
        store(block.cumulative, node, total)
    store(block.top, 0, top)
    store(block.total, 0, total)


@inlined
def choose(block: Block, nodes: Any, is_greedy: bool) -> None:
    """The first open action that reaches the target. Rounding or a NaN may leave none: then the last."""
    numbers, target = block.logits, load(block.top, 0)
    if not is_greedy:
        numbers, target = block.cumulative, load(block.draws, 0) * load(block.total, 0)
    first, last = splat(np.inf), splat(0)
    for node in nodes:
        is_open, place = load(block.is_open, node), splat(node)
        first = minimum(first, where(at_least(load(numbers, node), target) * is_open, place, np.inf))
        last = maximum(last, is_open * place)
    store(block.action, 0, minimum(first, last))


@inlined
def differentiate(block: Block, nodes: Any, choices: int, sharpness: Any) -> None:
    """Leaves d_logits in `by_row`."""
    tanhs, action, total = block.pre_tanh[:, 0], load(block.action, 0), load(block.total, 0)
    squares, chosen, scale = splat(0), splat(0), sharpness / total
    for node in nodes:
        weight, tanh, is_other = load(block.weights, node), load(tanhs, node), action - node
        error = where(is_other, weight, weight - total)  # p - onehot(action), unnormalised
        d_logit = error * (tanh * tanh - 1) * scale
        store(tanhs, node, d_logit)
        squares, chosen = squares + d_logit * d_logit, chosen + where(is_other, 0, weight)
    store(block.probability, 0, chosen / total)
    store(block.squared_norm, 0, squares)
    for node in range(choices, len(tanhs)):
        store(tanhs, node, splat(0))
    for vector in range(block.by_row.shape[1]):
        transpose_square(block.by_row[:, vector], tanhs[vector * LANES :])
