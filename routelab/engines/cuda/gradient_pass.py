"""From the weights of the chosen log-probabilities back to the tables.

Programs that differ in their second number take turns at an instance's records, and add up atomically.
"""

import triton
import triton.language as tl
from triton.language import tensor

from routelab.engines.cuda.sampling_pass import SIZES
from routelab.engines.cuda.tiles import WORD, allowed_tile, query_tile

LN_2 = tl.constexpr(0.6931471805599453)


@triton.jit
def _d_logits(
    logits: tensor, logit_norms: tensor, taken: tensor, weights: tensor, record: tensor, real: tensor,
    action: tensor, width: tensor, sharpness: tensor,
) -> tensor:  # fmt: skip
    """(record, action): the loss's derivative by each pre-tanh logit."""
    logit = tl.load(
        logits + record[:, None] * width + action, real[:, None] & (action < width), -float("inf")
    )
    probability = tl.exp(logit - tl.load(logit_norms + record, real, 0.0)[:, None])
    is_taken = (action == tl.load(taken + record, real, 0)[:, None]).to(tl.float32)
    tanh = tl.where(logit == -float("inf"), 1.0, logit * (1 / sharpness))
    weight = sharpness * tl.load(weights + record, real, 0.0)
    return weight[:, None] * (is_taken - probability) * (1 - tanh * tanh)


@triton.jit(do_not_specialize=SIZES)
def glimpse_gradients(
    logit_keys: tensor, logits: tensor, logit_norms: tensor, taken: tensor, weights: tensor,
    d_glimpses: tensor, made: tensor, slots: tensor, trajectories: tensor, actions: tensor, words: tensor,
    sharpness: tensor, CHANNELS: tl.constexpr, SPAN: tl.constexpr, ROWS: tl.constexpr, TILE: tl.constexpr,
    DOT: tl.constexpr,
) -> None:  # fmt: skip
    instance, count = tl.program_id(0).to(tl.int64), tl.load(made) * trajectories
    channel = tl.program_id(2) * SPAN + tl.arange(0, SPAN)[None, :]
    for start in range(tl.program_id(1) * ROWS, count, tl.num_programs(1) * ROWS):
        number = start + tl.arange(0, ROWS)
        record, real = instance * slots * trajectories + number, number < count
        d_glimpse = tl.zeros([ROWS, SPAN], tl.float32)
        for first in range(0, actions, TILE):
            action = first + tl.arange(0, TILE)
            d_logits = _d_logits(
                logits, logit_norms, taken, weights, record, real, action[None, :], words * WORD, sharpness
            )
            place = (instance * actions + action[:, None]) * CHANNELS + channel
            key = tl.load(logit_keys + place, action[:, None] < actions, 0.0)
            d_glimpse += tl.dot(d_logits, key, input_precision=DOT)
        tl.store(d_glimpses + record[:, None] * CHANNELS + channel, d_glimpse, real[:, None])


@triton.jit(do_not_specialize=SIZES)
def logit_key_gradients(
    glimpses: tensor, logits: tensor, logit_norms: tensor, taken: tensor, weights: tensor,
    rows: tensor, extra_rows: tensor, extra_weights: tensor, d_logit_keys: tensor, d_bias: tensor,
    made: tensor, slots: tensor, trajectories: tensor, query_rows: tensor, actions: tensor, words: tensor,
    sharpness: tensor, BIAS_ROWS: tl.constexpr, CHANNELS: tl.constexpr, SPAN: tl.constexpr,
    ROWS: tl.constexpr, TILE: tl.constexpr, DOT: tl.constexpr,
) -> None:  # fmt: skip
    instance, count = tl.program_id(0).to(tl.int64), tl.load(made) * trajectories
    span = tl.program_id(2) % (CHANNELS // SPAN)
    channel = span * SPAN + tl.arange(0, SPAN)[None, :]
    action = tl.program_id(2) // (CHANNELS // SPAN) * TILE + tl.arange(0, TILE)
    d_key, d_shared = tl.zeros([TILE, SPAN], tl.float32), tl.zeros([ROWS, TILE], tl.float32)
    for start in range(tl.program_id(1) * ROWS, count, tl.num_programs(1) * ROWS):
        number = start + tl.arange(0, ROWS)
        record, real = instance * slots * trajectories + number, number < count
        d_logits = _d_logits(
            logits, logit_norms, taken, weights, record, real, action[None, :], words * WORD, sharpness
        )
        glimpse = tl.load(glimpses + record[:, None] * CHANNELS + channel, real[:, None], 0.0)
        d_key += tl.dot(tl.trans(d_logits), glimpse, input_precision=DOT)
        if BIAS_ROWS:
            table, adds = (
                d_bias + instance * query_rows * actions + action[None, :],
                (d_logits != 0) & (span == 0),
            )
            row, extra_row = tl.load(rows + record, real, 0), tl.load(extra_rows + record, real, 0)
            d_extra = tl.load(extra_weights + record, real, 0.0)[:, None] * d_logits
            tl.atomic_add(table + row[:, None] * actions, d_logits, adds, sem="relaxed")
            tl.atomic_add(table + extra_row[:, None] * actions, d_extra, adds, sem="relaxed")
        else:
            d_shared += d_logits
    own, exists = instance * actions + action, action < actions
    tl.atomic_add(d_logit_keys + own[:, None] * CHANNELS + channel, d_key, exists[:, None], sem="relaxed")
    if not BIAS_ROWS:
        tl.atomic_add(d_bias + own, tl.sum(d_shared, 0), exists & (span == 0), sem="relaxed")


@triton.jit(do_not_specialize=SIZES)
def attention_gradients(
    queries: tensor, keys: tensor, values: tensor, rows: tensor, extra_rows: tensor, extra_weights: tensor,
    masks: tensor, glimpses: tensor, score_norms: tensor, d_glimpses: tensor, d_queries: tensor,
    d_keys: tensor, d_values: tensor, made: tensor, slots: tensor, trajectories: tensor, query_rows: tensor,
    actions: tensor, words: tensor, HEADS: tl.constexpr, HEAD: tl.constexpr, ROWS: tl.constexpr,
    TILE: tl.constexpr, DOT: tl.constexpr,
) -> None:  # fmt: skip
    """One head and one tile of actions. The scores are computed again, as (action, record)."""
    CHANNELS: tl.constexpr = HEADS * HEAD
    instance, count = tl.program_id(0).to(tl.int64), tl.load(made) * trajectories
    head, first = tl.program_id(2) % HEADS, tl.program_id(2) // HEADS * TILE
    channel, offsets = head * HEAD + tl.arange(0, HEAD)[None, :], tl.arange(0, TILE)[:, None]
    place, exists = (instance * actions + first + offsets) * CHANNELS + channel, first + offsets < actions
    key, value = tl.load(keys + place, exists, 0.0), tl.load(values + place, exists, 0.0)
    table = instance * query_rows * CHANNELS + channel
    d_key, d_value = tl.zeros([TILE, HEAD], tl.float32), tl.zeros([TILE, HEAD], tl.float32)
    # A load multiplies the table's last row in every record: atomics on that one row would queue up.
    d_last_row = tl.zeros([ROWS, HEAD], tl.float32)

    for start in range(tl.program_id(1) * ROWS, count, tl.num_programs(1) * ROWS):
        number = start + tl.arange(0, ROWS)
        record, real = instance * slots * trajectories + number, number < count
        row, extra_row = tl.load(rows + record, real, 0), tl.load(extra_rows + record, real, 0)
        weight = tl.load(extra_weights + record, real, 0.0)
        query = query_tile(queries + table, row, extra_row, weight, CHANNELS)
        own = record[:, None] * CHANNELS + channel
        d_glimpse = tl.load(d_glimpses + own, real[:, None], 0.0)
        d_mean = tl.sum(d_glimpse * tl.load(glimpses + own, real[:, None], 0.0), 1)

        allowed = allowed_tile(masks, record[None, :], real[None, :], words, first, offsets, TILE)
        score = tl.dot(key, tl.trans(query), input_precision=DOT)
        score -= tl.load(score_norms + record * HEADS + head, real, 0.0)[None, :]
        attention = tl.exp2(tl.where(allowed, score, -float("inf")))
        d_value += tl.dot(attention, d_glimpse, input_precision=DOT)
        d_score = attention * (tl.dot(value, tl.trans(d_glimpse), input_precision=DOT) - d_mean[None, :])
        d_key += tl.dot(d_score, query, input_precision=DOT)
        d_query = LN_2 * tl.dot(tl.trans(d_score), key, input_precision=DOT)

        tl.atomic_add(d_queries + table + row[:, None] * CHANNELS, d_query, real[:, None], sem="relaxed")
        d_extra, is_last = weight[:, None] * d_query, extra_row == query_rows - 1
        d_last_row += tl.where(is_last[:, None], d_extra, 0.0)
        elsewhere = ((weight != 0) & ~is_last)[:, None]
        tl.atomic_add(d_queries + table + extra_row[:, None] * CHANNELS, d_extra, elsewhere, sem="relaxed")

    tl.atomic_add(
        d_queries + table + (query_rows - 1) * CHANNELS, tl.sum(d_last_row, 0)[None, :], sem="relaxed"
    )
    tl.atomic_add(d_keys + place, LN_2 * d_key, exists, sem="relaxed")
    tl.atomic_add(d_values + place, d_value, exists, sem="relaxed")
