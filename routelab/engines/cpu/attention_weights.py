"""The decoder's attention, which both passes compute from the score table."""

from typing import Any

from routelab.engines.cpu.compiling import helper
from routelab.engines.cpu.vectors import exp2, load, splat, store


@helper
def add_later_scalars(scores: Any, extras: Any, weights: Any, nodes: Any, out: Any) -> None:
    """`scores` plus the weighted rows of `extras` after the first, which `attention_weights` adds itself."""
    for node in nodes:
        total = load(scores, node)
        for scalar in range(1, len(weights)):
            total = total + weights[scalar] * load(extras, (scalar, node))
        store(out, node, total)


@helper
def attention_weights(
    scores: Any, extra: Any, weight: Any, top: Any, nodes: Any, attention: Any, row: int
) -> Any:
    """Unnormalised, into (node, row). Returns their sum."""
    total = splat(0)
    for node in nodes:
        exponential = exp2(load(scores, node) + weight * load(extra, node) - top)
        store(attention, (node, row), exponential)
        total = total + exponential
    return total


@helper
def scale_vectors(vectors: Any, count: int, scale: Any) -> None:
    for at in range(count):
        store(vectors, at, load(vectors, at) * scale)


@helper
def copy_vectors(target: Any, vectors: Any) -> None:
    for at in range(len(vectors)):
        store(target, at, load(vectors, at))
