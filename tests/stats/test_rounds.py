import numpy as np
import pytest
from scipy import stats

from routelab.stats.bounds import look_levels
from routelab.stats.comparisons import Design, compare, seeds_wanted
from tests.simulated_studies import LOOKS, any_direction, by_hand, differences, in_rounds


@pytest.mark.parametrize("noisy", [1, 3])
@pytest.mark.parametrize("arms", [1, 3, pytest.param(15, marks=pytest.mark.slow)])
def test_all_looks_and_arms_together_give_5_percent_false_verdicts(arms, noisy):
    assert 0.04 < any_direction(in_rounds(differences(arms, noisy=noisy))[0]) <= 0.055


@pytest.mark.parametrize(("arms", "looks"), [(1, range(3, 13)), (3, LOOKS)])
def test_adding_seeds_by_hand_until_a_verdict_costs_at_most_one_point(arms, looks):
    assert any_direction(by_hand(differences(arms), looks)) <= 0.065


def test_each_look_spends_its_share_of_the_seeds():
    samples = np.random.default_rng(0).normal(size=(200_000, LOOKS[-1]))
    p_values = [stats.ttest_1samp(samples[:, :seeds], 0, axis=1).pvalue for seeds in LOOKS]
    crossed = np.logical_or.accumulate(np.transpose(p_values) < look_levels(LOOKS, 1), axis=1)
    assert crossed.mean(axis=0) == pytest.approx(0.05 * np.array(LOOKS) / LOOKS[-1], rel=0.05)


def test_a_verdict_and_its_interval_always_agree():
    found = differences(3, effect=0.4)[:2000]
    verdicts, seeds = in_rounds(found, margin=1.5)
    interval = compare(found, 1.5, Design(LOOKS, [0] * 3), seeds).difference
    inside = (interval.low > -1.5) & (interval.high < 1.5)
    assert set(verdicts.flat) >= {"worse", "equivalent", "inconclusive"}
    assert ((verdicts == "equivalent") == inside).all()
    assert ((verdicts == "worse") == ((interval.low > 0) & ~inside)).all()


def test_an_arm_stops_at_its_first_verdict_and_waits_at_a_missing_seed():
    unclear = [1.0, -1.0] * 6
    decided, gappy = [1.0, 1.01, 0.99, *unclear[3:]], [*unclear[:4], np.nan, *unclear[5:]]
    wanted = seeds_wanted([decided, gappy, unclear], [None] * 4, Design(LOOKS, [0] * 3))
    assert wanted.tolist() == [3, 5, 12]
