"""Bringing MLflow level with a study's folder.

MLflow's own tags say what it has, and are written last. So any step can be cut short and repeated.
"""

import hashlib
import json
import time
from pathlib import Path, PurePosixPath

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from mlflow.entities import Experiment, Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from routelab.errors import InputError
from routelab.study.folder import RunFolder, StudyFolder
from routelab.study.parsing import folder_manifest, parse_journal, parse_record
from routelab.study.records import JournalEntry, Manifest, RunRecord
from routelab.tracking.claims import CLAIM_TAG, check_claim, new_claim
from routelab.tracking.location import OWN_STORE, artifact_folder
from routelab.tracking.own_store import is_own_store, maintain
from routelab.tracking.store import FILE_TAG, KEY_TAG, MANIFEST, RECORD_TAG, REPLACED_TAG, STUDY_KEY, Store
from routelab.tracking.view import (
    GROUP_TAG,
    group_names,
    name_tags,
    objective_key,
    safe_key,
    score_metric,
    view_tags,
)

STUDY_FILES = ("examples/*.json", "searches/*.json", MANIFEST)
STEP_TAG = "routelab.step"  # the journal's last step whose metrics have all arrived
# On an experiment whose MLflow steps count training instances. One without it counts optimiser steps, and
# goes on doing so: MLflow cannot change a point, and one chart must not mix the two.
STEP_UNIT_TAG = "routelab.step_unit"
FACTOR_TAG = "factor."
STATUSES = {
    "running": "RUNNING",
    "finished": "FINISHED",
    "failed": "FAILED",
    "interrupted": "KILLED",
    "pruned": "KILLED",
}
MAX_REASON = 2_000  # characters; MLflow cuts a tag at 8,000


class Mirror:
    """Remembers what MLflow has. After a failed call that is unknown, so make a new one."""

    def __init__(self, folder: StudyFolder, uri: str, *, scratch: bool = False) -> None:
        """A `scratch` store is this process's alone, so the folder makes no claim to it."""
        self.folder, self.scratch = folder, scratch
        if is_own_store(folder, uri):
            maintain(folder.path / OWN_STORE)
        self.store = Store(uri, create=True)
        self._plan(folder_manifest(folder))
        experiment = self.store.experiment(self.manifest.name) or self._create_experiment()
        self.experiment_id = experiment.experiment_id
        self._experiment_tags, self._created_ms = dict(experiment.tags), experiment.creation_time or 0
        self._steps_are_instances = STEP_UNIT_TAG in experiment.tags
        self._claim(experiment, renew=False)
        self.runs = self.store.runs(self.experiment_id)
        self._logarithmic = all(map(self._is_positive, self.runs.values()))

    def local_keys(self) -> list[str]:
        return sorted(path.name for path in self.folder.runs.glob("*"))

    def send_study(self) -> bool:
        """Send the manifest and the examples. Returns whether the plan has changed since the last call."""
        previous = self.manifest
        self._plan(folder_manifest(self.folder))
        run = self._run(STUDY_KEY, f"{self.manifest.name} (plan and report)", int(time.time() * 1000))
        paths = [path for pattern in STUDY_FILES for path in _finished_files(self.folder.path, pattern)]
        digests = {path: _digest(path) for path in paths}
        if run.data.tags.get(FILE_TAG + MANIFEST) not in (None, digests[self.folder.manifest]):
            self._claim(self.store.client.get_experiment(self.experiment_id), renew=True)
        tags = self._upload(run, self.folder.path, digests)
        self._update(run, "FINISHED", run.info.start_time, {**tags, "role": "study"})
        self._save_views()
        return self.manifest != previous

    def send_run(self, key: str, *, alive: bool) -> None:
        """`alive` is False when nothing trains the run now, whatever its record says."""
        files = self.folder.run(key)
        if not files.record.exists():
            return
        record = parse_record(RunRecord, files.record.read_bytes(), str(files.record))
        if record.status == "running" and not alive:
            record = record.model_copy(update={"status": "interrupted"})
        tags = self._tags(record)
        if key in self.runs and self.runs[key].info.start_time != record.started_ms:
            self._retire(self.runs.pop(key))
        run = self._run(key, tags["mlflow.runName"], record.started_ms)

        digests = {path: _digest(path) for path in _finished_files(files.path, "scores/*.parquet")}
        for path, digest in digests.items():
            if run.data.tags.get(f"{FILE_TAG}scores/{path.name}") != digest:
                _read_scores(path)  # a damaged file must not take the place of a good copy
        if files.journal.exists():
            digests[files.journal] = _digest(files.journal)
        if files.policy.exists() and record.role != "tuning":  # written once, and too large to hash often
            digests[files.policy] = f"{files.policy.stat().st_size}-{record.started_ms}"
        tags |= self._upload(run, files.path, digests)
        metrics = self._test_metrics(run, files, record)
        if FILE_TAG + files.journal.name in tags:
            sent = int(run.data.tags.get(STEP_TAG, -1))
            entries = [entry for entry in parse_journal(files.journal.read_bytes()) if entry.step > sent]
            metrics += [metric for entry in entries for metric in self._curve_metrics(entry)]
            tags |= {STEP_TAG: str(entries[-1].step)} if entries else {}
        settings = {safe_key(name): value for name, value in {**record.settings, "seed": record.seed}.items()}
        params = [
            Param(name, value if isinstance(value, str) else json.dumps(value))
            for name, value in settings.items()
            if name not in run.data.params
        ]
        if metrics or params:
            self.store.client.log_batch(run.info.run_id, metrics, params, synchronous=True)
            del self.runs[key]
        self._update(run, STATUSES[record.status], record.ended_ms, tags)
        if self._logarithmic and not self._is_positive(self.runs[key]):
            self._logarithmic = False
            self._save_views()

    def _plan(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.arms = {key: arm for arm in manifest.arms for key in arm.run_keys.values()}
        self._groups = group_names(manifest)
        self._searched = {arm.search: arm for arm in manifest.arms if arm.search}
        self._objective, self._sign = objective_key(manifest), -1 if manifest.maximises else 1

    def _is_positive(self, run: Run) -> bool:
        """A plug-in's cost may be negative, which a logarithmic axis would hide."""
        return bool(run.data.metrics.get(f"validation/{self._objective}", 1) > 0)

    def _save_views(self) -> None:
        views = view_tags(self.manifest, self._created_ms, logarithmic=self._logarithmic)
        for name, view in views.items() - self._experiment_tags.items():
            self.store.client.set_experiment_tag(self.experiment_id, name, view)
        self._experiment_tags |= views

    def _create_experiment(self) -> Experiment:
        client, name = self.store.client, self.manifest.name
        # Without a server MLflow would put artifacts under the current directory.
        artifacts = artifact_folder(self.store.path or self.folder.path / OWN_STORE)
        tags = {"mlflow.experimentKind": "custom_model_development", STEP_UNIT_TAG: "instances"}
        if not self.scratch:  # names are unique, so of two launches at once only one gets its claim in
            tags[CLAIM_TAG] = new_claim(self.folder)
        try:
            location = artifacts.as_uri() if self.store.is_database else None
            return client.get_experiment(client.create_experiment(name, location, tags))
        except MlflowException:
            if created_meanwhile := self.store.experiment(name):
                return created_meanwhile
            raise

    def _claim(self, experiment: Experiment, *, renew: bool) -> None:
        if self.scratch:
            return
        check_claim(self.folder, self.store, experiment)
        if renew or CLAIM_TAG not in experiment.tags:
            self.store.client.set_experiment_tag(self.experiment_id, CLAIM_TAG, new_claim(self.folder))

    def _run(self, key: str, name: str, started_ms: int) -> Run:
        if key not in self.runs:
            self.runs[key] = self.store.client.create_run(
                self.experiment_id, started_ms, {KEY_TAG: key}, name
            )
        return self.runs[key]

    def _retire(self, run: Run) -> None:
        """The key has been trained again, and one MLflow run must not mix two trainings."""
        if run.info.status == "RUNNING":
            self.store.client.set_terminated(run.info.run_id, "KILLED")
        arm = run.data.tags.get("arm", "").removesuffix(" (superseded)")
        tags = {REPLACED_TAG: "true", "role": "superseded", "arm": f"{arm} (superseded)"}
        tags |= {GROUP_TAG: f"old {arm}", "mlflow.runName": f"old s{run.data.tags.get('seed')} {arm}"}
        self.store.client.log_batch(
            run.info.run_id, tags=[RunTag(*tag) for tag in tags.items()], synchronous=True
        )

    def _tags(self, record: RunRecord) -> dict[str, str]:
        """The plan's names win over the record's: an arm can be renamed and keep its runs."""
        arm = self.arms.get(record.key)
        name, levels = (arm.name, arm.levels) if arm else (record.arm, record.levels)
        role = "evidence" if arm else "tuning" if record.role == "tuning" else "superseded"
        name = name if arm else f"{name} ({role})"  # grouping by arm must not mix these with the evidence
        owner = arm or self._searched.get(record.search or "")
        reason = record.reason and record.reason[:MAX_REASON]
        failed = {
            key: why[: MAX_REASON // len(record.failed_tests)] for key, why in record.failed_tests.items()
        }
        brief = record.model_copy(
            update={"settings": {}, "levels": {}, "reason": reason, "failed_tests": failed}
        )
        return {
            **{safe_key(name): value for name, value in record.provenance.items()},
            **{FACTOR_TAG + safe_key(factor): level for factor, level in levels.items()},
            **({"search": record.search, "trial": str(record.trial)} if record.search else {}),
            **name_tags(record, self._groups[owner.name] if owner else None),
            "arm": name,
            "seed": str(record.seed),
            "role": role,
            "status": record.status,
            **({"reason": reason} if reason else {}),
            **{
                f"reason.{safe_key(test.name.replace('/', '_'))}": failed[test.key]
                for test in self.manifest.tests
                if test.key in failed
            },
            RECORD_TAG: brief.model_dump_json(),
        }

    def _upload(self, run: Run, root: Path, digests: dict[Path, str]) -> dict[str, str]:
        """Upload the files that MLflow lacks, and return the tags that will say so."""
        tags = {}
        for path, digest in digests.items():
            name = PurePosixPath(path.relative_to(root))
            if run.data.tags.get(f"{FILE_TAG}{name}") != digest:
                self.store.artifacts(run).log_artifact(str(path), "/".join(name.parent.parts) or None)
                tags[f"{FILE_TAG}{name}"] = digest
        return tags

    def _test_metrics(self, run: Run, files: RunFolder, record: RunRecord) -> list[Metric]:
        metrics, objective = [], self._objective
        for test in self.manifest.tests:
            if score_metric(test, objective) not in run.data.metrics and files.scores(test.key).exists():
                scores = _read_scores(files.scores(test.key))
                for column, name, sign in (("gap", "gap", 1), ("cost", objective, self._sign)):
                    if len(scores) and not scores[column].null_count:
                        mean = sign * pc.mean(scores[column]).as_py()
                        metrics.append(Metric(score_metric(test, name), mean, record.started_ms, 0))
        return metrics

    def _curve_metrics(self, entry: JournalEntry) -> list[Metric]:
        values = dict(entry.metrics)
        worth, is_start = self._objective, entry.step == 0 and entry.progress < 1
        # An untrained policy is so bad that its cost would flatten the validation curve.
        validation = f"start/validation_{worth}" if is_start else f"validation/{worth}"
        for name, shown in (("train/cost", f"train/{worth}"), ("validation/cost", validation)):
            if name in values:
                values[shown] = self._sign * values.pop(name)
        values |= {
            "spent/steps": entry.step,
            "spent/instances": entry.instances_seen,
            "spent/trajectories": entry.trajectories_seen,
            "spent/seconds": entry.seconds,
        }
        step = entry.instances_seen if self._steps_are_instances else entry.step
        return [Metric(safe_key(name), value, entry.timestamp_ms, step) for name, value in values.items()]

    def _update(self, run: Run, status: str, ended_ms: int | None, tags: dict[str, str]) -> None:
        client, run_id, key = self.store.client, run.info.run_id, run.data.tags[KEY_TAG]
        new = [RunTag(name, value) for name, value in tags.items() if run.data.tags.get(name) != value]
        stale = [name for name in run.data.tags.keys() - tags if name.startswith((FACTOR_TAG, "reason"))]
        if status == "RUNNING" != run.info.status:
            client.update_run(run_id, status)
        elif status != run.info.status:
            client.set_terminated(run_id, status, ended_ms)
        for name in stale:
            client.delete_tag(run_id, name)
        if new:
            client.log_batch(run_id, tags=new, synchronous=True)
        if new or stale or status != run.info.status or key not in self.runs:
            self.runs[key] = client.get_run(run_id)


def _read_scores(path: Path) -> pa.Table:
    try:
        with path.open("rb") as stream:
            return pq.ParquetFile(stream).read(use_threads=False)
    except (pa.ArrowException, OSError):
        raise InputError(f"{path}: damaged; delete it, and the next launch scores it again") from None


def _finished_files(root: Path, pattern: str) -> list[Path]:
    return sorted(path for path in root.glob(pattern) if not path.name.startswith("."))  # not drafts


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]
