"""The tables that people read about one test, the training and the search."""

from collections.abc import Iterable

from routelab.reporting.presentation import Row, best_arm, objective, presented
from routelab.reporting.results import Results
from routelab.reporting.searches import spent_share, value_text
from routelab.reporting.text_table import NOTHING, TextTable, decimals, number, p_text, seconds, with_interval
from routelab.stats.intervals import ALPHA
from routelab.study.names import Names, RichText
from routelab.study.records import Manifest

EFFECTS_DEFINED = (
    "A main effect is averaged over the other factors. An interaction (A \N{MULTIPLICATION SIGN} B) is the"
    " effect of both changes together minus the sum of each alone."
)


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
    manifest, arms = results.manifest, presented(results, "arms", test)
    compared = {row["arm"]: row for row in presented(results, "comparisons", test)}
    measure, worth = arms[0]["measure"], objective(manifest)
    places = decimals(
        row[column] for row in compared.values() for column in ("difference", "ci_low", "ci_high")
    )
    rows = []
    for arm, planned in zip(arms, manifest.arms, strict=True):
        spread = "" if arm["deviation"] is None else f" ± {arm['deviation']:.{places}f}"
        result = number(arm["result"], f".{places}f") + spread
        cells = [arm["label"], f"{arm['seeds']}/{len(planned.run_keys)}", seconds(arm["train_seconds"])]
        if measure != worth:
            cells.append(number(arm["objective"], ".4f" if abs(arm["cost"] or 0) < 100 else ".1f"))
        if row := compared.get(arm["arm"]):
            difference = with_interval(row["difference"], row["ci_low"], row["ci_high"], places)
            rows.append([*cells, result, difference, p_text(row["p_adjusted"]), verdict_text(row)])
        else:
            rows.append([*cells, result, "", "", "control"])
    measures = list(dict.fromkeys([worth.title, measure.title]))
    better = measure.better if measure.sign == worth.sign else f"a {measure.better} {measure.name}"
    note = (
        f"Mean ± standard deviation over seeds; {better} is better. The difference is the arm's"
        f" {measure.name} minus the control's, paired by seed, {_method(manifest, list(compared.values()))}"
    )
    if manifest.margin is not None:
        note += f" Equivalent means within ±{manifest.margin:g}{measure.margin_unit}."
    if measure == worth:
        note += f" Not every instance has a reference, so the arms are compared by {worth.name}, not by gap."
    best = best_arm(list(compared.values()))
    return TextTable(
        title=Names(manifest).test(test),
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
        notes=[note, *_missing_notes(arms)],
        best=[arm["arm"] for arm in arms].index(best["arm"]) if best else None,
    )


def shares_table(results: Results, test: str) -> TextTable:
    return TextTable(
        title="Instances won, tied and lost against the control",
        columns=["Arm", "Won", "Tied", "Lost"],
        align="lrrr",
        rows=[
            [row["label"], *(number(row[share], ".1%") for share in ("won", "tied", "lost"))]
            for row in presented(results, "comparisons", test)
        ],
        notes=_missing_notes(presented(results, "arms", test)),
    )


def effects_table(results: Results, test: str) -> TextTable:
    rows = presented(results, "effects", test)
    improvement = "Negative" if rows[0]["measure"].sign > 0 else "Positive"
    return TextTable(
        title="Effects of the factors",
        columns=["Effect", "Seeds", _interval_title("Estimate", rows), "p", "Verdict"],
        align="lrrrl",
        rows=[[row["label"], *_judgement(row, "estimate")] for row in rows],
        notes=[
            f"{EFFECTS_DEFINED} {improvement} is an improvement.",
            *_missing_notes(presented(results, "arms", test)),
        ],
    )


def budgets_table(results: Results, test: str) -> TextTable:
    rows = presented(results, "budgets", test)
    return TextTable(
        title=RichText(
            f"Differences in {rows[0]['measure'].name} at equal budgets, on ",
            Names(results.manifest).test(test),
        ),
        columns=["Variant", "Budget", "Seeds", _interval_title("Difference", rows), "p", "Verdict"],
        align="lrrrrl",
        rows=[[row["label"], row["budget_text"], *_judgement(row, "difference")] for row in rows],
        notes=["Each arm minus the one that has its budget and otherwise the control's levels."],
    )


def _judgement(row: Row, column: str) -> list[str]:
    return [
        f"{row['seeds']}/{row['planned_seeds']}",
        with_interval(row[column], row["ci_low"], row["ci_high"]),
        p_text(row["p_adjusted"]),
        verdict_text(row),
    ]


def policies_table(results: Results) -> TextTable:
    worth = objective(results.manifest).name
    return TextTable(
        title="Each arm's best policy",
        columns=["Arm", "Seed", f"Validation {worth}", "Policy"],
        align="lrrl",
        rows=[
            [
                run["label"],
                str(run["seed"]),
                number(run["validation_objective"], ".4f"),
                run["policy"] or NOTHING,
            ]
            for run in presented(results, "runs")
            if run["best"]
        ],
        notes=["The seed that ended best on the validation instances. runs.parquet has every seed's policy."],
    )


def training_table(results: Results) -> TextTable:
    arms, worth = presented(results, "training"), objective(results.manifest).name
    rows = []
    for arm in arms:
        level = with_interval(*(arm[f"equal_time_{part}"] for part in ("difference", "ci_low", "ci_high")))
        level += f" at {seconds(arm['equal_seconds'])} s" if arm["equal_seconds"] else ""
        rows.append(
            [
                arm["label"],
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
            "Late gain (%)",
            "At equal time [95%]",
        ],
        align="lrrrrrr",
        rows=rows,
        notes=[
            f"Means over finished seeds. Late gain: how much the validation {worth} improved over the last"
            f" quarter of training. At equal time: validation {worth} minus the control's when the quicker"
            " one finished.",
            *_missing_notes(arms),
        ],
    )


def _missing_notes(arms: list[Row]) -> list[str]:
    return [f"Missing from {arm['label']}: {arm['missing']}" for arm in arms if arm["missing"]]


def search_table(results: Results) -> TextTable:
    plan, names, worth, rows = (
        results.manifest.search,
        Names(results.manifest),
        objective(results.manifest),
        [],
    )
    assert plan is not None
    for name, trials in results.searches.items():
        best = trials.best
        costs = [trials.begun[0].value if trials.begun else None, best.value if best else None]
        values = ", ".join(f"{key} {value_text(value)}" for key, value in best.values.items()) if best else ""
        rows.append(
            [
                names.arm(name),
                *(str(trials.count(state)) for state in ("COMPLETE", "PRUNED", "FAIL")),
                number(spent_share(trials), ".0%"),
                *(number(cost and worth.sign * cost, ".4f") for cost in costs),
                values,
            ]
        )
    note = (
        f"{plan.trials} trials an arm, sampler {plan.sampler}, pruner {plan.pruner}. Spent is the training"
        f" used, as a share of that without pruning. Own and Best are the validation {worth.name}s of the"
        " arm's own settings and of its best trial. The best of many flatters, so only the fresh seeds are"
        " evidence."
    )
    columns = ["Arm", "Finished", "Pruned", "Failed", "Spent", "Own", "Best", "Best values"]
    return TextTable(title="Search", columns=columns, align="lrrrrrrl", rows=rows, notes=[note])
