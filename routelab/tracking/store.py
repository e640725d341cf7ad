"""The connection to an MLflow store, and the names under which a study is kept there."""

import logging
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy
from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository
from mlflow.store.db.db_types import DATABASE_ENGINES

from routelab.errors import InputError
from routelab.files import replacing
from routelab.study.folder import StudyFolder
from routelab.tracking.location import (
    OWN_STORE,
    check_uri,
    public_uri,
    sqlite_path,
    sqlite_uri,
    without_credentials,
)

KEY_TAG = "routelab.key"
RECORD_TAG = "routelab.record"  # the RunRecord without its settings
FILE_TAG = "routelab.file."  # + an artifact's path: its digest, set once the upload is whole
REPLACED_TAG = "routelab.replaced"  # on a run whose key was trained again
STUDY_KEY = "study"  # of the one MLflow run that holds the manifest and the report
RUNS_PER_PAGE = 500

_DEFAULTS = {
    # MLflow would retry for four minutes, and a blind retry could create a run twice.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "PGCONNECT_TIMEOUT": "10",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # A pooled connection would go on reading a SQLite file that has been replaced.
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",
}


def store_uri(folder: StudyFolder, tracking_uri: str | None) -> str:
    return tracking_uri or sqlite_uri(folder.path / OWN_STORE)


def explain(error: Exception, uri: str) -> str:
    """One line on why a call to the store failed, without credentials."""
    if isinstance(error, InputError):
        return str(error)
    cause: BaseException = error
    while deeper := cause.__cause__ or (None if cause.__suppress_context__ else cause.__context__):
        cause = deeper
    reason = " ".join(without_credentials(str(cause) or repr(cause), uri).split())[:300]
    return f"MLflow at {public_uri(uri)}: {reason}"


@contextmanager
def explained(uri: str) -> Iterator[None]:
    """Turn a failure into an InputError. Each of MLflow's back ends raises types of its own."""
    try:
        yield
    except Exception as error:
        raise InputError(explain(error, uri)) from None


class Store:
    def __init__(self, uri: str, *, create: bool = False) -> None:
        check_uri(uri)
        for name, value in _DEFAULTS.items():
            os.environ.setdefault(name, value)
        # Its log quotes URIs with their passwords. Failures reach us as exceptions.
        logging.getLogger("mlflow").setLevel(logging.CRITICAL)
        backend = uri.partition(":")[0].partition("+")[0]
        self.is_database = backend in DATABASE_ENGINES
        self.artifact_folder: Path | None = None
        if path := sqlite_path(uri):
            uri, self.artifact_folder = sqlite_uri(path), path.with_suffix(".artifacts")
            if not path.exists():
                if not create:
                    raise InputError(f"{path}: no such MLflow store")
                with replacing(path) as draft:  # a kill during the migrations would leave it unusable
                    MlflowClient(sqlite_uri(draft))
            _follow_move(path, self.artifact_folder)
        elif self.is_database:
            # MLflow takes 100 seconds to give up on a database that is down.
            sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool).connect().close()
        self.uri = uri
        self.client = MlflowClient(uri)

    def experiment_id(self, study: str) -> str | None:
        experiment = self.client.get_experiment_by_name(study)
        if experiment is None:
            return None
        if experiment.lifecycle_stage != "active":
            raise InputError(
                f"MLflow at {public_uri(self.uri)}: the experiment {study!r} was deleted and still holds its"
                f" name. Rename the study, or run `mlflow experiments restore -x {experiment.experiment_id}`."
            )
        return str(experiment.experiment_id)

    def runs(self, experiment_id: str) -> dict[str, Run]:
        """The experiment's runs by key. Replaced runs, and those of other programs, are left out."""
        found: dict[str, Run] = {}
        token = None
        while True:
            # Oldest first: runs that start meanwhile then shift no page.
            page = self.client.search_runs(
                [experiment_id], max_results=RUNS_PER_PAGE, order_by=["start_time ASC"], page_token=token
            )
            for run in page:
                if KEY_TAG in run.data.tags and REPLACED_TAG not in run.data.tags:
                    found.setdefault(run.data.tags[KEY_TAG], run)
            if not (token := page.token):
                return found

    def artifacts(self, run: Run) -> Any:
        """The run's ArtifactRepository, whose methods have no types."""
        # The client's own methods remember a location by run id, which copies of a store share.
        return get_artifact_repository(run.info.artifact_uri, tracking_uri=self.uri)

    def download(self, run: Run, name: str) -> bytes:
        repository = self.artifacts(run)
        if isinstance(repository, LocalArtifactRepository):
            if not (path := Path(repository.artifact_dir, name)).exists():
                raise InputError(
                    f"{path}: MLflow's copy is missing. Restore it, or fill a new store from the study's"
                    f" folder: move its {OWN_STORE} away and run `routelab report DIR`,"
                    " or launch with another --tracking-uri."
                )
            return Path(repository.get_local_path(name)).read_bytes()
        with tempfile.TemporaryDirectory() as scratch:
            return Path(repository.download_artifacts(name, scratch)).read_bytes()


def _follow_move(database: Path, artifact_folder: Path) -> None:
    """Point a moved or copied SQLite store at the artifacts beside it. MLflow has no call for this."""
    here = artifact_folder.as_uri()
    with closing(sqlite3.connect(database, timeout=20)) as connection, connection:
        if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'experiments'").fetchone():
            return
        for (old,) in connection.execute("SELECT DISTINCT artifact_location FROM experiments").fetchall():
            if old != here and old.startswith("file:") and old.endswith(here[here.rindex("/") :]):
                for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                    connection.execute(
                        f"UPDATE {table} SET {column} = :here || substr({column}, length(:old) + 1)"
                        f" WHERE substr({column}, 1, length(:old)) = :old",
                        {"here": here, "old": old},
                    )
