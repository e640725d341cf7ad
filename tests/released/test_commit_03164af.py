"""Two studies as commit 03164af left them: one with its three example plug-ins, one with a search."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from tests.study_fixtures import finish, start

RELEASED = Path(__file__).with_name("commit-03164af")


@pytest.fixture(params=["plugins", "search"])
def study(request, workplace, empty_store):
    """The name of a study whose file and folder lie in the current folder."""
    shutil.copytree(RELEASED, workplace, dirs_exist_ok=True)
    shutil.copy(empty_store, workplace / request.param / "mlflow.db")
    return request.param


def assert_same_tables(study):
    """Later releases may add columns."""
    tables = sorted((RELEASED / "tables" / study).glob("*.parquet"))
    assert len(tables) == 9
    for path in tables:
        released, now = pd.read_parquet(path), pd.read_parquet(Path(study, "report", path.name))
        pd.testing.assert_frame_equal(now[released.columns], released, rtol=1e-9, obj=path.stem)


def results_in(runs):
    return {
        path.relative_to(runs): path.read_bytes()
        for path in runs.rglob("*")
        if path.suffix in (".pt", ".jsonl", ".parquet")
    }


def test_the_report_has_the_same_tables(routelab, study):
    code, output = routelab("report", study)
    assert code == 0, output
    assert_same_tables(study)


def test_a_relaunch_trains_and_scores_nothing(study):
    code, output = finish(start("launch", f"{study}.yaml", "--out", study))
    assert (code, "Nothing to train or score" in output) == (0, True), output
    assert results_in(Path(study, "runs")) == results_in(RELEASED / study / "runs")
    assert_same_tables(study)
