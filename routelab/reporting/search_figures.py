"""The figures of one arm's search."""

import math
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from routelab.config.search import Parameter
from routelab.reporting.figures import COLOURS, WIDTH, label
from routelab.reporting.presentation import Measure
from routelab.reporting.searches import value_text
from routelab.search.importance import importances
from routelab.study.records import TrialRecord
from routelab.study.searches import Trials

SLICE_COLUMNS = 3


def history(trials: Trials, space: dict[str, Parameter], worth: Measure) -> Figure:
    """Each trial's cost in order, beside the parameters' importance if there are trials enough."""
    shares = importances(trials.begun, space)
    figure = Figure((WIDTH, max(2.8, 0.9 + 0.2 * len(shares))), layout="constrained")
    axes, *rest = figure.subplots(1, 1 + bool(shares), squeeze=False)[0]
    _draw_trials(axes, trials, [(trial, trial.number) for trial in trials.begun], worth.sign)
    so_far = [Trials(count, trials.begun[:count]).best for count in range(1, len(trials.begun) + 1)]
    costs = [worth.sign * best.value if best and best.value is not None else math.nan for best in so_far]
    axes.step(range(len(costs)), costs, where="post", color=COLOURS[0], linewidth=1, label="best so far")
    axes.set(xlabel="trial", ylabel=f"validation {worth.name}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside upper left", ncols=4, frameon=False)
    for bars in rest:
        bars.barh([label(name) for name in shares], list(shares.values()), color=COLOURS[1])
        bars.invert_yaxis()
        bars.set_xlabel("importance")
    return figure


def slices(trials: Trials, space: dict[str, Parameter], worth: Measure) -> Figure:
    """Cost against each parameter, over the whole of its range."""
    tried = {name: p for name, p in space.items() if any(name in trial.values for trial in trials.begun)}
    columns = min(SLICE_COLUMNS, len(tried))
    rows = math.ceil(len(tried) / columns)
    figure = Figure((WIDTH, 0.4 + 1.9 * rows), layout="constrained")
    panels = list(figure.subplots(rows, columns, sharey=True, squeeze=False).flat)
    for axes, (name, parameter) in zip(panels, tried.items(), strict=False):
        points = [
            (t, t.values[name]) for t in trials.begun if name in t.values and parameter.holds(t.values[name])
        ]
        if parameter.kind == "choice":
            points = [(trial, parameter.values.index(value)) for trial, value in points]
            axes.set_xticks(
                range(len(parameter.values)), [label(value_text(v), 12) for v in parameter.values]
            )
            axes.set_xlim(-0.5, len(parameter.values) - 0.5)
        else:
            axes.set_xscale("log" if parameter.logarithmic else "linear")
            ends = parameter.values
            middle = math.sqrt(math.prod(ends)) if parameter.logarithmic else sum(ends) / 2
            ticks = [ends[0], round(middle) if parameter.kind.endswith("int") else middle, ends[1]]
            axes.set_xticks(ticks, [value_text(tick) for tick in ticks])
            axes.xaxis.set_minor_formatter(NullFormatter())
            for end in ends:
                axes.axvline(end, color="0.85", linewidth=0.8, zorder=0)
        _draw_trials(axes, trials, points, worth.sign)
        axes.set_xlabel(label(name))
    for axes in panels[len(tried) :]:
        axes.remove()
    figure.supylabel(f"validation {worth.name}", fontsize=9)
    return figure


def _draw_trials(axes: Axes, trials: Trials, points: list[tuple[TrialRecord, Any]], sign: int) -> None:
    best = trials.best
    styles: dict[str, dict[str, Any]] = {
        "pruned": {"marker": "x", "color": "0.6", "markersize": 4},
        "finished": {"marker": "o", "color": COLOURS[1], "markersize": 4},
        "best": {"marker": "*", "color": COLOURS[2], "markersize": 11},
    }
    for kind, style in styles.items():
        drawn = [
            (place, trial.value and sign * trial.value)
            for trial, place in points
            if kind
            == ("best" if trial is best else {"PRUNED": "pruned", "COMPLETE": "finished"}.get(trial.state))
        ]
        if drawn:
            axes.plot(*zip(*drawn, strict=True), linestyle="", label=kind, **style)
    # A trial that all but diverged would flatten the rest.
    costs = sorted(trial.value for trial in trials.begun if trial.value is not None)
    if costs and (reach := min(costs[-1] - costs[0], 3 * (costs[len(costs) // 2] - costs[0]))):
        axes.set_ylim(*sorted([sign * (costs[0] - 0.08 * reach), sign * (costs[0] + 1.08 * reach)]))
