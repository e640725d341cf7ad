"""One move of every trajectory. CudaMoves holds the arguments' shapes."""

import triton
import triton.language as tl
from triton.language import tensor

from routelab.engines.cuda.products import load_operand, operand, product, transposed
from routelab.engines.cuda.softmax import LOWEST, attend_to_tile
from routelab.engines.cuda.tiles import WORD, allowed_tile, load_index, sum_rows

# Otherwise Triton would compile again for sizes that are 1 or a multiple of 16.
SIZES = ["ahead", "slots", "trajectories", "query_rows", "actions", "words"]


@triton.jit
def _copy_rows(
    source: tensor, target: tensor, now: tensor, record: tensor, real: tensor, width: tensor
) -> None:
    for first in range(0, width, 4):
        column = first + tl.arange(0, 4)[None, :]
        exists = real[:, None] & (column < width)
        values = tl.load(source + now[:, None] * width + column, exists)
        tl.store(target + record[:, None] * width + column, values, exists)


@triton.jit(do_not_specialize=SIZES)
def attend(
    queries: tensor, key_parts: tensor, value_parts: tensor, row: tensor, extra_row: tensor, scalars: tensor,
    mask: tensor, rows: tensor, extra_rows: tensor, extra_weights: tensor, masks: tensor, glimpses: tensor,
    score_norms: tensor, made: tensor, ahead: tensor, slots: tensor, trajectories: tensor, query_rows: tensor,
    actions: tensor, words: tensor, HEADS: tl.constexpr, HEAD: tl.constexpr, SCALARS: tl.constexpr,
    ROWS: tl.constexpr, TILE: tl.constexpr, ONE_TILE: tl.constexpr, PARTS: tl.constexpr,
) -> None:  # fmt: skip
    """One head's glimpse for a tile of trajectories. One program more records what the heads read."""
    CHANNELS: tl.constexpr = HEADS * HEAD
    instance, head = tl.program_id(0).to(tl.int64), tl.program_id(2)
    trajectory = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    real = trajectory < trajectories
    now = instance * trajectories + trajectory
    record = (instance * slots + (tl.load(made) + ahead) % slots) * trajectories + trajectory
    if head == HEADS:
        tl.store(rows + record, tl.load(row + now, real), real)
        tl.store(extra_rows + record, tl.load(extra_row + now, real), real)
        _copy_rows(scalars, extra_weights, now, record, real, SCALARS)
        _copy_rows(mask, masks, now, record, real, words)
        return

    channel = head * HEAD + tl.arange(0, HEAD)[None, :]
    index = load_index(row, extra_row, scalars, now, real, SCALARS)
    table = queries + instance * query_rows * CHANNELS + channel
    query = operand(sum_rows(table, CHANNELS, True, index, SCALARS), PARTS)
    top, total = tl.full([ROWS], LOWEST, tl.float32), tl.zeros([ROWS], tl.float32)
    glimpse = tl.zeros([ROWS, HEAD], tl.float32)
    for first in range(0, TILE if ONE_TILE else actions, TILE):
        action = first + tl.arange(0, TILE)[:, None]
        own, exists = instance * actions + action, action < actions
        key = load_operand(key_parts, own, channel, exists, CHANNELS, PARTS)
        value = load_operand(value_parts, own, channel, exists, CHANNELS, PARTS)
        allowed = allowed_tile(mask + now * words, real, words, first, TILE)
        score = tl.where(allowed, product(query, transposed(key), None, PARTS), -float("inf"))
        top, total, glimpse = attend_to_tile(score, value, top, total, glimpse, PARTS)
    total = tl.where(real, total, 1.0)
    tl.store(glimpses + record[:, None] * CHANNELS + channel, glimpse * (1 / total)[:, None], real[:, None])
    tl.store(score_norms + record * HEADS + head, top + tl.log2(total), real)


@triton.jit
def _comparable(logit: tensor) -> tensor:
    """A diverged policy must still make legal moves: its loss reports the divergence."""
    return tl.where(logit == logit, logit, 0.0)


@triton.jit(do_not_specialize=[*SIZES, "choices", "draw_stride", "moves"])
def choose(
    logit_key_parts: tensor, bias: tensor, row: tensor, extra_row: tensor, scalars: tensor, mask: tensor,
    draws: tensor, glimpses: tensor, logits: tensor, logit_norms: tensor, chosen: tensor, taken: tensor,
    out: tensor, dead_end: tensor, made: tensor, ahead: tensor, slots: tensor, trajectories: tensor,
    query_rows: tensor, actions: tensor, words: tensor, choices: tensor, draw_stride: tensor, moves: tensor,
    sharpness: tensor, GREEDY: tl.constexpr, BIAS_ROWS: tl.constexpr, CHANNELS: tl.constexpr,
    SCALARS: tl.constexpr, SPAN: tl.constexpr, ROWS: tl.constexpr, TILE: tl.constexpr, ONE_TILE: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:  # fmt: skip
    """The logits of a tile of trajectories, and then their actions."""
    instance = tl.program_id(0).to(tl.int64)
    trajectory = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    real = trajectory < trajectories
    now, move = instance * trajectories + trajectory, tl.load(made) + ahead
    record = (instance * slots + move % slots) * trajectories + trajectory
    width, offsets = words * WORD, tl.arange(0, TILE)[None, :]
    own_logits = logits + record[:, None] * width
    if not GREEDY:
        draw = tl.load(draws + move.to(tl.int64) * draw_stride + now, real, 0.0)

    top, total = tl.full([ROWS], LOWEST, tl.float32), tl.zeros([ROWS], tl.float32)
    logit = tl.zeros([ROWS, TILE], tl.float32)
    for first in range(0, TILE if ONE_TILE else actions, TILE):
        action, key_row = first + offsets, first + tl.arange(0, TILE)[:, None]
        allowed = allowed_tile(mask + now * words, real, words, first, TILE) & (action < choices)
        if BIAS_ROWS:
            index = load_index(row, extra_row, scalars, now, real, SCALARS)
            table = bias + instance * query_rows * actions + action
            own_bias = sum_rows(table, actions, action < actions, index, SCALARS)
        else:
            own_bias = tl.load(bias + instance * actions + action, action < actions, 0.0)
        pre_tanh = tl.zeros([ROWS, TILE], tl.float32)
        for start in range(0, CHANNELS, SPAN):
            channel = start + tl.arange(0, SPAN)[None, :]
            glimpse = tl.load(glimpses + record[:, None] * CHANNELS + channel, real[:, None], 0.0)
            own = instance * actions + key_row
            key = load_operand(logit_key_parts, own, channel, key_row < actions, CHANNELS, PARTS)
            pre_tanh = product(operand(glimpse, PARTS), transposed(key), pre_tanh, PARTS)
        tanh = 1 - 2 / (1 + tl.exp(2 * (pre_tanh + own_bias)))
        logit = tl.where(allowed, sharpness * tanh, -float("inf"))
        tl.store(own_logits + action, logit, real[:, None] & (action < width))
        higher = tl.maximum(top, tl.max(_comparable(logit), 1))
        total = total * tl.exp(top - higher) + tl.sum(tl.exp(_comparable(logit) - higher[:, None]), 1)
        top = higher
    if not ONE_TILE:
        tl.debug_barrier()  # threads now read logits that others stored

    # Rounding may leave the cumulative sum short of the draw. The last possible action then ranks first.
    rank, passed = tl.zeros([ROWS], tl.int32) + 2 * width, tl.zeros([ROWS], tl.float32)
    for first in range(0, TILE if ONE_TILE else actions, TILE):
        action = first + offsets
        if not ONE_TILE:
            logit = tl.load(own_logits + action, real[:, None] & (action < width), -float("inf"))
        below = _comparable(logit) - top[:, None]
        probabilities = tl.exp(below)
        if GREEDY:
            is_pick = below == 0
        else:
            is_pick = tl.cumsum(probabilities, 1) >= (total * draw - passed)[:, None]
            passed += tl.sum(probabilities, 1)
        ranks = tl.where(probabilities > 0, tl.where(is_pick, action, 2 * width - action), 2 * width)
        rank = tl.minimum(rank, tl.min(ranks, 1))
    pick = tl.minimum(rank, 2 * width - rank)

    if ONE_TILE:
        picked = tl.sum(tl.where(offsets == pick[:, None], logit, 0.0), 1)
    else:
        picked = tl.load(logits + record * width + pick, real, 0.0)
    log_total = tl.log(tl.where(real, total, 1.0))
    tl.store(out + now, pick, real)
    tl.store(taken + (instance * moves + move) * trajectories + trajectory, pick, real)
    tl.store(logit_norms + record, top + log_total, real)
    tl.store(chosen + record, picked - top - log_total, real)
    tl.store(dead_end + 0 * trajectory, 1, real & (total == 0))
