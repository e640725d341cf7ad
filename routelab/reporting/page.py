"""The HTML page: one file with its figures inside. To add to it, add a Section in `_sections`."""

import base64
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from routelab import __version__
from routelab.config.arms import changed_settings, shown
from routelab.reporting import figures, search_figures
from routelab.reporting.analysis import file_suffixes, primary_first
from routelab.reporting.budgets import by_variant
from routelab.reporting.display import (
    budgets_table,
    effects_table,
    is_classical,
    policies_table,
    search_table,
    shares_table,
    training_table,
)
from routelab.reporting.evidence import PlannedRun
from routelab.reporting.formats import SCREEN_WIDTH
from routelab.reporting.paper_tables import paper_effects
from routelab.reporting.presentation import GAP, Row, objective, presented
from routelab.reporting.results import Results
from routelab.reporting.searches import search_space
from routelab.reporting.summary import Answer, Summary
from routelab.reporting.text_table import TextTable
from routelab.study.names import Names
from routelab.study.records import ScoringRecord
from routelab.tracking.reader import TrackedStudy

# Beyond these a figure is unreadable. It then shows the control and the best arms.
MAX_ROWS = 24
MAX_CURVES = len(figures.COLOURS)
MAX_TOURS = 4
MAX_SEARCHES = 6


@dataclass(frozen=True)
class Picture:
    name: str  # of its files in figures/
    caption: str
    figure: Figure


@dataclass(frozen=True)
class Section:
    title: str
    tables: list[TextTable] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    answer: Answer | None = None  # of a further test, whose section opens on a click


def write_page(
    folder: Path, study: TrackedStudy, runs: dict[str, list[PlannedRun]], results: Results, summary: Summary
) -> None:
    """Write index.html, and each figure as PDF and PNG."""

    def embed(picture: Picture) -> str:
        svg = figures.save_figure(picture.figure, folder / "figures" / picture.name)
        return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("routelab.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    with figures.figure_style(formulas=True):
        page = templates.get_template("page.html").render(
            summary=summary,
            manifest=results.manifest,
            control=Names(results.manifest).arm(results.manifest.control),
            has_gaps=any(row["gap"] is not None for row in results.rows("arms")),
            sections=_sections(study, runs, results, summary),
            screen_width=SCREEN_WIDTH,
            embed=embed,
            version=__version__,
        )
    (folder / "index.html").write_text(page, encoding="utf-8")


def _sections(
    study: TrackedStudy, runs: dict[str, list[PlannedRun]], results: Results, summary: Summary
) -> list[Section]:
    suffixes = file_suffixes(results.manifest)
    tests = [
        _test_section(study, runs, results, test, suffixes[test.name])
        for test in primary_first(results.manifest)
    ]
    # With `primary: all` the mean's answer leads, and every test is a further one.
    further = summary.answers[1:]
    leading = len(tests) - len(further)
    overview = [summary.all_tests, paper_effects(results)] if further else []
    return [
        Section("All tests", [table for table in overview if table]),
        *tests[:leading],
        *(replace(section, answer=answer) for section, answer in zip(tests[leading:], further, strict=True)),
        _training_section(runs, results),
        *([_search_section(results)] if results.searches else []),
        _provenance_section(study, runs, results),
    ]


def _test_section(
    study: TrackedStudy, runs: dict[str, list[PlannedRun]], results: Results, test: ScoringRecord, suffix: str
) -> Section:
    section = Section(f"Test: {Names(results.manifest).test(test.name)}")
    arms = presented(results, "arms", test.name)
    if not any(arm["seeds"] for arm in arms):
        return section
    ranking = "gap" if arms[0]["measure"] == GAP else "cost"
    leading, note = _leading(results, arms, ranking, MAX_ROWS)
    comparisons = [row for row in presented(results, "comparisons", test.name) if row["arm"] in leading]
    # With one factor the effects repeat the comparisons.
    effects = presented(results, "effects", test.name) if len(results.manifest.factors) > 1 else []
    if comparisons:
        level = "95% " * is_classical(comparisons)
        caption = f"Differences with their {level}intervals.{note}"
        caption += " The grey band is the study's margin." * bool(comparisons[0]["margin"])
        caption += f" Only the first {MAX_ROWS} effects are drawn." if len(effects) > MAX_ROWS else ""
        forest = figures.forest(comparisons, effects[:MAX_ROWS], comparisons[0]["margin"])
        section.pictures.append(Picture(f"effects{suffix}", caption, forest))
        section.tables.extend([effects_table(results, test.name)] if effects else [])
        section.tables.append(shares_table(results, test.name))
    if variants := by_variant(presented(results, "budgets", test.name)):
        better = arms[0]["measure"].better.capitalize()
        caption = f"Each difference against the budget, with its interval. {better} is better."
        caption += f" Only the first {MAX_CURVES} variants are drawn." * (len(variants) > MAX_CURVES)
        courses = figures.budget_courses(dict(list(variants.items())[:MAX_CURVES]))
        section.pictures.append(Picture(f"budgets{suffix}", caption, courses))
        section.tables.append(budgets_table(results, test.name))
    points = figures.seed_points(presented(results, "scores", test.name), leading)
    caption = f"Each seed's result. A line joins runs that saw the same training data.{note}"
    section.pictures.append(Picture(f"seeds{suffix}", caption, points))
    drawn, note = _leading(results, arms, ranking, MAX_TOURS)
    if example := _example(study, [runs[arm] for arm in drawn], test):
        section.pictures.append(Picture(f"tours{suffix}", example[0] + note, example[1]))
    return section


def _example(
    study: TrackedStudy, arms: list[list[PlannedRun]], test: ScoringRecord
) -> tuple[str, Figure] | None:
    """The test's first instance, by the first seed that most arms have: never a flattering pick."""
    same_seed = max(
        ([run for run in seed if test.key in run.scores] for seed in zip(*arms, strict=False)), key=len
    )
    examples = study.examples(test.key)
    if not same_seed or not examples:
        return None
    instance, example = next(iter(examples.items()))
    names, tours = Names(study.manifest), {}
    for run in same_seed:
        scores = study.scores(str(run.key), test.key, ["instance", "cost", "tour"])
        if scores is not None and (row := scores["instance"].index(instance).as_py()) >= 0:
            tours[names.arm(run.arm.name)] = (scores["cost"][row].as_py(), scores["tour"][row].as_py())
    caption = f"Tours of instance {instance}, the test's first, with seed {same_seed[0].seed}."
    return (caption, figures.example_tours(example, tours, objective(study.manifest))) if tours else None


def _training_section(runs: dict[str, list[PlannedRun]], results: Results) -> Section:
    section = Section("Training", [training_table(results), policies_table(results)])
    leading, note = _leading(results, results.rows("training"), "validation_cost", MAX_CURVES)
    if any(len(run.validation["value"]) and run.status != "failed" for arm in leading for run in runs[arm]):
        caption = "Means over seeds at equal shares of the budget, in a band from the best seed to the worst."
        note += " The untrained start may be off the scale."
        names = Names(results.manifest)
        curves = figures.learning_curves(
            {names.arm(arm): runs[arm] for arm in leading}, objective(results.manifest)
        )
        section.pictures.append(Picture("curves", caption + note, curves))
    return section


def _search_section(results: Results) -> Section:
    section, space = Section("Search", [search_table(results)]), search_space(results.manifest)
    tuned = [row for row in results.rows("training") if row["arm"] in results.searches]
    leading, note = _leading(results, tuned, "validation_cost", MAX_SEARCHES)
    names, worth = Names(results.manifest), objective(results.manifest)
    for number, name in enumerate(leading, start=1):
        arm, trials, suffix = names.arm(name), results.searches[name], f"-{number}" if number > 1 else ""
        if not trials.best:
            continue
        caption = (
            f"The trials of “{arm}”. A pruned one is drawn as it stood when it stopped, and the worst"
            " may be off the scale. Importance says how much the best quarter of trials differs from all in"
            f" a parameter; with few trials it is rough.{note}"
        )
        section.pictures.append(
            Picture(f"search{suffix}", caption, search_figures.history(trials, space, worth))
        )
        caption = f"The same trials of “{arm}” against each parameter. Grey lines mark the ends of its range."
        section.pictures.append(
            Picture(f"slices{suffix}", caption, search_figures.slices(trials, space, worth))
        )
    return section


def _leading(results: Results, arms: list[Row], column: str, limit: int) -> tuple[list[str], str]:
    """The control and the arms lowest in `column`, in the plan's order, and a note if any is left out."""
    control = results.manifest.control
    ranked = sorted(arms, key=lambda arm: (arm["arm"] != control, arm[column] is None, arm[column] or 0))
    kept = {arm["arm"] for arm in ranked[:limit]}
    note = f" Shown: the control and the best {limit - 1} of {len(arms) - 1} other arms."
    return [arm["arm"] for arm in arms if arm["arm"] in kept], note if len(arms) > limit else ""


def _provenance_section(study: TrackedStudy, runs: dict[str, list[PlannedRun]], results: Results) -> Section:
    manifest, names = results.manifest, Names(results.manifest)
    control = runs[manifest.control][0].arm
    every_run = [run for row in runs.values() for run in row]
    origins: dict[str, Counter[str]] = defaultdict(Counter)
    for run in every_run:
        for name, value in (run.record.provenance if run.record else {}).items():
            origins[name][value] += 1

    def changes(arm: str) -> str:
        changed = changed_settings(control.settings, runs[arm][0].arm.settings).items()
        return "; ".join(f"{name}: {shown(old)} → {shown(new)}" for name, (old, new) in changed)

    def described(test: ScoringRecord) -> list[str]:
        key = next((str(run.key) for run in every_run if test.key in run.scores), "")
        scores = study.scores(key, test.key, ["reference_source", "dataset_hash"])
        if scores is None:
            return [names.test(test.name), test.data, test.decoding, "", "", ""]
        source, digest = (
            ", ".join(filter(None, column.unique().to_pylist()[:4])) for column in scores.columns
        )
        return [names.test(test.name), test.data, test.decoding, f"{len(scores):,}", source, digest[:16]]

    def listing(title: str, columns: str, rows: list[list[str]]) -> TextTable:
        return TextTable(title=title, columns=columns.split(), align="l" * len(columns.split()), rows=rows)

    counted = [
        [
            name,
            "; ".join(
                value + (f" ({runs} runs)" if len(values) > 1 else "") for value, runs in values.items()
            ),
        ]
        for name, values in origins.items()
    ]
    return Section(
        "Provenance",
        [
            listing(
                "What each arm changes",
                "Arm Changes",
                [[names.arm(arm), changes(arm)] for arm in runs if arm != control.name],
            ),
            listing(
                "Tests", "Test Data Decoding Instances References Hash", list(map(described, manifest.tests))
            ),
            listing("Software and hardware", "Item Value", [["seeds", shown(manifest.seeds)], *counted]),
            listing(
                "The control's settings",
                "Setting Value",
                [[name, shown(value)] for name, value in control.settings.items()],
            ),
        ],
    )
