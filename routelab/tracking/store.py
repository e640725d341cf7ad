"""The connection to an MLflow store, and the names under which a study is kept there."""

import logging
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Experiment, Run
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository
from mlflow.store.db.db_types import DATABASE_ENGINES
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request

from routelab.errors import InputError
from routelab.files import cache_folder, replacing
from routelab.study.parsing import parse_record
from routelab.study.records import Manifest
from routelab.tracking.location import OWN_STORE, check_uri, public_uri, relocated, sqlite_path, sqlite_uri
from routelab.tracking.schema import check_schema, installed_revision

KEY_TAG = "routelab.key"
RECORD_TAG = "routelab.record"  # the RunRecord without its settings
FILE_TAG = "routelab.file."  # + an artifact's path: its digest, set once the upload is whole
REPLACED_TAG = "routelab.replaced"  # on a run whose key was trained again
STUDY_KEY = "study"  # of the one MLflow run that holds the manifest and the report
MANIFEST = "study.json"
RUNS_PER_PAGE = 500

_DEFAULTS = {
    # After 0, 2 and 4 seconds, not for four minutes. MLflow never repeats a call that may have made a run.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "PGCONNECT_TIMEOUT": "10",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # A pooled connection would go on reading a SQLite file that has been replaced.
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",
}


def configure_mlflow() -> None:
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    # Its log quotes URIs with their passwords. Failures reach us as exceptions.
    logging.getLogger("mlflow").setLevel(logging.CRITICAL)


def _check_reachable(uri: str) -> None:
    """Retries are for a busy server. One that is down fails here, at once."""
    server = get_default_host_creds(uri)  # type: ignore[no-untyped-call]
    http_request(server, "/health", "GET", max_retries=0, raise_on_status=False)  # type: ignore[no-untyped-call]


def _create_database(path: Path) -> None:
    """MLflow's migrations take seconds, so the first empty database is kept and later ones are copies."""
    template = cache_folder() / f"empty-mlflow-{installed_revision()}.db"
    if template.exists():
        shutil.copyfile(template, path)
        return
    MlflowClient(sqlite_uri(path))
    with suppress(OSError), replacing(template) as draft:
        shutil.copyfile(path, draft)


class Store:
    """Opening a store changes nothing in it, except that `create` sets up a missing or empty one."""

    def __init__(self, uri: str, *, create: bool = False) -> None:
        check_uri(uri)
        configure_mlflow()
        backend = uri.partition(":")[0].partition("+")[0]
        self.is_database = backend in DATABASE_ENGINES
        self.path = sqlite_path(uri)
        if self.path:
            uri = sqlite_uri(self.path)
            if not self.path.exists():
                if not create:
                    raise InputError(f"{self.path}: no such MLflow store")
                with replacing(self.path) as draft:  # a kill during the migrations would leave it unusable
                    _create_database(draft)
        if self.is_database:
            check_schema(uri, create=create)
        elif backend in ("http", "https"):
            _check_reachable(uri)
        self.uri = uri
        self.title = f"MLflow at {public_uri(uri)}"
        self.client = MlflowClient(uri)

    def experiment(self, study: str) -> Experiment | None:
        experiment = self.client.get_experiment_by_name(study)
        if experiment is not None and experiment.lifecycle_stage != "active":
            raise InputError(
                f"{self.title}: the experiment {study!r} was deleted and still holds its name."
                f" Rename the study, or run `mlflow experiments restore -x {experiment.experiment_id}`."
            )
        return experiment

    def experiment_id(self, study: str) -> str | None:
        experiment = self.experiment(study)
        return str(experiment.experiment_id) if experiment else None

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

    def manifest(self, runs: dict[str, Run]) -> Manifest | None:
        """The plan among an experiment's runs. None if it has not arrived."""
        if STUDY_KEY not in runs or FILE_TAG + MANIFEST not in runs[STUDY_KEY].data.tags:
            return None
        return parse_record(Manifest, self.download(runs[STUDY_KEY], MANIFEST), f"{self.title}: {MANIFEST}")

    def artifacts(self, run: Run) -> Any:
        """The run's ArtifactRepository, whose methods have no types."""
        location = relocated(run.info.artifact_uri, self.path) if self.path else run.info.artifact_uri
        # The client's own methods remember a location by run id, which copies of a store share.
        return get_artifact_repository(location, tracking_uri=self.uri)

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
