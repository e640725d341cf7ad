from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure

from routelab.instances.drawing import Scene
from routelab.reporting.figures import example_tours, figure_style, learning_curves, save_figure
from routelab.reporting.presentation import COST, Measure


def run(costs, pace, *, batch=64, of_points=None):
    """Finished, unless it has fewer costs than `of_points`."""
    steps = np.arange(len(costs), dtype=float)
    validation = {"value": np.array(costs), "instances_seen": batch * steps, "seconds": pace * steps}
    validation["progress"] = steps / max(1, (of_points or len(costs)) - 1)
    return SimpleNamespace(status="running" if of_points else "finished", validation=validation)


def test_a_curve_ends_at_the_mean_cost_seconds_and_instances_of_its_runs():
    runs = [run([16.0, 5.2, 4.96], 1.1, batch=100), run([16.0, 5.1, 4.9], 2.6, batch=50)]
    by_instances, by_seconds = learning_curves({"arm": runs}).axes
    assert by_seconds.lines[0].get_xydata()[-1] == pytest.approx([3.7, 4.93])
    assert by_instances.lines[0].get_xydata()[-1] == pytest.approx([150, 4.93])


def test_a_slow_seeds_untrained_cost_stays_out_of_the_curves():
    costs = [16.0, 6.8, 6.6, 6.5]
    by_instances, by_seconds = learning_curves({"arm": [run(costs, 10), run(costs, 15)]}).axes
    assert by_instances.lines[0].get_ydata().tolist() == by_seconds.lines[0].get_ydata().tolist() == costs
    assert by_seconds.lines[0].get_xdata().tolist() == [0, 12.5, 25, 37.5]
    assert 6.4 < by_seconds.get_ylim()[0] < by_seconds.get_ylim()[1] < 6.9


def test_untrained_arms_and_seeds_that_have_just_begun_are_drawn():
    begun = [run([16.0], 1, of_points=4), run([16.0, 6.8], 1, of_points=4)]
    lines = learning_curves({"untrained": [run([7.0], 1)] * 2, "begun": begun}).axes[1].lines
    assert [line.get_ydata().tolist() for line in lines] == [[7.0], [16.0]]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_under_a_pdf_is_raised_as_such(tmp_path):
    (tmp_path / "curves.pdf").symlink_to("/dev/full")
    with figure_style(), pytest.raises(OSError, match="No space left"):
        save_figure(learning_curves({"arm": [run([16.0, 6.8], 1)]}), tmp_path / "curves")


def test_a_tour_shows_its_skipped_nodes_and_its_prize_and_an_open_route_does_not_return():
    points = [[0, 0], [1, 0], [1, 1], [0, 1]]
    (axes,) = example_tours(Scene(points), {"a": (-2.0, [0, 1, 2, 0])}, Measure("prize", -1)).axes
    is_filled = axes.collections[0].get_facecolors()[:, 3].tolist()
    assert (is_filled, axes.get_xlabel()) == ([1, 1, 0], "prize 2")
    (axes,) = example_tours(Scene(points, open_routes=True), {"a": (3.0, [0, 1, 2, 0, 3, 0])}, COST).axes
    assert [line.get_xydata().tolist() for line in axes.lines[0:4:2]] == [points[:3], [points[0], points[3]]]


def test_the_small_font_draws_names_beside_a_formula(tmp_path, caplog):
    with figure_style(formulas=True):
        figure = Figure((2, 1))
        figure.text(0, 0.5, "η Łódź Привет ≤ $q_2$")
        save_figure(figure, tmp_path / "names")
    assert not caplog.records  # of missing glyphs
