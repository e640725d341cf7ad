"""The tables that people read, as text cells. Every output format shows these same cells."""

import math
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel

from routelab.reporting.results import Results
from routelab.reporting.searches import spent_share, value_text
from routelab.stats.intervals import ALPHA
from routelab.study.records import Manifest

Row = dict[str, Any]
NOTHING = "n/a"
UNITS = {"gap": "gap points", "cost": "cost units"}
MARGIN_UNITS = {"gap": " gap points", "cost": "% of the control's mean cost"}


class TextTable(BaseModel):
    title: str
    columns: list[str]
    align: str  # l or r for each column
    rows: list[list[str]]
    notes: list[str] = []
    best: int | None = None  # the row to set in bold


def decimals(values: Iterable[float | None], least: int = 2) -> int:
    """Places after the point that show two digits of the largest value."""
    largest = max((abs(value) for value in values if value), default=1.0)
    return min(6, max(least, 1 - math.floor(math.log10(largest))))


def number(value: float | None, form: str) -> str:
    return NOTHING if value is None else format(value, form)


def seconds(value: float | None) -> str:
    return number(value, ",.0f" if value and value >= 10 else ".1f")


def with_interval(
    value: float | None, low: float | None, high: float | None, places: int | None = None
) -> str:
    form = f"+.{places or decimals([value, low, high])}f"
    return number(value, form) + ("" if low is None else f" [{low:{form}}, {high:{form}}]")


def p_text(value: float | None) -> str:
    return "<0.001" if value is not None and value < 0.001 else number(value, ".3f")


def verdict_text(row: Row) -> str:
    if row["verdict"] or row["seeds"] < 2:
        return str(row["verdict"] or "one seed")
    return "identical" if row.get("tied") == 1 else "seeds do not vary"


def is_classical(rows: Iterable[Row]) -> bool:
    """Whether all have plain 95% intervals, as opposed to those that belong to a stricter bound."""
    return all(row["confidence"] == 1 - ALPHA for row in rows)


def _interval_title(title: str, rows: Iterable[Row]) -> str:
    return f"{title} [95%]" if is_classical(rows) else f"{title} [interval]"


def _method(manifest: Manifest, compared: list[Row]) -> str:
    if is_classical(compared):
        return "with its 95% t interval. p is Holm-corrected over the arms."
    if not manifest.looks:
        return "with its t interval. p allows for all arms, and p and interval for added seeds."
    looks = ", ".join(map(str, manifest.looks))
    return f"with its t interval. Interval and p allow for all arms and for the looks at {looks} seeds."


def result_table(results: Results, test: str) -> TextTable:
    manifest, arms = results.manifest, results.rows("arms", test)
    compared = {row["arm"]: row for row in results.rows("comparisons", test)}
    measure = arms[0]["measure"]
    places = decimals(
        row[column] for row in compared.values() for column in ("difference", "ci_low", "ci_high")
    )
    rows = []
    for arm, planned in zip(arms, manifest.arms, strict=True):
        spread = "" if arm["deviation"] is None else f" ± {arm['deviation']:.{places}f}"
        result = number(arm[measure], f".{places}f") + spread
        cells = [arm["arm"], f"{arm['seeds']}/{len(planned.run_keys)}", seconds(arm["train_seconds"])]
        cells += (
            [number(arm["cost"], ".4f" if abs(arm["cost"] or 0) < 100 else ".1f")] if measure == "gap" else []
        )
        if row := compared.get(arm["arm"]):
            difference = with_interval(row["difference"], row["ci_low"], row["ci_high"], places)
            rows.append([*cells, result, difference, p_text(row["p_adjusted"]), verdict_text(row)])
        else:
            rows.append([*cells, result, "", "", "control"])
    measures = ["Cost", "Gap (%)"] if measure == "gap" else ["Cost"]
    notes = [
        f"Mean ± standard deviation over seeds; lower is better. The difference is the arm's {measure} minus"
        f" the control's, paired by seed, {_method(manifest, list(compared.values()))}"
        + (
            ""
            if manifest.margin is None
            else f" Equivalent means within ±{manifest.margin:g}{MARGIN_UNITS[measure]}."
        ),
        *_missing_notes(arms),
    ]
    winners = [n for n, arm in enumerate(arms) if compared.get(arm["arm"], {}).get("verdict") == "better"]
    # By the paired difference: in rounds, the arms' means cover different seeds.
    best = min(winners, key=lambda n: compared[arms[n]["arm"]]["difference"], default=None)
    return TextTable(
        title=test,
        columns=[
            "Arm",
            "Seeds",
            "Train (s)",
            *measures,
            _interval_title("Difference", compared.values()),
            "p",
            "Verdict",
        ],
        align="l" + "r" * (len(measures) + 4) + "l",
        rows=rows,
        notes=notes,
        best=best,  # bold only what the evidence backs
    )


def shares_table(results: Results, test: str) -> TextTable:
    return TextTable(
        title="Instances won, tied and lost against the control",
        columns=["Arm", "Won", "Tied", "Lost"],
        align="lrrr",
        rows=[
            [row["arm"], *(number(row[share], ".1%") for share in ("won", "tied", "lost"))]
            for row in results.rows("comparisons", test)
        ],
        notes=_missing_notes(results.rows("arms", test)),
    )


def effects_table(results: Results, test: str) -> TextTable:
    return TextTable(
        title="Effects of the factors",
        columns=[
            "Effect",
            "Levels",
            "Seeds",
            _interval_title("Estimate", results.rows("effects", test)),
            "p",
            "Verdict",
        ],
        align="llrrrl",
        rows=[
            [
                *(row["effect"], row["levels"], f"{row['seeds']}/{row['planned_seeds']}"),
                *(with_interval(row["estimate"], row["ci_low"], row["ci_high"]), p_text(row["p_adjusted"])),
                verdict_text(row),
            ]
            for row in results.rows("effects", test)
        ],
        notes=[
            "A main effect is averaged over the other factors. An interaction (A x B) is the effect of both"
            " changes together minus the sum of each alone. Negative is an improvement.",
            *_missing_notes(results.rows("arms", test)),
        ],
    )


def budgets_table(results: Results, test: str) -> TextTable:
    rows = results.rows("budgets", test)
    return TextTable(
        title="Differences at equal budgets",
        columns=["Variant", "Budget", "Seeds", _interval_title("Difference", rows), "p", "Verdict"],
        align="lrrrrl",
        rows=[
            [
                *(row["variant"], row["budget_text"], f"{row['seeds']}/{row['planned_seeds']}"),
                *(with_interval(row["difference"], row["ci_low"], row["ci_high"]), p_text(row["p_adjusted"])),
                verdict_text(row),
            ]
            for row in rows
        ],
        notes=["Each arm minus the one that has its budget and otherwise the control's levels."],
    )


def training_table(results: Results) -> TextTable:
    arms = results.rows("training")
    rows = []
    for arm in arms:
        level = with_interval(*(arm[f"equal_time_{part}"] for part in ("difference", "ci_low", "ci_high")))
        level += f" at {seconds(arm['equal_seconds'])} s" if arm["equal_seconds"] else ""
        rows.append(
            [
                arm["arm"],
                *(
                    number(arm[name], ",.0f")
                    for name in ("instances_seen", "trajectories_seen", "parameters")
                ),
                seconds(arm["train_seconds"]),
                number(arm["late_improvement"], ".2f"),
                "control" if arm["arm"] == results.manifest.control else level,
            ]
        )
    return TextTable(
        title="What each arm spent",
        columns=[
            "Arm",
            "Instances",
            "Trajectories",
            "Parameters",
            "Train (s)",
            "Late fall (%)",
            "At equal time [95%]",
        ],
        align="lrrrrrr",
        rows=rows,
        notes=[
            "Means over finished seeds. Late fall: the drop in validation cost over the last quarter of"
            " training. At equal time: validation cost minus the control's when the quicker one finished.",
            *_missing_notes(arms),
        ],
    )


def _missing_notes(arms: list[Row]) -> list[str]:
    return [f"Missing from {arm['arm']}: {arm['missing']}" for arm in arms if arm["missing"]]


def search_table(results: Results) -> TextTable:
    plan, rows = results.manifest.search, []
    assert plan is not None
    for name, trials in results.searches.items():
        best = trials.best
        values = ", ".join(f"{key} {value_text(value)}" for key, value in best.values.items()) if best else ""
        rows.append(
            [
                name,
                *(str(trials.count(state)) for state in ("COMPLETE", "PRUNED", "FAIL")),
                number(spent_share(trials), ".0%"),
                number(trials.begun[0].value if trials.begun else None, ".4f"),
                number(best.value if best else None, ".4f"),
                values,
            ]
        )
    note = (
        f"{plan.trials} trials an arm, sampler {plan.sampler}, pruner {plan.pruner}. Spent is the training"
        " used, as a share of that without pruning. Own and Best are the validation costs of the arm's own"
        " settings and of its best trial. The best of many flatters, so only the fresh seeds are evidence."
    )
    columns = ["Arm", "Finished", "Pruned", "Failed", "Spent", "Own", "Best", "Best values"]
    return TextTable(title="Search", columns=columns, align="lrrrrrrl", rows=rows, notes=[note])
