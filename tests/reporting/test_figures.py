import numpy as np
import pytest

from routelab.reporting.evidence import PlannedRun
from routelab.reporting.figures import learning_curves


def run(costs, pace):
    steps = np.arange(len(costs), dtype=float)
    validation = {"value": np.array(costs), "instances_seen": 64 * steps, "seconds": pace * steps}
    return PlannedRun(None, 0, None, None, None, validation, {})


def test_a_slow_seeds_untrained_cost_stays_out_of_the_curves():
    costs = [16.0, 6.8, 6.6, 6.5]
    by_instances, by_seconds = learning_curves({"arm": [run(costs, 10), run(costs, 15)]}).axes
    assert by_instances.lines[0].get_ydata().tolist() == costs
    assert by_seconds.lines[0].get_xdata().tolist() == [0, 15, 20, 30]
    assert by_seconds.lines[0].get_ydata()[1] == pytest.approx((6.7 + 6.8) / 2)
    assert 6.4 < by_seconds.get_ylim()[0] < by_seconds.get_ylim()[1] < 6.9


def test_untrained_arms_and_seeds_that_have_just_begun_are_drawn():
    arms = {"untrained": [run([7.0], 1)] * 2, "begun": [run([16.0], 1), run([16.0, 6.8], 1)]}
    lines = learning_curves(arms).axes[1].lines
    assert [line.get_ydata().tolist() for line in lines] == [[7.0], [16.0]]
