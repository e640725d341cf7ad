"""Reading a study back from MLflow alone."""

import hashlib
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from posixpath import dirname

import pyarrow as pa
import pyarrow.parquet as pq
from mlflow.entities import Experiment, Run

from routelab.errors import InputError
from routelab.instances.drawing import Scene
from routelab.study.folder import StudyFolder
from routelab.study.parsing import folder_manifest, parse_journal, parse_record
from routelab.study.records import JournalEntry, Manifest, RunRecord
from routelab.tracking.claims import check_claim
from routelab.tracking.failures import WrongStoreError, explained
from routelab.tracking.leftovers import send_leftovers
from routelab.tracking.location import lasting_uri, remembered_uri, store_uri
from routelab.tracking.store import FILE_TAG, RECORD_TAG, STUDY_KEY, Store

REPORT_TAG = "routelab.report"  # the fingerprint of the attached report


@dataclass(frozen=True)
class TrackedStudy:
    """One moment's view of a study. Files are fetched on request."""

    store: Store
    experiment: Experiment
    manifest: Manifest
    runs: dict[str, Run]  # by key: the study's own run, and those that the manifest names
    folder: StudyFolder | None = None  # if it was opened by its folder

    def check_source(self, folder: StudyFolder) -> None:
        """Refuse a folder that holds another study than this one, or another plan of it."""
        with explained(self.store.uri):
            check_claim(folder, self.store, self.experiment)
        if self.manifest != folder_manifest(folder):
            raise WrongStoreError(
                f"{self.store.title}: its plan of {self.manifest.name!r} is not the one in {folder.path}."
                " A launch with this store sends the folder's plan within seconds."
            )

    def fingerprint(self) -> str:
        """Changes whenever anything that a report reads does."""
        inputs = {
            key: {name: tag for name, tag in run.data.tags.items() if name.startswith((FILE_TAG, RECORD_TAG))}
            for key, run in self.runs.items()
        }
        policies = {key: self.policy(key) for key in self.runs}  # a folder may have moved
        return hashlib.sha256(json.dumps([inputs, policies], sort_keys=True).encode()).hexdigest()

    def policy(self, key: str) -> str | None:
        """The path of a run's policy in the study's folder, or else MLflow's URI for its copy."""
        if self.folder and (path := self.folder.run(key).policy).exists():
            return str(path)
        run = self.runs[key]
        return f"runs:/{run.info.run_id}/policy.pt" if f"{FILE_TAG}policy.pt" in run.data.tags else None

    def record(self, key: str) -> RunRecord | None:
        text = self.runs[key].data.tags.get(RECORD_TAG) if key in self.runs else None
        return parse_record(RunRecord, text, f"MLflow run {key}") if text else None

    def file(self, key: str, name: str) -> bytes | None:
        """A file of a run's folder, or of the study's for STUDY_KEY. None if it has not arrived."""
        if key not in self.runs or FILE_TAG + name not in self.runs[key].data.tags:
            return None
        with explained(self.store.uri):
            return self.store.download(self.runs[key], name)

    def journal(self, key: str) -> list[JournalEntry]:
        return parse_journal(self.file(key, "journal.jsonl") or b"")

    def scores(
        self, key: str, test_key: str, columns: list[str], optional: Sequence[str] = ()
    ) -> pa.Table | None:
        name = f"scores/{test_key}.parquet"
        if (content := self.file(key, name)) is None:
            return None
        try:
            file = pq.ParquetFile(io.BytesIO(content))
            columns = [*columns, *(column for column in optional if column in file.schema.names)]
            return file.read(columns, use_threads=False).select(columns)
        except (pa.ArrowException, OSError, KeyError) as error:
            raise InputError(f"MLflow run {key}: {name} is damaged: {error}") from None

    def examples(self, test_key: str) -> dict[str, Scene]:
        """Version 1 stored the coordinates alone."""
        stored = json.loads(self.file(STUDY_KEY, f"examples/{test_key}.json") or b"{}")
        return {
            name: Scene(entry) if isinstance(entry, list) else Scene(**entry)
            for name, entry in stored.items()
        }

    def attach_report(self, folder: Path, files: list[str], fingerprint: str) -> None:
        run = self.runs[STUDY_KEY]
        if run.data.tags.get(REPORT_TAG) != fingerprint:
            with explained(self.store.uri):
                for name in files:
                    self.store.artifacts(run).log_artifact(str(folder / name), dirname(f"report/{name}"))
                self.store.client.set_tag(run.info.run_id, REPORT_TAG, fingerprint, synchronous=True)


def open_study(folder: Path | None, tracking_uri: str | None, study: str | None) -> TrackedStudy:
    """Find a study by its folder, whose leftovers are sent first, or by tracking URI and name."""
    if folder is None:
        if not tracking_uri or not study:
            raise InputError("give a study's folder, or both --tracking-uri and --study")
        return _read(tracking_uri, study)
    local = StudyFolder(folder.resolve())
    name = folder_manifest(local).name
    if study not in (None, name):
        raise InputError(f"--study {study}: the study in {folder} is {name!r}")
    tracked_on = remembered_uri(local)
    uri = source = store_uri(local, tracking_uri or tracked_on)
    try:
        if not tracking_uri or lasting_uri(local, tracking_uri) == tracked_on:  # another store is only read
            source = send_leftovers(local, uri)
        tracked = _read(source, name)
        if source == uri:  # otherwise it is a copy that was just filled from the folder
            tracked.check_source(local)
        return replace(tracked, folder=local)
    except InputError as error:
        if tracking_uri or not tracked_on or isinstance(error, WrongStoreError):
            raise
        raise InputError(
            f"{error}\nThe results are safe in {folder}. Credentials are never stored: if the store needs"
            " them, give them in --tracking-uri, or set MLFLOW_TRACKING_USERNAME and _PASSWORD."
        ) from None


def _read(uri: str, study: str) -> TrackedStudy:
    with explained(uri):
        store = Store(uri)
        if (experiment := store.experiment(study)) is None:
            names = ", ".join(item.name for item in store.client.search_experiments(max_results=20))
            raise InputError(f"{store.title} has no study {study!r}. Its latest experiments: {names}")
        runs = store.runs(experiment.experiment_id)
        if (manifest := store.manifest(runs)) is None:
            raise InputError(f"{store.title}: the experiment {study!r} holds no routelab study yet")
    named = {STUDY_KEY, *(key for arm in manifest.arms for key in arm.run_keys.values())}
    return TrackedStudy(store, experiment, manifest, {key: run for key, run in runs.items() if key in named})
