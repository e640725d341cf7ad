"""What routelab may change in an MLflow database: its folder's own, and no other."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from routelab.errors import InputError
from routelab.reporting.results import load_results
from routelab.tracking.browsing import browse
from routelab.tracking.location import sqlite_uri
from routelab.tracking.reader import open_study
from routelab.tracking.recorder import Recorder
from routelab.tracking.store import Store
from tests.mlflow_fixtures import downgrade
from tests.synthetic_study import plan, write_study

PAIR = plan({"model.regret": ["off", "on"]}, seeds=1)


@pytest.fixture(scope="module")
def older_lab_store(tmp_path_factory, empty_store):
    path = shutil.copy(empty_store, tmp_path_factory.mktemp("lab") / "lab.db")
    Store(sqlite_uri(path)).client.create_run("0")
    downgrade(path)
    return path


def gaps(folder):
    return load_results(folder).arms["gap"].tolist()


@pytest.mark.parametrize("use", ["search", "report", "ui", "launch", "link", "lying in the folder"])
def test_someone_elses_older_database_is_refused_and_left_as_it_is(older_lab_store, tmp_path, use):
    folder = write_study(tmp_path / "study", PAIR)
    place = folder.path / "mlflow.db" if use == "lying in the folder" else tmp_path / "lab.db"
    uri = sqlite_uri(shutil.copy(older_lab_store, place))
    if use == "link":
        (folder.path / "mlflow.db").symlink_to(place)
    attempt = {
        "search": lambda: open_study(None, uri, "demo"),
        "report": lambda: open_study(folder.path, uri, None),
        "ui": lambda: browse(folder.path, uri, 5000),
        "launch": Recorder(folder, uri).__enter__,
    }.get(use, lambda: gaps(folder.path))
    with pytest.raises(InputError, match=r"has schema \w+, and the installed MLflow needs"):
        attempt()
    assert place.read_bytes() == older_lab_store.read_bytes()


def test_looking_for_a_study_sets_up_no_tables(tmp_path):
    (tmp_path / "empty.db").touch()
    with pytest.raises(InputError, match="holds no MLflow store"):
        open_study(None, sqlite_uri(tmp_path / "empty.db"), "demo")
    assert not (tmp_path / "empty.db").read_bytes()


def test_a_store_seen_at_another_path_is_read_without_a_change(with_store, tmp_path):
    gaps(write_study(with_store, PAIR).path)
    database = with_store.rename(tmp_path / "mounted") / "mlflow.db"
    before = database.read_bytes()
    results = load_results(tracking_uri=sqlite_uri(database), study="demo")
    assert results.arms["gap"].tolist() == pytest.approx([5, 5])
    assert database.read_bytes() == before


def test_the_folders_own_store_is_upgraded_with_what_its_user_added(with_store):
    study = open_study(write_study(with_store, PAIR).path, None, None)
    study.store.client.set_tag(study.runs["study"].info.run_id, "note", "mine")
    downgrade(with_store / "mlflow.db")
    assert gaps(with_store) == pytest.approx([5, 5])
    assert open_study(with_store, None, None).runs["study"].data.tags["note"] == "mine"


@pytest.mark.parametrize("fault", ["newer", "damaged"])
def test_an_own_store_that_cannot_be_upgraded_is_kept_and_rebuilt(with_store, caplog, fault):
    gaps(write_study(with_store, PAIR).path)
    database = with_store / "mlflow.db"
    if fault == "damaged":
        os.truncate(database, 5000)
    else:
        with closing(sqlite3.connect(database)) as connection, connection:
            connection.execute("UPDATE alembic_version SET version_num = 'future'")
    before = database.read_bytes()
    assert gaps(with_store) == pytest.approx([5, 5])
    (kept,) = with_store.glob("mlflow.db.*.old")
    assert kept.read_bytes() == before
    assert kept.name in caplog.text
