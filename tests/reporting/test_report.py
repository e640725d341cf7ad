import html
import runpy
import shutil
import sys
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest

from routelab.errors import InputError
from routelab.reporting import page
from routelab.reporting.report import write_report
from routelab.reporting.schemas import COLUMNS, schema
from routelab.reporting.terminal import print_report
from tests.synthetic_study import TEST, plan, write_run, write_study

NAMES = ["<script>alert(1)</script>", "=1+1", r"_a|b & 50% $\x$", "[bold]中文"]
MANIFEST = plan(arms=NAMES, name="<b>odd</b>", seeds=2, margin=0.1)
SCRIPTS = Path(__file__).parents[2] / "reports"


def report_of(folder):
    return write_report(folder, None, None, folder)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def report(tmp_path_factory, empty_store):
    folder = tmp_path_factory.mktemp("odd")
    shutil.copy(empty_store, folder / "mlflow.db")
    return report_of(write_study(folder, MANIFEST, lambda arm, seed: 5 + seed - arm * (1 + seed / 100)).path)


def test_tables_have_their_declared_schemas_and_figures_both_formats(report):
    for name in COLUMNS:
        assert pq.read_schema(report.path / f"{name}.parquet").equals(
            schema(name, MANIFEST), check_metadata=True
        )
    assert {path.name for path in (report.path / "figures").iterdir()} == {
        f"{name}.{kind}" for name in ("effects", "seeds", "tours", "curves") for kind in ("pdf", "png")
    }


def test_names_stay_text_in_every_format(report, capsys):
    text = (report.path / "index.html").read_text(encoding="utf-8")
    assert all(html.escape(name) in text for name in NAMES)
    assert not [markup for markup in ("<script", "<b>", "http://", "https://") if markup in text]
    table = pd.read_csv(report.path / "table.csv")
    assert table["arm"].tolist() == [NAMES[0], "'=1+1", *NAMES[2:]]
    assert table["difference"][1] == pytest.approx(-1.005)
    assert r"| \_a\|b &amp; 50% \$\\x\$ |" in (report.path / "table.md").read_text(encoding="utf-8")
    assert r"\_a\textbar{}b \& 50\% \$\textbackslash{}x\$" in (report.path / "table.tex").read_text("utf-8")
    print_report(report)
    printed = capsys.readouterr().out
    assert all(name in printed for name in NAMES)


def test_the_report_is_attached_and_not_made_again(report):
    (attached,) = report.path.parent.glob("mlflow.artifacts/*/artifacts/report/index.html")
    assert attached.read_bytes() == (report.path / "index.html").read_bytes()
    before = report.path.stat().st_ino
    assert report_of(report.path.parent) == report
    assert report.path.stat().st_ino == before


def test_an_empty_study_is_partial_and_an_interrupted_report_leaves_it_whole(with_store, monkeypatch):
    manifest = plan(seeds=2)
    folder = write_study(with_store, manifest, lambda *_: None)
    assert "8 of 8 runs lack results" in report_of(with_store).summary.partial
    (folder.report / "notes.txt").write_text("mine")
    before = contents(folder.report)

    def interrupt(*_):
        raise KeyboardInterrupt

    write_run(folder, manifest.arms[1], 0, steps=3, of_steps=8, status="interrupted")
    with monkeypatch.context() as patched:
        patched.setattr(page, "write_page", interrupt)
        with pytest.raises(KeyboardInterrupt):
            report_of(with_store)
    assert contents(folder.report) == before

    assert "1 interrupted" in report_of(with_store).summary.partial
    assert (folder.report / "notes.txt").read_text() == "mine"
    assert (folder.report / "figures/curves.png").exists()


def test_a_folder_that_is_not_a_report_is_left_alone(report, tmp_path):
    (tmp_path / "report").mkdir()
    (tmp_path / "report/index.html").write_text("mine")
    with pytest.raises(InputError, match="not a routelab report"):
        write_report(report.path.parent, None, None, tmp_path)


def test_the_shipped_scripts(with_store, monkeypatch, capsys):
    larger = TEST.model_copy(update={"name": "cvrp50", "key": "ffff"})
    manifest = plan({"model.regret": ["off", "on"]}, seeds=2, tests=[TEST, larger])
    write_study(with_store, manifest, lambda arm, seed: 5.0 + arm * seed)

    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, str(with_store), *map(str, arguments)])
        runpy.run_path(str(SCRIPTS / script))
        return capsys.readouterr().out

    assert "inconclusive" in run("ablation_table.py")
    assert "cvrp50" in run("generalisation.py", with_store / "sizes.svg")
    run("learning_curves.py", with_store / "curves.svg")
    assert all("regret=on" in (with_store / name).read_text() for name in ("sizes.svg", "curves.svg"))
