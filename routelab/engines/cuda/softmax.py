"""One tile of attention, forwards and backwards, for encoder and decoder. Scores are in powers of two."""

import triton
import triton.language as tl
from triton.language import tensor

from routelab.engines.cuda.products import gradient_operand, operand, product, transposed

LOWEST = tl.constexpr(-1e30)  # finite, so that a tile with nothing allowed gives no NaN
LN_2 = tl.constexpr(0.6931471805599453)


@triton.jit
def attend_to_tile(
    score: tensor, value: tensor, top: tensor, total: tensor, mixed: tensor, PARTS: tl.constexpr
) -> tensor:
    """A step of the online softmax: each query's largest score, its sum of weights and its sum of values."""
    higher = tl.maximum(top, tl.max(score, 1))
    weights, fade = tl.exp2(score - higher[:, None]), tl.exp2(top - higher)
    mixed = product(operand(weights, PARTS), value, mixed * fade[:, None], PARTS)
    return higher, total * fade + tl.sum(weights, 1), mixed


@triton.jit
def tile_gradients(
    attention: tensor, query: tensor, key: tensor, value: tensor, mixed: tensor, d_mixed: tensor,
    d_key: tensor, d_value: tensor, PARTS: tl.constexpr,
) -> tensor:  # fmt: skip
    """Returns d_score and d_query, and adds to d_key and d_value. `attention` is (query, key).

    `key` and `value` are gradient operands. All but d_value lack the factor ln 2.
    """
    d_mean = tl.sum(d_mixed.to(tl.float32) * mixed.to(tl.float32), 1)
    d_mixed = gradient_operand(d_mixed, PARTS)
    d_value = product(transposed(gradient_operand(attention, PARTS)), d_mixed, d_value, PARTS)
    d_score = attention * (product(d_mixed, transposed(value), None, PARTS) - d_mean[:, None])
    rounded = gradient_operand(d_score, PARTS)
    d_key = product(transposed(rounded), gradient_operand(query, PARTS), d_key, PARTS)
    return d_score, product(rounded, key, None, PARTS), d_key, d_value
