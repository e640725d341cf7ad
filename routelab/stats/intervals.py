"""Student's t interval over seeds, Holm's correction, and the seeds that a question needs."""

import math
from bisect import bisect_left
from dataclasses import astuple, dataclass
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtr, stdtrit  # scipy.stats takes most of a second to import

ALPHA = 0.05
POWER = 0.8
MAX_SEEDS = 10_000

Floats = NDArray[np.float64]
Number = TypeVar("Number", float, Floats)


@dataclass(frozen=True)
class SeedMean(Generic[Number]):
    """A mean over seeds with its interval. What too few or equal seeds cannot give is NaN."""

    seeds: Number
    mean: Number
    deviation: Number  # between seeds
    low: Number
    high: Number
    p_value: Number  # two-sided, against a mean of zero


def estimate(per_seed: ArrayLike) -> SeedMean[float]:
    """With a 95% interval. NaN marks a seed without a result. To compare pairs, pass their differences."""
    return SeedMean(*(number.item() for number in astuple(estimates(per_seed))))


def estimates(per_seed: ArrayLike, level: ArrayLike = ALPHA) -> SeedMean[Floats]:
    """Of each row of (..., seed), with an interval that misses the truth with probability `level`."""
    values = np.asarray(per_seed, dtype=np.float64)
    known = ~np.isnan(values)
    seeds = known.sum(axis=-1)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.nansum(values, axis=-1) / seeds
        residuals = np.where(known, values - mean[..., None], 0)
        deviation = np.sqrt((residuals**2).sum(axis=-1) / np.where(seeds > 1, seeds - 1, np.nan))
        # One result repeated says nothing about chance.
        repeated = (abs(residuals) <= 1e-12 + 1e-9 * abs(mean[..., None])).all(axis=-1) & (seeds > 1)
        error = np.where(repeated, np.nan, deviation / np.sqrt(seeds))
        reach = error * stdtrit(seeds - 1, 1 - np.asarray(level) / 2)
        p_value = 2 * stdtr(seeds - 1, -abs(mean) / error)
    return SeedMean(seeds, mean, np.where(repeated, 0.0, deviation), mean - reach, mean + reach, p_value)


def holm(p_values: ArrayLike) -> Floats:
    """Adjusts the last axis. A NaN stays one and still counts, so a failed arm makes no other look surer."""
    raw = np.asarray(p_values, dtype=np.float64)
    order = np.argsort(raw)  # NaN sorts last
    scaled = np.take_along_axis(raw, order, -1) * np.arange(raw.shape[-1], 0, -1)
    return np.take_along_axis(np.maximum.accumulate(scaled, -1), np.argsort(order), -1).clip(max=1)


def seeds_needed(difference: SeedMean[float], comparisons: int, margin: float | None) -> int | None:
    """The seeds that would give a new study a verdict four times in five, were these figures the truth.

    None if MAX_SEEDS would not do.
    """
    size = abs(difference.mean)

    def enough(seeds: int) -> bool:
        def clears(distance: float, power: float) -> bool:
            quantiles = float(stdtrit(seeds - 1, 1 - ALPHA / comparisons / 2) + stdtrit(seeds - 1, power))
            return distance * math.sqrt(seeds) > quantiles * difference.deviation

        # Equivalence can fail at either end of the interval, so each end gets half of the risk.
        return clears(size, POWER) or (margin is not None and clears(margin - size, (1 + POWER) / 2))

    candidates = range(int(difference.seeds) + 1, MAX_SEEDS + 1)
    position = bisect_left(candidates, True, key=enough)
    return candidates[position] if position < len(candidates) else None
