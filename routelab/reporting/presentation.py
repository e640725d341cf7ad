"""The tables' rows as people read them: with labels, and with a prize where the cost is minus one."""

from itertools import cycle
from typing import Any, NamedTuple

from routelab.reporting.results import Results
from routelab.stats.effects import contrasts
from routelab.study.names import Names, RichText, joined
from routelab.study.records import Manifest
from routelab.study.rounds import budget_factor

Row = dict[str, Any]


class Measure(NamedTuple):
    name: str
    title: str
    unit: str  # of a difference
    margin_unit: str
    sign: int  # turns a cost into this measure, and back

    @property
    def better(self) -> str:
        return "lower" if self.sign > 0 else "higher"


MEASURES = {
    "gap": Measure("gap", "Gap (%)", "gap points", " gap points", 1),
    "cost": Measure("cost", "Cost", "cost units", "% of the control's mean cost", 1),
    "prize": Measure("prize", "Prize", "prize units", "% of the control's mean prize", -1),
}


def objective(manifest: Manifest) -> Measure:
    """What a solution is worth, before any reference."""
    return MEASURES[manifest.objective]


def presented(results: Results, table: str, test: str | None = None) -> list[Row]:
    """Each row gains a `label`. With a prize, `prize` and `measure` name it and differences are in it."""
    manifest, rows = results.manifest, results.rows(table, test)
    names = Names(manifest)
    if table == "effects":
        effects = contrasts(manifest.factors, [arm.levels for arm in manifest.arms])
        labels = cycle([_effect_label(manifest, names, effect.levels) for effect in effects])  # for each test
    elif table == "budgets":
        labels = cycle([_variant_label(manifest, names, row["arm"]) for row in rows])
    else:
        labels = cycle([names.arm(row["arm"]) for row in rows])
    for row, label in zip(rows, labels, strict=False):
        row["label"] = label
        if manifest.objective == "prize":
            _to_prize(row)
    return rows


def best_arm(comparisons: list[Row]) -> Row | None:
    """Of those that the evidence backs. By the paired difference: in rounds, means cover different seeds."""
    winners = [row for row in comparisons if row["verdict"] == "better"]
    return min(winners, key=cost_difference, default=None)


def cost_difference(row: Row) -> float:
    """Negative for an improvement, whatever the measure."""
    return float(MEASURES[row["measure"]].sign * (row["difference"] or 0))


def _to_prize(row: Row) -> None:
    # Each column, and the one whose negative it takes.
    sources = {"prize": "cost", "validation_prize": "validation_cost"}
    sources |= {"equal_time_difference": "equal_time_difference"}
    sources |= {"equal_time_ci_low": "equal_time_ci_high", "equal_time_ci_high": "equal_time_ci_low"}
    if row.get("measure") == "cost":
        row["measure"] = "prize"
        sources |= {
            "difference": "difference",
            "estimate": "estimate",
            "ci_low": "ci_high",
            "ci_high": "ci_low",
        }
    row |= {name: row[source] and -row[source] for name, source in sources.items() if source in row}


def _effect_label(manifest: Manifest, names: Names, levels: dict[str, str]) -> str:
    def change(factor: str) -> str:
        return joined(
            " vs ", [names.level(factor, to) for to in (levels[factor], manifest.factors[factor][0])]
        )

    if len(levels) == 1:
        (factor,) = levels
        return RichText(names.factor(factor), ": ", change(factor))
    return joined(
        " \N{MULTIPLICATION SIGN} ",
        [
            RichText(
                names.factor(factor), *((" (", change(factor), ")") * (len(manifest.factors[factor]) > 2))
            )
            for factor in levels
        ],
    )


def _variant_label(manifest: Manifest, names: Names, arm: str) -> str:
    levels, budget = {each.name: each.levels for each in manifest.arms}, budget_factor(manifest)
    control = levels[manifest.control]
    return names.levels(
        {name: to for name, to in levels[arm].items() if name != budget and to != control[name]}
    )
