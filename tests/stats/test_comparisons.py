import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from routelab.stats.comparisons import compare, shares
from routelab.stats.intervals import estimate, holm, seeds_needed

STUDIES = 4000
SLACK = 3 * math.sqrt(0.05 * 0.95 / STUDIES)  # three standard errors of a simulated 5%


def simulated(seeds, effects):
    """(study, other arm, seed) differences from a control, all arms sharing each seed's luck."""
    random = np.random.default_rng(seeds)
    results = random.normal(size=(STUDIES, 1, seeds)) + random.normal(
        0, 0.2, (STUDIES, 1 + len(effects), seeds)
    )
    return results[:, 1:] + np.array(effects)[:, None] - results[:, :1]


@pytest.mark.parametrize("arms", [1, 3])
@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_without_an_effect_at_most_5_percent_of_studies_get_a_direction(seeds, arms):
    verdicts = compare(simulated(seeds, [0] * arms)).verdict
    assert 0.02 < (verdicts != "inconclusive").any(axis=1).mean() < 0.05 + SLACK


@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_intervals_cover_a_planted_effect_95_percent_of_the_time(seeds):
    found = compare(simulated(seeds, [-0.3])).difference
    assert np.mean((found.low < -0.3) & (found.high > -0.3)) == pytest.approx(0.95, abs=SLACK)


def test_arms_just_beyond_the_margin_are_seldom_called_equivalent_however_many():
    verdicts = compare(simulated(5, [0.5] * 15), 0.5).verdict
    assert (verdicts == "equivalent").any(axis=1).mean() < 0.05


@given(st.integers(2, 40), st.integers(0, 1000))
def test_figures_agree_with_scipy(seeds, seed):
    arm, control = np.random.default_rng(seed).normal(size=(2, seeds))
    ours, theirs = estimate(arm - control), stats.ttest_rel(arm, control)
    assert (ours.low, ours.high, ours.p_value) == pytest.approx(
        (*theirs.confidence_interval(), theirs.pvalue)
    )


def test_holm_by_hand_and_with_a_missing_comparison():
    assert holm([0.01, 0.04, 0.03, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.9])
    assert holm([math.nan, 0.02]) == pytest.approx([math.nan, 0.04], nan_ok=True)
    assert holm([]).size == 0


@pytest.mark.parametrize(
    ("differences", "margin", "verdict"),
    [
        ([-1.0, -1.1, -0.9], None, "better"),
        ([1.0, 1.1, 0.9], 0.5, "worse"),
        ([1.0, 1.1, 0.9], 2.0, "equivalent"),
        ([0.01, -0.01, 0.0], None, "inconclusive"),
        ([0.01, -0.01, 0.0], 0.1, "equivalent"),
        ([0.0, 0.0, 0.0], None, None),
        ([-0.1, -0.1, -0.1], 1.0, None),
        ([-1.0, -1.0, -1.01, math.nan], None, "incomplete"),
        ([math.nan], None, "incomplete"),
        ([-5.0], 10.0, None),
    ],
)
def test_verdicts(differences, margin, verdict):
    assert compare([differences], margin).verdict[0] == verdict


def test_one_seed_gives_no_interval():
    assert np.isnan([estimate([1.0]).low, estimate([1.0]).p_value]).all()


@pytest.mark.parametrize(("mean", "margin", "wanted"), [(-0.5, None, "better"), (0.0, 0.6, "equivalent")])
def test_the_seeds_needed_give_a_verdict_four_times_in_five(mean, margin, wanted):
    needed = seeds_needed(estimate(mean + np.array([-1.0, 0.0, 1.0])), 1, margin)
    studies = np.random.default_rng(0).normal(mean, 1, (1000, 1, needed))
    assert 0.76 < np.mean(compare(studies, margin).verdict == wanted) < 0.86


def test_shares_treat_rounding_as_a_tie():
    assert shares([1.0, 0.1 + 0.2, 3.0, 1.0], [2.0, 0.3, 2.0, 1.5]) == (0.5, 0.25, 0.25)
