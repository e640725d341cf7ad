"""Two studies of one name, and one store."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from routelab.errors import InputError
from routelab.reporting.report import write_report
from routelab.reporting.results import load_results
from routelab.tracking.location import remember, remembered_uri, sqlite_uri
from routelab.tracking.recorder import Recorder
from tests.synthetic_study import STARTED_MS, plan, save, write_study

FACTORS = {"model.regret": ["off", "on"]}
ONE_SEED, TWO_SEEDS = plan(FACTORS, seeds=1), plan(FACTORS, seeds=2)


def launch(folder, uri):
    with Recorder(folder, uri) as recorder:
        pass
    assert recorder.problem is None


def gaps(folder=None, **where):
    return load_results(folder and folder.path, **where).arms["gap"].round(6).tolist()


@pytest.fixture
def uri(with_store):
    return sqlite_uri(with_store / "mlflow.db")


@pytest.fixture
def first(tmp_path, uri):
    folder = write_study(tmp_path / "first", ONE_SEED)
    launch(folder, uri)
    return folder


def namesake(tmp_path, manifest=ONE_SEED):
    return write_study(tmp_path / "second", manifest, lambda *_: 9.0, started_ms=STARTED_MS + 1)


@pytest.mark.parametrize("manifest", [ONE_SEED, TWO_SEEDS])
def test_a_report_is_never_made_from_a_namesake(first, uri, tmp_path, manifest):
    second = namesake(tmp_path, manifest)
    with pytest.raises(InputError, match="its study 'demo' comes from another folder"):
        write_report(second.path, uri, None, second.path)
    with pytest.raises(InputError, match="holds another study"):
        write_report(None, uri, "demo", second.path)
    assert not second.report.exists()


def test_a_namesake_is_refused_before_it_trains_and_goes_on_under_another_name(first, uri, tmp_path):
    second = namesake(tmp_path)
    with pytest.raises(InputError, match="another `name`"), Recorder(second, uri):
        pytest.fail("it would have trained")
    assert remembered_uri(second) is None
    save(second.manifest, ONE_SEED.model_copy(update={"name": "other"}))
    launch(second, uri)
    assert (gaps(first), gaps(second), gaps(tracking_uri=uri, study="demo")) == ([5, 5], [9, 9], [5, 5])


def test_a_copy_carries_the_study_on_and_the_original_cannot_undo_that(first, uri, tmp_path):
    copy = write_study(shutil.copytree(first.path, tmp_path / "copy"), TWO_SEEDS)
    launch(copy, uri)
    with pytest.raises(InputError, match="comes from another folder"):
        gaps(first)
    assert gaps(tracking_uri=uri, study="demo") == [5.5, 5.5]


def test_a_store_that_the_study_has_left_is_not_read_for_a_newer_plan(first, uri):
    remember(write_study(first.path, TWO_SEEDS), None)
    with pytest.raises(InputError, match="its plan of 'demo' is not the one in"):
        gaps(first, tracking_uri=uri)


def test_an_experiment_without_a_claim_belongs_to_the_folder_that_trained_its_runs(
    first, uri, with_store, tmp_path
):
    (first.path / "tracking.claims").unlink(missing_ok=True)
    with closing(sqlite3.connect(with_store / "mlflow.db")) as connection, connection:
        connection.execute("DELETE FROM experiment_tags WHERE key = 'routelab.claim'")
    with pytest.raises(InputError, match="comes from another folder"):
        launch(namesake(tmp_path), uri)
    launch(write_study(first.path, TWO_SEEDS), uri)
    assert gaps(first) == [5.5, 5.5]
