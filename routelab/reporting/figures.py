"""The report's figures. Arms differ in marker and dash as well as in colour."""

import io
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.mathtext import MathTextParser
from matplotlib.rcsetup import cycler
from matplotlib.ticker import EngFormatter
from numpy.typing import NDArray

from routelab.instances.drawing import Scene, draw_tour
from routelab.reporting.display import verdict_text
from routelab.reporting.evidence import PlannedRun
from routelab.reporting.fonts import font_families
from routelab.reporting.formats import one_line
from routelab.reporting.presentation import COST, Measure, Row
from routelab.study.names import Span, spans_of

Curve = dict[str, NDArray[np.float64]]

# Okabe and Ito's palette for colour-blind readers, without its pale yellow.
COLOURS = ("#000000", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
MARKERS = "osD^vPX"
DASHES = ("-", "--", "-.", ":")
WIDTH = 7.5  # inches
_PRIVATE_USE = 0xE000  # the first of Unicode's characters without a meaning
_VERDICT_STYLES = {
    "better": (COLOURS[1], "<"),
    "worse": (COLOURS[2], ">"),
    "equivalent": (COLOURS[3], "s"),
    "detected": (COLOURS[0], "D"),
}


@contextmanager
def figure_style(*, formulas: bool = False) -> Iterator[None]:
    """With `formulas`, every name must pass through `label`. Without, a $ is a dollar sign."""
    style: Any = {
        "font.family": font_families(),
        "font.size": 9,
        "axes.titlesize": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.prop_cycle": cycler(color=COLOURS[1:]),
        "text.parse_math": formulas,
        "text.usetex": False,
        "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
        "svg.fonttype": "none",  # the browser has fonts for every script
    }
    with mpl.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def save_figure(figure: Figure, stem: Path) -> bytes:
    """Write STEM.png and STEM.pdf, and return the figure as SVG."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    Path(f"{stem}.png").write_bytes(_rendered(figure, "png", dpi=200))
    figure.set_layout_engine(None)  # laying out is half of the work, and is done
    Path(f"{stem}.pdf").write_bytes(_rendered(figure, "pdf"))
    return _rendered(figure, "svg")


def _rendered(figure: Figure, kind: str, **options: Any) -> bytes:
    """In memory: Matplotlib's PDF writer hides a failed write behind an error of its own."""
    content = io.BytesIO()
    figure.savefig(content, format=kind, **options)
    return content.getvalue()


def label(name: str, width: int = 44) -> str:
    """A name as Matplotlib's text, in which a dollar sign opens a formula unless it is escaped."""
    formulas: dict[str, str] = {}
    wrappable = ""
    for span in spans_of(name):
        if formula := _drawable(span):  # it cannot be wrapped, so one word of private characters stands in
            placeholder = chr(_PRIVATE_USE + len(formulas)) * len(
                re.sub(r"\\[a-zA-Z]+|[{}$^_]", "", formula) or " "
            )
            formulas[placeholder] = formula
        wrappable += placeholder if formula else one_line(span.text)
    text = textwrap.fill(wrappable, width, max_lines=3, placeholder="…").replace("$", r"\$")
    for placeholder, formula in formulas.items():
        text = re.sub(f"{placeholder[0]}+(\n{placeholder[0]}+)*", formula.replace("\\", r"\\"), text)
    return text


def _drawable(span: Span) -> str | None:
    """Its LaTeX, if that is plain words and formulas that Matplotlib knows."""
    if not span.latex or "$" not in span.latex or re.search(r"[\\{}~]", "".join(span.latex.split("$")[::2])):
        return None
    try:
        MathTextParser("path").parse(span.latex)
    except ValueError:
        return None
    return span.latex


def forest(comparisons: list[Row], effects: list[Row], margin: float | None) -> Figure:
    groups = [("Arm minus control", [(row["label"], row["difference"], row) for row in comparisons])]
    if effects:
        named = [(row["label"], row["estimate"], row) for row in effects]
        groups.append(("Effects of the factors", named))
    measure = comparisons[0]["measure"]
    sizes = [len(rows) for _, rows in groups]
    figure = Figure((WIDTH, 0.5 + 0.4 * len(groups) + 0.34 * sum(sizes)), layout="constrained")
    panels = figure.subplots(len(groups), sharex=True, squeeze=False, height_ratios=sizes)[:, 0]
    for axes, (title, rows) in zip(panels, groups, strict=True):
        axes.axvline(0, color="black", linewidth=0.8)
        if margin:
            axes.axvspan(-margin, margin, color="0.92", zorder=0)
        for height, (_, value, row) in enumerate(rows):
            colour, marker = _VERDICT_STYLES.get(row["verdict"], ("0.45", "o"))
            marker = {"<": ">", ">": "<"}.get(marker, marker) if measure.sign < 0 else marker
            if row["ci_low"] is not None:
                axes.plot([row["ci_low"], row["ci_high"]], [height, height], color=colour, linewidth=1.8)
            if value is not None:
                axes.plot(value, height, color=colour, marker=marker, markersize=7)
            axes.text(1.01, height, verdict_text(row), transform=axes.get_yaxis_transform(), va="center")
        _name_rows(axes, [name for name, _, _ in rows])
        axes.set_title(title, loc="left", fontsize=10)
    better = "left" if measure.sign > 0 else "right"
    panels[-1].set_xlabel(f"difference in {measure.title.lower()}; {better} is better")
    return figure


def seed_points(scores: list[Row], arms: Sequence[str]) -> Figure:
    """Every seed's result, joined across arms: parallel lines mean that pairing removes the noise."""
    measure = scores[0]["measure"]
    values = {(row["seed"], row["arm"]): row["result"] for row in scores}
    figure = Figure((WIDTH, 1.0 + 0.34 * len(arms)), layout="constrained")
    axes = figure.subplots()
    seeds = list(dict.fromkeys(row["seed"] for row in scores))
    for number, seed in enumerate(seeds):
        results = np.array([values.get((seed, arm)) for arm in arms], dtype=float)
        axes.plot(results, range(len(arms)), color="0.8", linewidth=0.7, zorder=1)
        (points,) = axes.plot(results, range(len(arms)), **arm_style(number), label=f"seed {seed}")
        points.set_linestyle("")
    if len(seeds) <= len(COLOURS):
        figure.legend(loc="outside upper right", ncols=len(seeds), frameon=False)
    labels = {row["arm"]: row["label"] for row in scores}
    _name_rows(axes, [labels[arm] for arm in arms])
    axes.set_xlabel(f"mean {measure.title.lower()}")
    return figure


def budget_courses(variants: dict[str, list[Row]]) -> Figure:
    figure = Figure((WIDTH, 3.1 + 0.2 * (len(variants) // 2)), layout="constrained")
    axes = figure.subplots()
    axes.axhline(0, color="0.45", linewidth=0.8)
    for number, (name, rows) in enumerate(variants.items()):
        # Budgets are evenly spaced, as they may start at 0 or differ in unit. Variants stand side by side.
        places = np.arange(len(rows)) + 0.03 * (number - (len(variants) - 1) / 2)
        mean, low, high = np.array(
            [[row[key] for row in rows] for key in ("difference", "ci_low", "ci_high")], float
        )
        axes.errorbar(places, mean, [mean - low, high - mean], label=label(name, 56), **arm_style(number + 1))
    axes.set_xticks(range(len(rows)), [row["budget_text"] for row in rows])
    axes.set(xlabel="budget", ylabel=f"difference in {rows[0]['measure'].title.lower()}")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def learning_curves(arms: dict[str, list[PlannedRun]], worth: Measure = COST) -> Figure:
    """Mean validation cost, in a band from the best seed to the worst. Finished runs end at their means."""
    figure = Figure((WIDTH, 3.1 + 0.2 * (len(arms) // 2)), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    handles, trained = {}, []
    for number, (name, runs) in enumerate(arms.items()):
        usable = [run for run in runs if len(run.validation["value"]) and run.status != "failed"]
        finished = [run for run in usable if run.status == "finished"]
        curves = [run.validation for run in finished or usable]
        if not curves:
            continue
        aligned = _aligned(curves, finished=bool(finished))
        costs = worth.sign * aligned["value"]
        for axes, axis in zip(panels, ("instances_seen", "seconds"), strict=True):
            grid = aligned[axis].mean(0)
            style = arm_style(number)
            (line,) = axes.plot(grid, costs.mean(0), **style, markersize=3.5, markevery=1 + len(grid) // 12)
            axes.fill_between(grid, costs.min(0), costs.max(0), color=style["color"], alpha=0.14, linewidth=0)
        trained += [cost for curve in curves for cost in [*curve["value"][1:]] or curve["value"]]
        handles[label(name, 56) + f" ({len(curves)} of {len(runs)} seeds)" * (len(curves) < len(runs))] = line
    # An untrained policy is so bad that showing its cost would flatten the rest.
    if trained and (reach := max(trained) - min(trained)):
        panels[0].set_ylim(
            *sorted(worth.sign * np.array([min(trained) - 0.05 * reach, max(trained) + 0.15 * reach]))
        )
    panels[0].set(xlabel="training instances", ylabel=f"validation {worth.name}")
    panels[0].xaxis.set_major_formatter(EngFormatter(sep=""))
    panels[1].set(xlabel="training seconds")
    figure.legend(handles.values(), handles.keys(), loc="outside lower center", ncols=2, frameon=False)
    return figure


def _aligned(curves: list[Curve], *, finished: bool) -> Curve:
    """Each column as (seed, point), at equal shares of the budget and as far as every seed has come."""
    clocks = [curve["progress"] for curve in curves]
    if finished:  # a last step may overshoot the budget
        clocks = [clock / (clock[-1] or 1) for clock in clocks]
    grid = min(clocks, key=lambda clock: clock[-1])
    # Before a seed's first validation, interpolating would mix in its untrained cost.
    all_validated = max(clock[:2][-1] for clock in clocks)
    grid = np.unique([grid[0], *np.clip(grid[1:], all_validated, grid[-1])])
    return {
        name: np.array(
            [np.interp(grid, clock, curve[name]) for clock, curve in zip(clocks, curves, strict=True)]
        )
        for name in ("value", "instances_seen", "seconds")
    }


def example_tours(example: Scene, tours: dict[str, tuple[float, list[int]]], worth: Measure) -> Figure:
    """One instance, with each arm's cost and tour."""
    figure = Figure((WIDTH, min(3.6, 0.6 + WIDTH / len(tours))), layout="constrained")
    for axes, (arm, (cost, tour)) in zip(
        figure.subplots(1, len(tours), squeeze=False)[0], tours.items(), strict=True
    ):
        draw_tour(axes, example, tour)
        axes.set(
            title=label(arm, 96 // max(2, len(tours))), xlabel=f"{worth.name} {worth.sign * cost or 0:.6g}"
        )
        axes.spines[:].set_visible(False)
    return figure


def arm_style(number: int) -> dict[str, Any]:
    colour, marker = COLOURS[number % len(COLOURS)], MARKERS[number % len(MARKERS)]
    return {"color": colour, "marker": marker, "linestyle": DASHES[number % len(DASHES)], "linewidth": 1.3}


def _name_rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), [label(name) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
