"""The results in plain sentences, and what limits them."""

import json
from collections import Counter
from collections.abc import Sequence

import pyarrow.compute as pc

from routelab.config.arms import changed_settings
from routelab.reporting.analysis import judged_tests
from routelab.reporting.budgets import budget_findings
from routelab.reporting.display import is_classical
from routelab.reporting.evidence import TEST_FAILED
from routelab.reporting.presentation import Row, best_arm, cost_difference, objective, presented
from routelab.reporting.results import Results
from routelab.reporting.searches import search_notes, search_space
from routelab.reporting.text_table import decimals, seconds
from routelab.reporting.training import same_validation, unequal_pace
from routelab.stats.intervals import MAX_SEEDS
from routelab.study.names import Names
from routelab.study.records import ArmRecord, ScoringRecord

MAX_SENTENCES = 8  # of one kind; the tables hold the rest
UNEQUAL_TIME = 1.1  # the ratio of training times from which equal time gets a sentence
_ORDER = ("better", "worse", "equivalent", "inconclusive", None, "incomplete")


def headline(results: Results, test: str) -> str:
    """The answer on one test, in one sentence."""
    rows, seeds = presented(results, "comparisons", test), len(results.manifest.seeds)
    if not rows:
        return "The study has one arm, so there is nothing to compare."
    undecided = sorted({row["seeds"] for row in rows if row["verdict"] == "inconclusive"})
    taken = " or ".join(map(str, undecided))
    verdicts = Counter(row["verdict"] for row in rows)
    if verdicts["incomplete"] == len(rows):
        return "No verdict: every comparison lacks some of its runs."
    if seeds < 2:
        return "No verdict: one seed cannot tell a real difference from chance."
    if all(row["tied"] == 1 and not row["missing"] for row in rows):
        return "No difference: every arm ties with the control on every instance and seed."
    if verdicts[None] == len(rows):
        return "No verdict: the seeds do not vary, so they cannot tell a real difference from chance."
    if verdicts["inconclusive"] == len(rows):
        return f"With {taken} seeds, no arm can be told apart from the control."
    phrases = {
        "better": "better than the control",
        "worse": "worse than the control",
        "equivalent": "equivalent to the control",
        "inconclusive": f"too close to call with {taken} seeds",
        None: "without a verdict, as every seed gives the same difference",
        "incomplete": "incomplete",
    }
    parts = []
    for verdict, phrase in phrases.items():
        if names := [row["label"] for row in rows if row["verdict"] == verdict]:
            parts.append(
                f"“{names[0]}” is {phrase}" if len(names) == 1 else f"{len(names)} arms are {phrase}"
            )
    if verdicts["better"] > 1 and (best := best_arm(rows)):
        parts[0] += f", led by “{best['label']}”"
    return "; ".join(parts) + "."


def findings(results: Results, test: str) -> list[str]:
    rows = sorted(
        presented(results, "comparisons", test),
        key=lambda row: (_ORDER.index(row["verdict"]), cost_difference(row)),
    )
    sentences = _limited([_comparison(row, results.manifest.margin) for row in rows], "comparisons.parquet")
    if len(results.manifest.factors) > 1:
        detected = [row for row in presented(results, "effects", test) if row["verdict"] == "detected"]
        sentences += _limited([_effect(row) for row in detected], "effects.parquet")
    return sentences + _limited(budget_findings(presented(results, "budgets", test)), "budgets.parquet")


def caveats(results: Results) -> list[str]:
    manifest, training = results.manifest, presented(results, "training")
    names, worth = Names(manifest), objective(manifest).name
    notes = [note for test in manifest.tests for note in _test_notes(test, names.test(test.name))]
    notes += _limited(_fleet_notes(results, names), "instances.parquet")
    if added := [names.arm(arm.name) for arm in manifest.arms if arm.earlier_reports]:
        notes.append(
            f"Reported before with other seeds: {_names(added)}. Each further look faces a stricter bound and"
            " has a wider interval, so that all of them together add at most one point to the 5% error rate."
        )
    elif not manifest.looks and any(row["verdict"] == "inconclusive" for row in results.rows("comparisons")):
        notes.append(
            "Seeds added to this study now would be judged by a stricter bound. In a new study,"
            " `seeds: {min: 3, max: 12}` adds them until each arm is decided."
        )
    notes += _limited(search_notes(manifest, results.searches), "trials.parquet")
    if improving := [row for row in training if row["still_improving"]]:
        who = "every arm" if len(improving) == len(training) else _names([row["label"] for row in improving])
        gain = max(row["late_improvement"] for row in improving)
        notes.append(
            f"Still improving at the end: {who} (validation {worth}, by up to {gain:.1f}% in the last"
            " quarter). So this study ranks learning speed rather than final quality."
        )
    control = next(arm for arm in manifest.arms if arm.name == manifest.control)
    (control_seconds,) = (row["train_seconds"] for row in training if row["arm"] == control.name)
    apart = [arm.name for arm in manifest.arms if not same_validation(arm, control)]
    origins: dict[str, list[dict[str, str]]] = {arm.name: [] for arm in manifest.arms}
    for row in results.rows("runs"):
        if row["status"] == "finished":
            origins[row["arm"]].append(json.loads(row["provenance"]))
    paces = {
        arm: pace
        for arm in origins
        if arm != control.name and (pace := unequal_pace(origins[arm], origins[control.name]))
    }
    notes += _limited(
        [
            f"“{names.arm(arm)}” trained with {name} {ours} and the control with {name} {theirs}, so their"
            " seconds do not compare, and there is no comparison at equal time."
            for arm, (name, ours, theirs) in paces.items()
        ],
        "runs.parquet",
    )
    notes += _limited(
        [
            _equal_time(row, row["train_seconds"] / control_seconds, worth)
            for row in training
            if row["train_seconds"] and control_seconds and row["arm"] not in (*apart, *paces)
            if not 1 / UNEQUAL_TIME < row["train_seconds"] / control_seconds < UNEQUAL_TIME
        ],
        "training.parquet",
    )
    tuned = search_space(manifest)  # these are meant to differ
    changes = {
        names.arm(arm.name): [name for name in _separate_changes(control, arm) if name not in tuned]
        for arm in manifest.arms
    }
    notes += _limited(
        [
            f"“{name}” differs from the control in {len(settings)} settings ({', '.join(settings)}), so its"
            " difference cannot be put down to one of them."
            for name, settings in changes.items()
            if len(settings) > 1
        ],
        "comparisons.parquet",
    )
    if funded := [
        name for name, settings in changes.items() if any(s.startswith("budget.") for s in settings)
    ]:
        notes.append(f"The budget differs from the control's for {_names(funded)}.")
    if apart:
        notes.append(
            "Validation uses other instances or another decoding than the control's for"
            f" {_names([*map(names.arm, apart)])}: the learning curves are not comparable, and there is no"
            " comparison at equal time."
        )
    threads = sorted({origin.get("threads", "not recorded") for arm in origins.values() for origin in arm})
    if len(threads) > 1 and any(arm.settings.get("budget.seconds") for arm in manifest.arms):
        notes.append(
            f"Runs trained with different numbers of threads ({', '.join(threads)}), so a budget in seconds"
            " may have given some of them more training."
        )
    return notes


def partial_notice(results: Results) -> str | None:
    """Says how much of the plan is lacking. None when nothing is."""
    runs = results.rows("runs")
    counts = Counter(run["status"] for run in runs if run["missing"])
    lacks = [row for row in results.rows("scores") if row["missing"]]
    counts["failed on a test"] = len(
        {(row["arm"], row["seed"]) for row in lacks if TEST_FAILED in row["missing"]}
    )
    counts["not scored yet"] = len({(row["arm"], row["seed"]) for row in lacks}) - counts.total()
    if lacking := +counts:
        kinds = ", ".join(f"{count} {status}" for status, count in lacking.items())
        return f"Partial report: {lacking.total()} of {len(runs)} runs lack results ({kinds})."
    if looks := results.manifest.looks:
        primary = next(iter(judged_tests(results.manifest)))
        rows = [*results.rows("comparisons", primary), *results.rows("budgets", primary)]
        if any(row["verdict"] == "inconclusive" and row["planned_seeds"] < looks[-1] for row in rows):
            return "Partial report: the next round of seeds has not begun. The same launch command goes on."
    return None


def _separate_changes(control: ArmRecord, arm: ArmRecord) -> list[str]:
    """A plug-in's options come and go with its part, so only those that both arms have are changes."""
    shared = control.settings.keys() & arm.settings.keys()
    changed = changed_settings(control.settings, arm.settings)
    return [name for name in changed if ".options." not in name or name in shared]


def _comparison(row: Row, margin: float | None) -> str:
    name, verdict, measure = f"“{row['label']}”", row["verdict"], row["measure"]
    if verdict == "incomplete":
        return f"{name} has no verdict, for lack of runs: {row['missing']}"[:400].rstrip(".") + "."
    size = _size(row["difference"], row["ci_low"], row["ci_high"], measure.unit, is_classical([row]))
    if row["tied"] == 1:
        return f"{name} ties with the control on every instance and seed."
    if verdict is None and row["seeds"] < 2:
        return f"{name} scored {size} with the one seed."
    if verdict is None:
        return f"{name} scored {size} with every seed. The seeds do not vary, so there is no verdict."
    if verdict == "equivalent":
        return f"{name} is equivalent, within the margin of {margin:g}{measure.margin_unit}: {size}."
    if verdict != "inconclusive":
        return (
            f"{name} is {verdict}: {size}. It wins {row['won']:.0%} of instances and loses {row['lost']:.0%}."
        )
    corrected = (
        " That is within chance once all arms are counted." if row["ci_low"] * row["ci_high"] > 0 else ""
    )
    if margin and max(-row["ci_low"], row["ci_high"]) <= row["margin"]:
        corrected = " That is not surely within the margin once all arms are counted."
    needed = f"about {row['seeds_needed']:,}" if row["seeds_needed"] else f"over {MAX_SEEDS:,}"
    return f"{name} is inconclusive: {size}.{corrected} A new study would need {needed} seeds to settle this."


def _effect(row: Row) -> str:
    unit = row["measure"].unit
    size = _size(row["estimate"], row["ci_low"], row["ci_high"], unit, is_classical([row]))
    if row["kind"] == "main":
        return f"Averaged over the other factors, “{row['label']}” scores {size}."
    return f"“{row['label']}” interact: against the sum of each alone, both score {size}."


def _test_notes(test: ScoringRecord, label: str) -> list[str]:
    notes = [f"Test “{label}”: {notice.rstrip('.')}." for notice in test.notices]
    return _limited(notes, f"the study's references/{test.key}.json")


def _fleet_notes(results: Results, names: Names) -> list[str]:
    over = results.tables["instances"].filter(pc.field("excess_routes") > 0)
    tours = Counter(zip(over["test"].to_pylist(), over["arm"].to_pylist(), strict=True))
    return [
        f"Test “{names.test(test)}”: “{names.arm(arm)}” needs more routes than the instance has vehicles in"
        f" {count:,} of its tours. Their costs count, although such a tour is no solution of the benchmark."
        for (test, arm), count in tours.items()
    ]


def _equal_time(row: Row, ratio: float, worth: str) -> str:
    spent = f"“{row['label']}” trained for {ratio:.2g} times as long as the control."
    if not row["equal_seconds"]:
        return f"{spent} There are too few validation points to compare them at equal time."
    size = _size(row["equal_time_difference"], row["equal_time_ci_low"], row["equal_time_ci_high"], "")
    return f"{spent} At equal time ({seconds(row['equal_seconds'])} s) its validation {worth} is {size}."


def _size(value: float, low: float | None, high: float | None, unit: str, classical: bool = True) -> str:
    places = decimals([value, low, high])
    interval = (
        "" if low is None else f" ({'95% ' * classical}interval {low:+.{places}f} to {high:+.{places}f})"
    )
    return " ".join(f"{abs(value):.{places}f} {unit} {'lower' if value < 0 else 'higher'}{interval}".split())


def _names(names: Sequence[str]) -> str:
    more = f" and {len(names) - MAX_SENTENCES} more" if len(names) > MAX_SENTENCES else ""
    return ", ".join(f"“{name}”" for name in names[:MAX_SENTENCES]) + more


def _limited(sentences: list[str], file: str) -> list[str]:
    rest = len(sentences) - MAX_SENTENCES
    return sentences[:MAX_SENTENCES] + ([f"{rest} more like these are in {file}."] if rest > 0 else [])
