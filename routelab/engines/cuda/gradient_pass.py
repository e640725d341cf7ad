"""From the weights of the chosen log-probabilities back to the tables.

Only the records that `select_records` lists are worked on. Programs that differ in their second number take
turns at an instance's list, and add up atomically.
"""

import triton
import triton.language as tl
from triton.language import tensor

from routelab.engines.cuda.products import gradient_operand, operand, product, transposed
from routelab.engines.cuda.sampling_pass import SIZES
from routelab.engines.cuda.softmax import LN_2, tile_gradients
from routelab.engines.cuda.tiles import WORD, allowed_tile, load_index, sum_rows


@triton.jit(do_not_specialize=SIZES)
def select_records(
    sizes: tensor, selected: tensor, counts: tensor, made: tensor, slots: tensor, trajectories: tensor,
    negligible: tensor, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Lists the records whose gradient's size is more than a negligible share of their neighbours' mean."""
    instance, number = tl.program_id(0), tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    start, real = instance.to(tl.int64) * slots * trajectories, number < tl.load(made) * trajectories
    size = tl.abs(tl.load(sizes + start + number, real, 0.0))
    # One that is not finite must reach the gradient.
    wanted = (size > negligible * tl.sum(size) / ROWS) | (0 * size != 0)
    first = tl.atomic_add(counts + instance, tl.sum(wanted.to(tl.int32)), sem="relaxed")
    tl.store(selected + start + first + tl.cumsum(wanted.to(tl.int32), 0) - 1, number, wanted)


@triton.jit
def _records(selected: tensor, start: tensor, place: tensor, count: tensor) -> tensor:
    return start + tl.load(selected + start + place, place < count, 0), place < count


@triton.jit
def _add_to_rows(table: tensor, width: tensor, index: tensor, tile: tensor, adds: tensor, own_extras: tensor,
                 SCALARS: tl.constexpr) -> None:  # fmt: skip
    """The derivative of `sum_rows`, for the extra rows only where `own_extras` holds."""
    row, extra_row, weights = index
    tl.atomic_add(table + row * width, tile, adds, sem="relaxed")
    for scalar in tl.static_range(SCALARS):
        weight, place = weights[scalar], table + (extra_row + scalar) * width
        tl.atomic_add(place, weight * tile, adds & own_extras & (weight != 0), sem="relaxed")


@triton.jit(do_not_specialize=SIZES)
def pointer_gradients(
    logit_keys: tensor, glimpses: tensor, logits: tensor, logit_norms: tensor, taken: tensor, weights: tensor,
    rows: tensor, extra_rows: tensor, extra_weights: tensor, selected: tensor, counts: tensor,
    d_glimpses: tensor, d_logit_keys: tensor, d_bias: tensor, slots: tensor, trajectories: tensor,
    query_rows: tensor, actions: tensor, words: tensor, sharpness: tensor, BIAS_ROWS: tl.constexpr,
    CHANNELS: tl.constexpr, SCALARS: tl.constexpr, SPAN: tl.constexpr, ROWS: tl.constexpr, TILE: tl.constexpr,
    ONE_TILE: tl.constexpr, PARTS: tl.constexpr,
) -> None:  # fmt: skip
    """One tile of actions and one span of channels."""
    instance, count = tl.program_id(0).to(tl.int64), tl.load(counts + tl.program_id(0))
    span, first = tl.program_id(2) % (CHANNELS // SPAN), tl.program_id(2) // (CHANNELS // SPAN) * TILE
    channel, action = span * SPAN + tl.arange(0, SPAN)[None, :], first + tl.arange(0, TILE)
    own, exists, width = instance * actions + action, action < actions, words * WORD
    key_place = own[:, None] * CHANNELS + channel
    key = gradient_operand(tl.load(logit_keys + key_place, exists[:, None], 0.0), PARTS)
    d_key, d_shared = tl.zeros([TILE, SPAN], tl.float32), tl.zeros([8, TILE], tl.float32)

    for start in range(tl.program_id(1) * ROWS, count, tl.num_programs(1) * ROWS):
        record, real = _records(selected, instance * slots * trajectories, start + tl.arange(0, ROWS), count)
        stored = real[:, None] & (action[None, :] < width)
        logit = tl.load(logits + record[:, None] * width + action[None, :], stored, 0.0)
        probability = tl.exp(logit - tl.load(logit_norms + record, real, 0.0)[:, None])
        is_taken = action[None, :] == tl.load(taken + record, real, 0)[:, None]
        tanh, weight = logit * (1 / sharpness), sharpness * tl.load(weights + record, real, 0.0)
        d_logits = weight[:, None] * (is_taken.to(tl.float32) - probability) * (1 - tanh * tanh)
        d_logits = tl.where(stored & (logit != -float("inf")), d_logits, 0.0)  # by the pre-tanh logits

        rounded, place = gradient_operand(d_logits, PARTS), record[:, None] * CHANNELS + channel
        glimpse = gradient_operand(tl.load(glimpses + place, real[:, None], 0.0), PARTS)
        d_key = product(transposed(rounded), glimpse, d_key, PARTS)
        d_glimpse = product(rounded, key, None, PARTS)
        if ONE_TILE:
            tl.store(d_glimpses + place, d_glimpse, real[:, None])
        else:
            tl.atomic_add(d_glimpses + place, d_glimpse, real[:, None], sem="relaxed")
        if BIAS_ROWS:
            index = load_index(rows, extra_rows, extra_weights, record, real, SCALARS)
            table = d_bias + instance * query_rows * actions + action[None, :]
            _add_to_rows(table, actions, index, d_logits, (d_logits != 0) & (span == 0), True, SCALARS)
        else:
            d_shared += tl.sum(tl.reshape(d_logits, [ROWS // 8, 8, TILE]), 0)  # within each thread

    tl.atomic_add(d_logit_keys + key_place, d_key, exists[:, None], sem="relaxed")
    if not BIAS_ROWS:
        tl.atomic_add(d_bias + own, tl.sum(d_shared, 0), exists & (span == 0), sem="relaxed")


@triton.jit(do_not_specialize=SIZES)
def attention_gradients(
    queries: tensor, keys: tensor, values: tensor, rows: tensor, extra_rows: tensor, extra_weights: tensor,
    masks: tensor, glimpses: tensor, score_norms: tensor, selected: tensor, counts: tensor,
    d_glimpses: tensor, d_queries: tensor, d_keys: tensor, d_values: tensor, slots: tensor,
    trajectories: tensor, query_rows: tensor, actions: tensor, words: tensor, HEADS: tl.constexpr,
    HEAD: tl.constexpr, SCALARS: tl.constexpr, ROWS: tl.constexpr, TILE: tl.constexpr, PARTS: tl.constexpr,
) -> None:  # fmt: skip
    """One head and one tile of actions. The scores are computed again."""
    CHANNELS: tl.constexpr = HEADS * HEAD
    instance, count = tl.program_id(0).to(tl.int64), tl.load(counts + tl.program_id(0))
    head, first = tl.program_id(2) % HEADS, tl.program_id(2) // HEADS * TILE
    channel, action = head * HEAD + tl.arange(0, HEAD)[None, :], first + tl.arange(0, TILE)[:, None]
    key_place, exists = (instance * actions + action) * CHANNELS + channel, action < actions
    key = tl.load(keys + key_place, exists, 0.0)
    scoring_key, key = transposed(operand(key, PARTS)), gradient_operand(key, PARTS)
    value = gradient_operand(tl.load(values + key_place, exists, 0.0), PARTS)
    table, last_rows = instance * query_rows * CHANNELS + channel, query_rows - SCALARS
    d_key, d_value = tl.zeros([TILE, HEAD], tl.float32), tl.zeros([TILE, HEAD], tl.float32)
    # A problem's scalars multiply the table's last rows in every record: atomics on those would queue up.
    d_last_rows = (tl.zeros([ROWS, HEAD], tl.float32),) * SCALARS

    for start in range(tl.program_id(1) * ROWS, count, tl.num_programs(1) * ROWS):
        record, real = _records(selected, instance * slots * trajectories, start + tl.arange(0, ROWS), count)
        index = load_index(rows, extra_rows, extra_weights, record, real, SCALARS)
        query = sum_rows(queries + table, CHANNELS, True, index, SCALARS)
        place = record[:, None] * CHANNELS + channel
        glimpse = tl.load(glimpses + place, real[:, None], 0.0)
        d_glimpse = tl.load(d_glimpses + place, real[:, None], 0.0)
        allowed = allowed_tile(masks + record * words, real, words, first, TILE)
        norm = tl.load(score_norms + record * HEADS + head, real, 0.0)[:, None]
        score = product(operand(query, PARTS), scoring_key, None, PARTS)
        attention = tl.where(allowed, tl.exp2(score - norm), 0.0)
        _, d_query, d_key, d_value = tile_gradients(
            attention, query, key, value, glimpse, d_glimpse, d_key, d_value, PARTS
        )
        d_query, are_last = LN_2 * d_query, index[1] == last_rows
        _add_to_rows(d_queries + table, CHANNELS, index, d_query, real[:, None], ~are_last, SCALARS)
        sums = ()
        for scalar in tl.static_range(SCALARS):
            weight = tl.where(are_last, index[2][scalar], 0.0)
            sums += (d_last_rows[scalar] + weight * d_query,)  # type: ignore[assignment]
        d_last_rows = sums

    for scalar in tl.static_range(SCALARS):
        d_row = tl.sum(d_last_rows[scalar], 0)[None, :]
        tl.atomic_add(d_queries + table + (last_rows + scalar) * CHANNELS, d_row, sem="relaxed")
    tl.atomic_add(d_keys + key_place, LN_2 * d_key, exists, sem="relaxed")
    tl.atomic_add(d_values + key_place, d_value, exists, sem="relaxed")
