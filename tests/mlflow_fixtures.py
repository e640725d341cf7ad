"""Real MLflow stores for tests."""

import shutil

import pytest
from alembic import command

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


def downgrade(database):
    """Give a store the schema of an MLflow that is eight migrations older."""
    from mlflow.store.db.utils import _get_alembic_config  # only after routelab has turned telemetry off

    command.downgrade(_get_alembic_config(sqlite_uri(database)), "-8")
