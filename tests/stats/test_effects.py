from itertools import product

import numpy as np
import pytest

from routelab.stats.comparisons import compare
from routelab.stats.effects import contrasts

FACTORS = {"a": ["0", "1"], "b": ["0", "1", "2"], "c": ["0", "1"]}
ARMS = [dict(zip(FACTORS, levels, strict=True)) for levels in product(*FACTORS.values())]


def test_a_planted_interaction_is_recovered_and_no_other():
    random = np.random.default_rng(0)
    truth = np.array([-0.3 * (arm["c"] == "1") + 0.6 * (arm["a"] + arm["b"] == "12") for arm in ARMS])
    results = truth[:, None] + random.normal(size=10) + random.normal(0, 0.05, (len(ARMS), 10))
    effects = list(contrasts(FACTORS, ARMS))
    judged = compare([effect.per_seed(results) for effect in effects])
    found = {
        "".join(map("".join, effect.levels.items())): mean
        for effect, mean, verdict in zip(effects, judged.difference.mean, judged.verdict, strict=True)
        if verdict != "inconclusive"
    }
    assert len(effects) == 4 + 5
    assert found == pytest.approx({"a1": 0.2, "b2": 0.3, "c1": -0.3, "a1b2": 0.6}, abs=0.04)


def test_a_missing_result_spoils_only_the_effects_that_use_it():
    results = np.full((len(ARMS), 2), 0.7)
    results[ARMS.index({"a": "0", "b": "2", "c": "0"}), 1] = np.nan
    for effect in contrasts(FACTORS, ARMS):
        expected = [0, 0 if effect.levels.get("b") == "1" else np.nan]
        np.testing.assert_array_equal(effect.per_seed(results), expected)


def test_named_arms_and_a_grid_with_a_hole_have_no_effects():
    assert list(contrasts({}, [{}, {}])) == list(contrasts(FACTORS, ARMS[1:])) == []
