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
    name: str  # gap, cost, or what a problem maximises
    sign: int = 1  # turns a cost into this measure

    @property
    def title(self) -> str:
        return "Gap (%)" if self == GAP else self.name.capitalize()

    @property
    def unit(self) -> str:
        """Of a difference."""
        return "gap points" if self == GAP else f"{self.name} units"

    @property
    def margin_unit(self) -> str:
        return " gap points" if self == GAP else f"% of the control's mean {self.name}"

    @property
    def better(self) -> str:
        return "lower" if self.sign > 0 else "higher"


GAP, COST = Measure("gap"), Measure("cost")


def objective(manifest: Manifest) -> Measure:
    """What a solution is worth, before any reference."""
    return Measure(manifest.maximises, -1) if manifest.maximises else COST


def presented(results: Results, table: str, test: str | None = None) -> list[Row]:
    """A table's rows with a `label`, and with a Measure as their `measure`.

    Intervals and differences are in that measure, and `result` is the row's value of it. `objective` and
    `validation_objective` stand beside the costs.
    """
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
        _convert(row, objective(manifest))
    return rows


def best_arm(comparisons: list[Row]) -> Row | None:
    """Of those that the evidence backs. By the paired difference: in rounds, means cover different seeds."""
    winners = [row for row in comparisons if row["verdict"] == "better"]
    return min(winners, key=cost_difference, default=None)


def cost_difference(row: Row) -> float:
    """Negative for an improvement, whatever the measure."""
    return float(row["measure"].sign * (row["difference"] or 0))


def _convert(row: Row, worth: Measure) -> None:
    sources = {"objective": "cost", "validation_objective": "validation_cost"}
    intervals = {"equal_time_": "difference"}
    if "measure" in row:
        row["measure"] = GAP if row["measure"] == "gap" else worth
        intervals |= {} if row["measure"] == GAP else {"": "estimate" if "estimate" in row else "difference"}
    for prefix, centre in intervals.items():
        low, high = f"{prefix}ci_low", f"{prefix}ci_high"
        sources |= {prefix + centre: prefix + centre} | ({low: high, high: low} if worth.sign < 0 else {})
    row |= {
        name: row[source] and worth.sign * row[source] for name, source in sources.items() if source in row
    }
    if "gap" in row:
        row["result"] = row["gap" if row["measure"] == GAP else "objective"]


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
