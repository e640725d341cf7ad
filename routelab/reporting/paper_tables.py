"""The tables for a paper: the arms' results and the factors' effects, with a column for each test."""

from typing import NamedTuple

from routelab.reporting.analysis import ALL_TESTS
from routelab.reporting.display import EFFECTS_DEFINED, is_classical
from routelab.reporting.presentation import GAP, Measure, Row, best_arm, objective, presented
from routelab.reporting.results import Results
from routelab.reporting.text_table import TextTable, decimals, number
from routelab.study.names import Names, RichText, Span, joined
from routelab.study.records import Manifest

_MARKS = {
    "better": Span("✓", "$+$"),
    "worse": Span("✗", "$-$"),
    "equivalent": Span("≈", r"$\approx$"),
    "detected": Span("*", "$*$"),
    "incomplete": Span("†", r"$\dagger$"),
}


class _Column(NamedTuple):
    test: str
    heading: str
    measure: Measure


def paper_results(results: Results) -> TextTable:
    manifest, columns = results.manifest, _test_columns(results)
    titles, rows = _arm_columns(manifest)
    names, best_cells, verdicts = len(titles), [], set()
    seeds = [len(arm.run_keys) for arm in manifest.arms]
    if len(set(seeds)) > 1:
        titles, rows = (
            [*titles, "Seeds"],
            [[*row, str(count)] for row, count in zip(rows, seeds, strict=True)],
        )
    every_arm = presented(results, "arms")
    for position, (test, _, measure) in enumerate(columns, len(titles)):
        arms = presented(results, "arms", test)
        compared = {row["arm"]: row for row in presented(results, "comparisons", test)}
        best = best_arm(list(compared.values()))
        places = _places(arms, [arm for arm in every_arm if arm["measure"] == measure])
        for row, arm in enumerate(arms):
            verdict = "incomplete" if arm["missing"] else compared.get(arm["arm"], {}).get("verdict")
            spread = "" if arm["deviation"] is None else f"{arm['deviation']:.{places}f}"
            small = Span(f" ± {spread}", rf"{{\scriptsize\,$\pm$\,{spread}}}") if spread else ""
            rows[row].append(_marked(verdict, number(arm["result"], f".{places}f"), small))
            best_cells += [(row, position)] if best and best["arm"] == arm["arm"] else []
            verdicts.add(verdict)

    if max(seeds) == 1:
        notes = ["One seed, so no difference is tested."]
    else:
        notes = [f"Mean ± standard deviation over {f'{seeds[0]} ' * (len(set(seeds)) == 1)}seeds."]
        notes += [_verdict_note(results, columns, verdicts)] * (len(manifest.arms) > 1)
    notes += ["Bold marks the best of the better arms."] * bool(best_cells)
    return TextTable(
        title=_title(manifest, columns),
        columns=[*titles, *(column.heading for column in columns)],
        align="l" * names + "r" * (len(titles) - names + len(columns)),
        rows=rows,
        notes=notes + _incomplete_note(verdicts),
        best_cells=best_cells,
        name_columns=len(titles),
    )


def paper_effects(results: Results) -> TextTable | None:
    """None without a grid. With one factor the effects would repeat the comparisons."""
    manifest, columns = results.manifest, _test_columns(results)
    effects = [presented(results, "effects", column.test) for column in columns]
    if len(manifest.factors) < 2 or not any(effects):
        return None
    rows = [[effect["label"]] for effect in effects[0]]
    for column in effects:
        places = decimals(effect[name] for effect in column for name in ("estimate", "ci_low", "ci_high"))
        for row, effect in zip(rows, column, strict=True):
            low, high = (number(effect[end], f"+.{places}f") for end in ("ci_low", "ci_high"))
            interval = Span(f" [{low}, {high}]", rf" {{\scriptsize$[{low}, {high}]$}}")
            estimate = number(effect["estimate"], f"+.{places}f")
            row.append(_marked(effect["verdict"], estimate, "" if effect["ci_low"] is None else interval))
    measures = list(dict.fromkeys(column.measure for column in columns))
    verdicts = {effect["verdict"] for column in effects for effect in column}
    interval_kind = (
        "uncorrected 95% t intervals"
        if is_classical(results.rows("effects"))
        else "t intervals that allow for all looks"
    )
    detected = "differs from zero at the 5% level, corrected over the effects of its column"
    return TextTable(
        title=f"Effects of the factors on the {' or '.join(m.title.lower() for m in measures)}",
        columns=["Effect", *(column.heading for column in columns)],
        align="l" + "r" * len(columns),
        rows=rows,
        notes=[
            f"Estimates are paired by seed, with {interval_kind}; {_directions(measures)}.",
            EFFECTS_DEFINED,
            *(
                [RichText("An effect marked ", _MARKS["detected"], f" {detected}.")]
                if "detected" in verdicts
                else [f"No effect {detected}."] * ("inconclusive" in verdicts)
            ),
            *_equivalence_note(manifest, measures, verdicts),
            *_incomplete_note(verdicts),
        ],
        name_columns=1,
    )


def _test_columns(results: Results) -> list[_Column]:
    """In the study's order. A heading names its measure only where the tests differ in it."""
    headings = Names(results.manifest).test_headings()
    headings |= {ALL_TESTS: "Mean"} if len(results.manifest.primary) > 1 else {}
    scored = [row for row in presented(results, "arms") if row["seeds"]]
    measures = {row["test"]: row["measure"] for row in scored}
    mixed, usual = len({*measures.values()}) > 1, next(iter(measures.values()), GAP)
    return [
        _Column(test, RichText(heading, f" ({measure.name})" * mixed), measure)
        for test, heading in headings.items()
        for measure in [measures.get(test, usual)]
    ]


def _arm_columns(manifest: Manifest) -> tuple[list[str], list[list[str]]]:
    """The titles and cells that name the arms: a column for each factor, or else one for the arm."""
    names, varied = Names(manifest), [name for name, levels in manifest.factors.items() if len(levels) > 1]
    if manifest.labels.arms or not varied:
        return ["Arm"], [[names.arm(arm.name)] for arm in manifest.arms]
    cells = [[names.level(factor, arm.levels[factor]) for factor in varied] for arm in manifest.arms]
    return list(map(names.factor, varied)), cells


def _places(column: list[Row], same_measure: list[Row]) -> int:
    """Two digits of the largest deviation. Columns agree, but costs in the hundreds have their own."""

    def is_large(arm: Row) -> bool:
        return arm["measure"] != GAP and abs(arm["result"] or 0) >= 100

    if any(map(is_large, column)):
        return decimals((arm["deviation"] for arm in column), least=0)
    return decimals(arm["deviation"] for arm in same_measure if not is_large(arm))


def _title(manifest: Manifest, columns: list[_Column]) -> str:
    worth, decodings = objective(manifest).name, {test.decoding for test in manifest.tests}
    measures = list(dict.fromkeys(column.measure for column in columns))
    if len(measures) > 1:
        title = f"Gap (%) to the reference solutions, or {worth} where a test has none"
    elif measures[0] == GAP:
        title = "Gap (%) to the reference solutions"
    else:
        title = f"{worth.capitalize()}, as there are no reference solutions"
    decoding = f", with {decodings.pop()} decoding" if len(decodings) == 1 else ""
    return f"{title}{decoding}; {_directions(measures)}"


def _directions(measures: list[Measure]) -> str:
    if len({measure.better for measure in measures}) == 1:
        return f"{measures[0].better} is better"
    return " and ".join(f"a {measure.better} {measure.name}" for measure in measures) + " are better"


def _verdict_note(results: Results, columns: list[_Column], verdicts: set[str | None]) -> str:
    manifest = results.manifest
    row = 1 + [arm.name for arm in manifest.arms].index(manifest.control)
    control = "the control in " + ("the first row" if row == 1 else f"row {row}")
    correction = "Holm-corrected over the arms"
    if not is_classical(results.rows("comparisons")):
        looks = (
            f"the looks at {', '.join(map(str, manifest.looks))} seeds" if manifest.looks else "added seeds"
        )
        correction = f"corrected for all arms and for {looks}"
    method = f"(paired t test at the 5% level{' in each column' * (len(columns) > 1)}, {correction})."
    if verdicts & {"better", "worse"}:
        marks = ("Arms marked ", _MARKS["better"], " or ", _MARKS["worse"])
        note = RichText(*marks, f" are better or worse than {control} {method}")
    elif verdicts & {"inconclusive", "equivalent"}:
        note = RichText(f"No arm is significantly better or worse than {control} {method}")
    else:
        note = RichText(f"No arm has a verdict against {control}.")
    measures = list(dict.fromkeys(column.measure for column in columns))
    return joined(" ", [note, *_equivalence_note(manifest, measures, verdicts)])


def _equivalence_note(manifest: Manifest, measures: list[Measure], verdicts: set[str | None]) -> list[str]:
    if "equivalent" not in verdicts:
        return []
    margins = " or ".join(f"±{manifest.margin:g}{measure.margin_unit}" for measure in measures)
    return [RichText("A difference marked ", _MARKS["equivalent"], f" lies within {margins}.")]


def _incomplete_note(verdicts: set[str | None]) -> list[str]:
    note = RichText(
        "An entry marked ", _MARKS["incomplete"], " lacks some of its own or the control's seeds."
    )
    return [note] * ("incomplete" in verdicts)


def _marked(verdict: str | None, value: str, spread: str | Span) -> str:
    """In front on a screen and as a superscript in LaTeX, so that a column's digits stay aligned."""
    if not (mark := _MARKS.get(verdict or "")):
        return RichText(value, spread)
    superscript = rf"\rlap{{\textsuperscript{{{mark.latex}}}}}"
    return RichText(Span(f"{mark.text} ", ""), value, spread, Span("", superscript))
