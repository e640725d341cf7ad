"""One move of every trajectory. CudaMoves holds the arguments' shapes."""

import triton
import triton.language as tl
from triton.language import tensor

from routelab.engines.cuda.tiles import WORD, allowed_tile, query_tile

# Otherwise Triton would compile again for sizes that are 1 or a multiple of 16.
SIZES = ["ahead", "slots", "trajectories", "query_rows", "actions", "words"]
LOWEST = tl.constexpr(-1e30)  # finite, so that a tile with nothing allowed gives no NaN


@triton.jit(do_not_specialize=SIZES)
def attend(
    queries: tensor, keys: tensor, values: tensor, row: tensor, extra_row: tensor, extra_weight: tensor,
    mask: tensor, rows: tensor, extra_rows: tensor, extra_weights: tensor, masks: tensor, glimpses: tensor,
    score_norms: tensor, made: tensor, ahead: tensor, slots: tensor, trajectories: tensor, query_rows: tensor,
    actions: tensor, words: tensor, HEADS: tl.constexpr, HEAD: tl.constexpr, ROWS: tl.constexpr,
    TILE: tl.constexpr, DOT: tl.constexpr,
) -> None:  # fmt: skip
    """One head's glimpse for a tile of trajectories. Scores are in powers of two."""
    CHANNELS: tl.constexpr = HEADS * HEAD
    instance, head = tl.program_id(0).to(tl.int64), tl.program_id(2)
    trajectory = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    real = trajectory < trajectories
    now = instance * trajectories + trajectory
    record = (instance * slots + (tl.load(made) + ahead) % slots) * trajectories + trajectory
    channel = head * HEAD + tl.arange(0, HEAD)[None, :]

    own_row, own_extra = tl.load(row + now, real, 0), tl.load(extra_row + now, real, 0)
    weight = tl.load(extra_weight + now, real, 0.0)
    query = query_tile(
        queries + instance * query_rows * CHANNELS + channel, own_row, own_extra, weight, CHANNELS
    )
    if head == 0:
        tl.store(rows + record, own_row, real)
        tl.store(extra_rows + record, own_extra, real)
        tl.store(extra_weights + record, weight, real)
        for word in range(words):
            tl.store(masks + record * words + word, tl.load(mask + now * words + word, real), real)

    top, total = tl.full([ROWS], LOWEST, tl.float32), tl.zeros([ROWS], tl.float32)
    glimpse, offsets = tl.zeros([ROWS, HEAD], tl.float32), tl.arange(0, TILE)
    for first in range(0, actions, TILE):
        action = first + offsets[:, None]
        place = (instance * actions + action) * CHANNELS + channel
        key, value = (
            tl.load(keys + place, action < actions, 0.0),
            tl.load(values + place, action < actions, 0.0),
        )
        allowed = allowed_tile(mask, now[:, None], real[:, None], words, first, offsets[None, :], TILE)
        score = tl.where(allowed, tl.dot(query, tl.trans(key), input_precision=DOT), -float("inf"))
        higher = tl.maximum(top, tl.max(score, 1))
        weights, fade = tl.exp2(score - higher[:, None]), tl.exp2(top - higher)
        glimpse = glimpse * fade[:, None] + tl.dot(weights, value, input_precision=DOT)
        top, total = higher, total * fade + tl.sum(weights, 1)
    total = tl.where(real, total, 1.0)
    tl.store(glimpses + record[:, None] * CHANNELS + channel, glimpse / total[:, None], real[:, None])
    tl.store(score_norms + record * HEADS + head, top + tl.log2(total), real)


@triton.jit
def _comparable(logit: tensor) -> tensor:
    """A diverged policy must still make legal moves: its loss reports the divergence."""
    return tl.where(logit == logit, logit, 0.0)


@triton.jit(do_not_specialize=[*SIZES, "choices", "draw_stride", "moves"])
def choose(
    logit_keys: tensor, bias: tensor, row: tensor, extra_row: tensor, extra_weight: tensor, mask: tensor,
    draws: tensor, glimpses: tensor, logits: tensor, logit_norms: tensor, chosen: tensor, taken: tensor,
    out: tensor, dead_end: tensor, made: tensor, ahead: tensor, slots: tensor, trajectories: tensor,
    query_rows: tensor, actions: tensor, words: tensor, choices: tensor, draw_stride: tensor, moves: tensor,
    sharpness: tensor, GREEDY: tl.constexpr, BIAS_ROWS: tl.constexpr, CHANNELS: tl.constexpr,
    SPAN: tl.constexpr, ROWS: tl.constexpr, TILE: tl.constexpr, DOT: tl.constexpr,
) -> None:  # fmt: skip
    """The logits of a tile of trajectories, and then their actions."""
    instance = tl.program_id(0).to(tl.int64)
    trajectory = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    real = trajectory < trajectories
    now, move = instance * trajectories + trajectory, tl.load(made) + ahead
    record = (instance * slots + move % slots) * trajectories + trajectory
    width, offsets = words * WORD, tl.arange(0, TILE)
    own_logits = logits + record[:, None] * width

    top, total = tl.full([ROWS], LOWEST, tl.float32), tl.zeros([ROWS], tl.float32)
    for first in range(0, actions, TILE):
        action = first + offsets
        pre_tanh = tl.zeros([ROWS, TILE], tl.float32)
        for start in range(0, CHANNELS, SPAN):
            channel = start + tl.arange(0, SPAN)[None, :]
            glimpse = tl.load(glimpses + record[:, None] * CHANNELS + channel, real[:, None], 0.0)
            place = (instance * actions + action[:, None]) * CHANNELS + channel
            key = tl.load(logit_keys + place, action[:, None] < actions, 0.0)
            pre_tanh += tl.dot(glimpse, tl.trans(key), input_precision=DOT)
        if BIAS_ROWS:
            table, exists = (
                bias + instance * query_rows * actions + action[None, :],
                action[None, :] < actions,
            )
            pre_tanh += tl.load(table + tl.load(row + now, real, 0)[:, None] * actions, exists, 0.0)
            extra = tl.load(table + tl.load(extra_row + now, real, 0)[:, None] * actions, exists, 0.0)
            pre_tanh += tl.load(extra_weight + now, real, 0.0)[:, None] * extra
        else:
            pre_tanh += tl.load(bias + instance * actions + action, action < actions, 0.0)[None, :]
        decay = tl.exp(-2 * tl.abs(pre_tanh))
        tanh = tl.where(pre_tanh < 0, decay - 1, 1 - decay) / (1 + decay)
        allowed = allowed_tile(mask, now[:, None], real[:, None], words, first, offsets[None, :], TILE)
        logit = tl.where(allowed & (action[None, :] < choices), sharpness * tanh, -float("inf"))
        tl.store(own_logits + action[None, :], logit, real[:, None] & (action[None, :] < width))
        logit = _comparable(logit)
        higher = tl.maximum(top, tl.max(logit, 1))
        top, total = higher, total * tl.exp(top - higher) + tl.sum(tl.exp(logit - higher[:, None]), 1)
    tl.debug_barrier()  # threads now read logits that others stored

    if not GREEDY:
        wanted = total * tl.load(draws + move.to(tl.int64) * draw_stride + now, real, 0.0)
    earliest, last = tl.zeros([ROWS], tl.int32) + width, tl.zeros([ROWS], tl.int32)
    passed = tl.zeros([ROWS], tl.float32)
    for first in range(0, actions, TILE):
        column = first + offsets[None, :]
        stored = tl.load(own_logits + column, real[:, None] & (column < width), -float("inf"))
        below = _comparable(stored) - top[:, None]
        probabilities = tl.exp(below)
        if GREEDY:
            is_pick = below == 0
        else:
            is_pick = (probabilities > 0) & (passed[:, None] + tl.cumsum(probabilities, 1) >= wanted[:, None])
            passed += tl.sum(probabilities, 1)
        earliest = tl.minimum(earliest, tl.min(tl.where(is_pick, column, width), 1))
        last = tl.maximum(last, tl.max(tl.where(probabilities > 0, column, 0), 1))
    pick = tl.minimum(earliest, last)  # rounding may leave the cumulative sum short of the draw

    tl.store(dead_end + 0 * trajectory, 1, real & (total == 0))
    log_total = tl.log(tl.where(real, total, 1.0))
    tl.store(logit_norms + record, top + log_total, real)
    tl.store(chosen + record, tl.load(logits + record * width + pick, real, 0.0) - top - log_total, real)
    tl.store(taken + (instance * moves + move) * trajectories + trajectory, pick, real)
    tl.store(out + now, pick, real)
