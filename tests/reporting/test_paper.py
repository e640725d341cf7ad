"""The tables for a paper, and what a report shows of labels, prizes and policies."""

import re
import shutil
import subprocess

import pyarrow.parquet as pq
import pytest

from routelab.config.labels import Label, Labels
from routelab.reporting.display import result_table
from routelab.reporting.figures import label
from routelab.reporting.findings import caveats, findings
from routelab.reporting.latex import to_latex
from routelab.reporting.paper_tables import paper_effects, paper_results
from routelab.reporting.results import load_results
from routelab.reporting.text_table import TextTable
from routelab.study.names import RichText, Span
from routelab.tracking.store import sqlite_uri
from tests.synthetic_study import TEST, plan, write_run, write_study

GAPS = [[5.0, 6.0, 7.0], [5.1, 5.8, 7.2], [4.0, 5.05, 5.98], [7.0, 8.05, 9.0]]
VARIANTS = [
    f"{o}vrp{b}{limit}{tw}" for o in ("", "o") for b in ("", "b") for limit in ("", "l") for tw in ("", "tw")
]
LABELS = Labels(
    factors={"model.regret": Label(text="Regret & co")},
    levels={"model.query": {"q2+q_last": Label(text="depot", latex=r"$q_2 + q_\mathrm{last}$")}},
)
needs_tex = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs TeX and poppler"
)


def typeset(folder, latex):
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (folder / "paper.tex").write_text(preamble + latex + r"\end{document}")
    log = subprocess.check_output(["pdflatex", "-halt-on-error", "paper"], cwd=folder, text=True)
    assert not re.search("Overfull|too large", log)
    return subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], cwd=folder, text=True)


@pytest.fixture(scope="module")
def sixteen(tmp_path_factory, empty_store):
    folder = tmp_path_factory.mktemp("sixteen")
    shutil.copy(empty_store, folder / "mlflow.db")
    tests = [
        TEST.model_copy(update={"name": f"standard:{v}50 multistart", "key": v, "data": f"standard:{v}50"})
        for v in VARIANTS
    ]
    manifest = plan(name="My study", tests=tests).model_copy(update={"labels": LABELS})
    return load_results(write_study(folder, manifest, lambda arm, seed: GAPS[arm][seed]).path)


def test_the_results_have_a_column_for_each_factor_and_test(sixteen):
    table = paper_results(sixteen)
    assert table.columns == ["Regret & co", "query", *(f"{v.upper()}50" for v in VARIANTS)]
    assert [row[:3] for row in table.rows] == [
        ["off", "q_last", "6.00 ± 1.00"],
        ["off", "depot", "6.03 ± 1.07"],
        ["on", "q_last", "✓ 5.01 ± 0.99"],
        ["on", "depot", "✗ 8.02 ± 1.00"],
    ]
    assert table.best_cells == [(2, column) for column in range(2, 18)]
    effects = paper_effects(sixteen)
    assert [row[0] for row in effects.rows][:2] == ["Regret & co: on vs off", "query: depot vs q_last"]
    assert effects.rows[2][16].startswith("* +2.97 [")


def test_sixteen_tests_stand_in_bands_of_one_labelled_float(sixteen):
    latex = to_latex("My study", {"results": paper_results(sixteen)})
    assert re.findall(r"\\label\{(.*?)\}", latex) == ["tab:my-study-results"]
    headers = [line for line in latex.splitlines() if r"Regret \& co" in line]
    assert [header.count("50") for header in headers] == [4] * 4
    assert latex.count(r"$q_2 + q_\mathrm{last}$") == 8


@needs_tex
def test_the_tables_compile_within_the_page(sixteen, tmp_path):
    tables = {"results": paper_results(sixteen), "effects": paper_effects(sixteen)}
    tables["long"] = TextTable(title="t", columns=["Arm"], align="l", rows=[[f"arm{n}."] for n in range(100)])
    printed = typeset(tmp_path, to_latex("s", tables))
    assert (printed.count("OVRPBLTW50"), len(set(re.findall(r"arm\d+\.", printed)))) == (2, 100)


@needs_tex
def test_latex_prints_names_as_typed(tmp_path):
    names = ["[x] <b> 50% & #1 {y}", "*a--b|c", r"\input{z}", "λ"]
    table = TextTable(
        title="t", columns=["Arm", "Gap"], align="lr", rows=[[name, "-1 ± 2"] for name in names]
    )
    printed = typeset(tmp_path, to_latex(r"研究 \x", {"t": table}))
    assert all(name in printed for name in names)


def test_figures_draw_a_labels_formula_and_no_other():
    name = RichText("costs $5 with ", Span("q", r"$q_2 + \alpha$"), Span(" x", r"\textsc{x} $y$"))
    assert label(name, 14) == "costs \\$5 with\n$q_2 + \\alpha$ x"
    assert label(RichText(Span("plain", r"$\unknown$"))) == "plain"


def test_a_prize_without_references_is_shown_as_a_prize(with_store):
    manifest = plan({"model.regret": ["off", "on"]}).model_copy(update={"maximises": "prize"})
    folder = write_study(with_store, manifest, lambda arm, seed: -200 - arm * (10 + seed / 10))  # -6, -6.6
    assert "a lower gap is better" in result_table(load_results(with_store), TEST.name).notes[0]
    for path in folder.runs.glob("*/scores/*.parquet"):
        table = pq.read_table(path)
        pq.write_table(table.set_column(3, "gap", [[None, *table["gap"].to_pylist()[1:]]]), path)
    results = load_results(with_store)
    table, (row,) = result_table(results, TEST.name), results.rows("comparisons")
    assert (table.columns[3], table.best, table.rows[1][3][:3], row["difference"] < 0) == (
        "Prize",
        1,
        "6.6",
        True,
    )
    assert table.rows[1][4] == f"{-row['difference']:+.2f} [{-row['ci_high']:+.2f}, {-row['ci_low']:+.2f}]"
    assert "higher is better" in table.notes[0] and "compared by prize, not by gap" in table.notes[0]
    assert re.match(r"“regret=on” is better: 0\.6\d prize units higher", findings(results, TEST.name)[0])
    assert paper_results(results).title.startswith("Prize, as there are no reference solutions")


def test_validation_and_not_the_test_picks_each_arms_best_policy(with_store):
    manifest = plan({"model.regret": ["off", "on"]})
    folder = write_study(with_store, manifest, lambda arm, seed: [[6, 5, 7], [4, 4, None]][arm][seed])
    write_run(folder, manifest.arms[1], 2, gap=0.0, status="interrupted")
    first, second = (folder.run(manifest.arms[0].run_keys[seed]) for seed in (0, 1))
    shutil.copy(second.scores(TEST.key), folder.run(manifest.arms[0].run_keys[2]).scores(TEST.key))
    shutil.copy(first.scores(TEST.key), second.scores(TEST.key))
    results = load_results(with_store)
    assert results.runs["best"].tolist() == [False, True, False, True, False, False]
    assert [run["policy"] for run in results.rows("runs")][1::4] == [str(second.policy), None]
    assert paper_results(results).rows[1][1].startswith("† ")
    remote = load_results(tracking_uri=sqlite_uri(with_store / "mlflow.db"), study="demo")
    assert re.fullmatch(r"runs:/\w{32}/policy\.pt", remote.runs["policy"][0])


def test_a_report_points_out_tours_that_need_more_vehicles(with_store):
    manifest = plan({"model.regret": ["off", "on"]})
    folder = write_study(with_store, manifest)  # its scores are of version 1, without the column
    path = folder.run(manifest.arms[1].run_keys[0]).scores(TEST.key)
    pq.write_table(pq.read_table(path).append_column("excess_routes", [[2, 1] + [0] * 8]), path)
    results = load_results(with_store)
    (note,) = (note for note in caveats(results) if "vehicles" in note)
    assert "“regret=on” needs more routes than the instance has vehicles in 2 of its tours" in note
    assert results.instances["excess_routes"].sum() == 3
