"""Verdicts on a family of differences that are paired by seed. Lower is better."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from routelab.stats.intervals import ALPHA, Estimate, estimate, holm, seeds_needed

Verdict = Literal["better", "worse", "equivalent", "inconclusive", "incomplete"]
TIE_TOLERANCE = 1e-9  # relative: one tour, summed in another order


@dataclass(frozen=True)
class Comparison:
    difference: Estimate
    p_adjusted: float
    verdict: Verdict | None  # None with one seed, or seeds that do not vary
    seeds_needed: int | None  # only when inconclusive


def compare(differences: Sequence[ArrayLike], margin: float | None = None) -> list[Comparison]:
    """Judge each row of per-seed differences, with Holm's correction across rows. NaN is a missing seed."""
    estimates = [estimate(row) for row in differences]
    adjusted = holm([difference.p_value for difference in estimates])
    comparisons = []
    for row, difference, p_adjusted in zip(differences, estimates, adjusted, strict=True):
        verdict = _verdict(difference, np.size(row), p_adjusted, margin)
        needed = seeds_needed(difference, len(estimates), margin) if verdict == "inconclusive" else None
        comparisons.append(Comparison(difference, p_adjusted, verdict, needed))
    return comparisons


def _verdict(difference: Estimate, planned: int, p_adjusted: float, margin: float | None) -> Verdict | None:
    if difference.seeds < planned:
        return "incomplete"
    if np.isnan(difference.p_value):
        return None
    # First, because the margin declares that a smaller difference does not matter, however certain.
    if margin is not None and -margin <= difference.low and difference.high <= margin:
        return "equivalent"
    if p_adjusted < ALPHA:
        return "better" if difference.mean < 0 else "worse"
    return "inconclusive"


def shares(costs: ArrayLike, control_costs: ArrayLike) -> tuple[float, float, float]:
    """The shares of paired costs that are lower than, equal to and higher than the control's."""
    ours, theirs = np.asarray(costs), np.asarray(control_costs)
    tied = np.isclose(ours, theirs, rtol=TIE_TOLERANCE, atol=0)
    return (
        float(np.mean(~tied & (ours < theirs))),
        float(tied.mean()),
        float(np.mean(~tied & (ours > theirs))),
    )
