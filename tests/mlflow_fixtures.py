"""Real MLflow stores for tests."""

import shutil

import pytest

from routelab.tracking.store import Store, sqlite_uri


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """A SQLite store to copy: making one takes seconds."""
    path = tmp_path_factory.getbasetemp() / "empty.db"
    Store(sqlite_uri(path), create=True)
    return path


@pytest.fixture
def with_store(tmp_path, empty_store):
    """A study's folder that holds only an empty store."""
    folder = tmp_path / "study"
    folder.mkdir()
    shutil.copy(empty_store, folder / "mlflow.db")
    return folder
