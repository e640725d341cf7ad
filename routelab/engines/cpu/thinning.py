"""Drops moves that add little to the gradient, and weights up those that stay, so that it has no bias.

A move's size s is the norm of the loss's derivative by its logits. It stays with probability
min(1, s / threshold). Moves' gradients are nearly uncorrelated, so an instance's has a variance in
proportion to sum(s^2), and dropping adds sum(s * max(0, threshold - s)) to that. No other probabilities
keep fewer moves for the same variance (Wangni et al., 2018).
"""

from typing import Any

import numpy as np
from numba import prange

from routelab.engines.cpu.compiling import helper, kernel
from routelab.engines.cpu.vectors import LANES, at_least, lane_sum, load, splat

NEWTON_STEPS = 30
TOLERANCE = 0.01  # of the threshold


@helper
def _sums_below(sizes: Any, threshold: Any) -> Any:
    total, squares = splat(0), splat(0)
    for vector in range(len(sizes)):
        size = load(sizes, vector) * at_least(threshold, load(sizes, vector))
        total, squares = total + size, squares + size * size
    return lane_sum(total), lane_sum(squares)


@helper
def _threshold(sizes: Any, share: Any) -> Any:
    """At which the variance grows by this share. That is convex in it, so Newton's steps only go down."""
    threshold, (total, squares) = np.inf, _sums_below(sizes, np.inf)
    added = share * squares
    for _ in range(NEWTON_STEPS):
        threshold, before = (added + squares) / total, threshold
        if not threshold < (1 - TOLERANCE) * before:
            break
        total, squares = _sums_below(sizes, threshold)
    return threshold


@kernel("f4[3] f4[3] f4[2] f4")
def thin(threads: int, weights: Any, norms: Any, draws: Any, share: float) -> None:
    """Changes the (instance, trajectory, move) weights, given d_logits' norms and a draw for each trajectory.

    A move stays when the running sum of probabilities, started at the draw, passes a whole number.
    """
    instances, trajectories, moves = weights.shape
    for thread in prange(threads):
        padded_sizes = np.zeros((-(-trajectories * moves // LANES), LANES), np.float32)
        sizes = padded_sizes.reshape(-1)[: trajectories * moves].reshape((trajectories, moves))
        for i in range(np.int64(thread), instances, threads):
            for t in range(trajectories):
                for move in range(moves):
                    sizes[t, move] = abs(weights[i, t, move]) * norms[i, t, move]
            threshold = _threshold(padded_sizes, share)
            if not 0 < threshold < np.inf:  # no gradient, or one that has diverged
                continue
            for t in range(trajectories):
                running = np.float64(draws[i, t])
                for move in range(moves):
                    probability = min(1.0, sizes[t, move] / threshold)
                    running += probability
                    stays = np.float64(running >= 1)
                    running -= stays
                    weights[i, t, move] *= stays / max(probability, 1e-30)
