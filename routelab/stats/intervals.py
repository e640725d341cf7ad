"""Student's t interval over seeds, Holm's correction, and the seeds that a question needs."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit  # scipy.stats takes most of a second to import

ALPHA = 0.05
POWER = 0.8
MAX_SEEDS = 10_000


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds with its 95% interval. What too few or equal seeds cannot give is NaN."""

    seeds: int
    mean: float = math.nan
    deviation: float = math.nan  # between seeds
    low: float = math.nan
    high: float = math.nan
    p_value: float = math.nan  # two-sided, against a mean of zero


def estimate(per_seed: ArrayLike) -> Estimate:
    """NaN marks a seed without a result. For a paired comparison, pass the differences."""
    values = np.asarray(per_seed, dtype=np.float64)
    values = values[~np.isnan(values)]
    seeds = len(values)
    if seeds < 2:
        return Estimate(seeds, float(values[0]) if seeds else math.nan)
    mean, deviation = float(values.mean()), float(values.std(ddof=1))
    if np.allclose(values, mean, rtol=1e-9, atol=1e-12):  # one result repeated says nothing about chance
        return Estimate(seeds, mean, 0.0)
    error = deviation / math.sqrt(seeds)
    reach = error * float(stdtrit(seeds - 1, 1 - ALPHA / 2))
    p_value = 2 * float(stdtr(seeds - 1, -abs(mean) / error))
    return Estimate(seeds, mean, deviation, mean - reach, mean + reach, p_value)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted p-values. A NaN stays one and still counts, so a failed arm makes no other look surer."""
    raw = np.asarray(p_values, dtype=np.float64)
    order = np.argsort(raw)  # NaN sorts last
    adjusted = np.empty_like(raw)
    adjusted[order] = np.maximum.accumulate(raw[order] * np.arange(len(raw), 0, -1))
    return [float(value) for value in np.minimum(adjusted, 1)]


def seeds_needed(difference: Estimate, comparisons: int, margin: float | None) -> int | None:
    """Total seeds that would give a verdict four times in five, were this mean and deviation the truth.

    None if MAX_SEEDS would not do.
    """
    size = abs(difference.mean)

    def enough(seeds: int) -> bool:
        def clears(distance: float, alpha: float, power: float) -> bool:
            quantiles = float(stdtrit(seeds - 1, 1 - alpha / 2) + stdtrit(seeds - 1, power))
            return distance * math.sqrt(seeds) > quantiles * difference.deviation

        # Equivalence can fail at either end of the interval, so each end gets half of the risk.
        within_margin = margin is not None and clears(margin - size, ALPHA, (1 + POWER) / 2)
        return within_margin or clears(size, ALPHA / comparisons, POWER)

    candidates = range(difference.seeds + 1, MAX_SEEDS + 1)
    position = bisect_left(candidates, True, key=enough)
    return candidates[position] if position < len(candidates) else None
