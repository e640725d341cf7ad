"""Verdicts on a family of differences that are paired by seed. Lower is better."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtr

from routelab.stats.bounds import look_levels
from routelab.stats.intervals import ALPHA, Floats, SeedMean, estimates, holm

TIE_TOLERANCE = 1e-9  # relative: one tour, summed in another order


@dataclass(frozen=True)
class Design:
    """How a family of comparisons gets its seeds."""

    looks: tuple[int, ...]  # the numbers of seeds at which it is judged; one for a fixed number of seeds
    earlier_reports: Sequence[int]  # of each comparison: how often it was reported with other seeds

    def levels(self, planned: NDArray[np.int64]) -> Floats:
        """(..., comparison): the p-value that a verdict needs. NaN for the classical test."""
        table = np.full((len(self.earlier_reports), len(self.looks)), np.nan)
        for row, reports in enumerate(self.earlier_reports):
            if reports or len(self.looks) > 1:
                table[row] = look_levels(self.looks, len(table), reports)
        return np.asarray(table[np.arange(len(table)), np.searchsorted(self.looks, planned)])


@dataclass(frozen=True)
class Comparisons:
    """Every array is (..., comparison)."""

    difference: SeedMean[Floats]
    confidence: Floats  # of each interval on its own
    p_adjusted: Floats
    verdict: NDArray[Any]  # better, worse, equivalent, inconclusive, incomplete; None if seeds do not vary


def compare(
    differences: ArrayLike,
    margin: ArrayLike | None = None,
    design: Design | None = None,
    planned: ArrayLike | None = None,
) -> Comparisons:
    """Judge (..., comparison, seed) differences, each on its first `planned` seeds. NaN is a missing seed.

    By default this is the classical test of all seeds: 95% intervals, and Holm's correction.
    """
    values = np.asarray(differences, dtype=np.float64)
    *_, count, seeds = values.shape
    wanted = np.broadcast_to(np.asarray(seeds if planned is None else planned, np.int64), values.shape[:-1])
    levels = (design or Design((seeds,), [0] * count)).levels(wanted)
    classical = np.isnan(levels)
    levels = np.where(classical, ALPHA, levels)
    found = estimates(np.where(np.arange(seeds) < wanted[..., None], values, np.nan), levels)

    def adjusted(p_values: Floats) -> Floats:
        return np.where(classical, holm(p_values), np.minimum(p_values * ALPHA / levels, 1))

    p_adjusted, verdict = adjusted(found.p_value), np.full(wanted.shape, "inconclusive", dtype=object)
    verdict[(p_adjusted < ALPHA) & (found.mean < 0)] = "better"
    verdict[(p_adjusted < ALPHA) & (found.mean > 0)] = "worse"
    if margin is not None:  # it declares that a smaller difference does not matter, however certain
        verdict[adjusted(_p_outside(found, np.asarray(margin, np.float64))) < ALPHA] = "equivalent"
    verdict[np.isnan(found.p_value)] = None
    verdict[found.seeds < wanted] = "incomplete"
    return Comparisons(found, 1 - levels, p_adjusted, verdict)


def _p_outside(found: SeedMean[Floats], margin: Floats) -> Floats:
    """The level at which the interval just fits within the margin."""
    with np.errstate(invalid="ignore", divide="ignore"):
        room = (margin - abs(found.mean)) * np.sqrt(found.seeds) / found.deviation
    return np.where(np.isnan(found.p_value), np.nan, 2 * stdtr(found.seeds - 1, -room))


def seeds_wanted(
    differences: ArrayLike, margins: Sequence[float | None], design: Design, least: ArrayLike = 0
) -> NDArray[np.int64]:
    """(..., comparison): the first look that gives a verdict or still lacks a seed, or else the last.

    `margins` has one entry a look. Later seeds are never read, so the order of finishing changes nothing.
    Looks before `least`, the seeds that a comparison gets in any case, are passed over.
    """
    wanted = np.full(np.shape(differences)[:-1], np.maximum(least, design.looks[0]), np.int64)
    for look, following, margin in zip(design.looks, design.looks[1:], margins, strict=False):
        still_open = compare(differences, margin, design, look).verdict == "inconclusive"
        wanted[(wanted == look) & still_open] = following
    return wanted


def shares(costs: ArrayLike, control_costs: ArrayLike) -> tuple[float, float, float]:
    """The shares of paired costs that are lower than, equal to and higher than the control's."""
    ours, theirs = np.asarray(costs), np.asarray(control_costs)
    tied = np.isclose(ours, theirs, rtol=TIE_TOLERANCE, atol=0)
    return (
        float(np.mean(~tied & (ours < theirs))),
        float(tied.mean()),
        float(np.mean(~tied & (ours > theirs))),
    )
