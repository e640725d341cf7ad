"""Which folder an experiment belongs to, since two studies can have one name.

A folder tags its experiment with a random claim, and keeps a list of the claims that it has made. Each
new plan gets a new claim. So a moved folder keeps its experiment, and a copy that was left behind loses it.
"""

import uuid
from pathlib import Path

from mlflow.entities import Experiment

from routelab.files import replacing
from routelab.study.folder import StudyFolder
from routelab.study.run_files import read_record
from routelab.tracking.failures import WrongStoreError
from routelab.tracking.own_store import is_own_store
from routelab.tracking.store import Store

CLAIM_TAG = "routelab.claim"


def new_claim(folder: StudyFolder) -> str:
    """Written down before the store sees it, so that no kill can lock the folder out."""
    claim = uuid.uuid4().hex
    with replacing(_claims_file(folder)) as draft:
        draft.write_text("\n".join([*_claims(folder), claim]), encoding="ascii")
    return claim


def check_claim(folder: StudyFolder, store: Store, experiment: Experiment) -> None:
    """Refuse an experiment that another folder has filled."""
    if is_own_store(folder, store.uri):
        return
    claim = experiment.tags.get(CLAIM_TAG)
    if not (claim in _claims(folder) if claim else _could_have_filled(folder, store, experiment)):
        raise WrongStoreError(
            f"{store.title}: its study {experiment.name!r} comes from another folder than {folder.path}."
            " Use another store, or launch this study under another `name`, which keeps its runs."
        )


def _could_have_filled(folder: StudyFolder, store: Store, experiment: Experiment) -> bool:
    """Without a claim the runs decide: the plan has none yet, or one of them was trained in this folder."""
    runs = store.runs(experiment.experiment_id)
    manifest = store.manifest(runs)
    planned = (
        runs.keys() & {key for arm in manifest.arms for key in arm.run_keys.values()} if manifest else ()
    )
    return not planned or any(
        (record := read_record(folder.run(key))) and record.started_ms == runs[key].info.start_time
        for key in planned
    )


def _claims_file(folder: StudyFolder) -> Path:
    return folder.path / "tracking.claims"


def _claims(folder: StudyFolder) -> list[str]:
    path = _claims_file(folder)
    return path.read_text(encoding="ascii", errors="ignore").split() if path.exists() else []
