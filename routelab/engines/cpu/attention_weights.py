"""The decoder's attention, which both passes compute from the score table. The lanes hold the heads."""

from typing import Any

import numpy as np

from routelab.engines.cpu.compiling import inlined
from routelab.engines.cpu.vectors import exp2, load, maximum, prefetch, splat, store


@inlined
def masked_scores(own: Any, extras: Any, weights: Any, penalties: Any, nodes: Any, scores: Any) -> Any:
    """Sums a query's rows of the table. `penalties` is minus infinity where barred. Returns the top score."""
    for scalar in range(len(weights) - 1, 0, -1):
        for node in nodes:
            store(scores, node, load(own, node) + weights[scalar] * load(extras, (scalar, node)))
        own = scores
    top, extra, weight = splat(-np.inf), extras[0], splat(weights[0])
    for node in nodes:
        score = load(own, node) + weight * load(extra, node) + penalties[node]
        store(scores, node, score)
        top = maximum(top, score)
    return top


@inlined
def exponentiate(scores: Any, top: Any, nodes: Any, ahead: Any) -> Any:
    """Into unnormalised attention. Returns its sum. Meanwhile the row `ahead` comes into the cache."""
    total = splat(0)
    for node in nodes:
        prefetch(ahead, node)
        exponential = exp2(load(scores, node) - top)
        store(scores, node, exponential)
        total = total + exponential
    return total


@inlined
def scale_vectors(vectors: Any, count: int, scale: Any) -> None:
    for at in range(count):
        store(vectors, at, load(vectors, at) * scale)


@inlined
def copy_vectors(target: Any, vectors: Any) -> None:
    for at in range(len(vectors)):
        store(target, at, load(vectors, at))
