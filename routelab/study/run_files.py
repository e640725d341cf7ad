"""Reading and writing a run's record and journal."""

import os
import time
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from routelab.config.arms import changed_settings
from routelab.errors import InputError
from routelab.files import replacing
from routelab.study.folder import RunFolder, StudyFolder
from routelab.study.jobs import Job
from routelab.study.parsing import TornRecordError, parse_journal, parse_record
from routelab.study.records import FORMAT_VERSION, JournalEntry, RunRecord, StoredReferences


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def write_record(path: Path, record: BaseModel) -> None:
    with replacing(path) as draft:
        draft.write_text(record.model_dump_json(indent=1), encoding="utf-8")


def read_record(folder: RunFolder) -> RunRecord | None:
    """A torn record counts as none: the run's other files tell how far it came."""
    try:
        return parse_record(RunRecord, folder.record.read_bytes(), str(folder.record))
    except (FileNotFoundError, NotADirectoryError, TornRecordError):
        return None


def read_references(folder: StudyFolder, test_key: str) -> StoredReferences | None:
    """None until the test has been prepared."""
    path = folder.references(test_key)
    return parse_record(StoredReferences, path.read_bytes(), str(path)) if path.exists() else None


def read_notices(folder: StudyFolder | None, test_key: str) -> list[str]:
    """What was wrong with a test's files, once it has been prepared."""
    stored = read_references(folder, test_key) if folder else None
    return stored.notices if stored else []


def check_run_folder(folder: RunFolder, job: Job) -> None:
    """Refuse a folder that holds anything but this very run."""
    record = read_record(folder)
    if record is None:
        has_weights = any(folder.path.glob("*.pt"))
        if has_weights and folder.record.exists():
            raise InputError(
                f"{folder.record}: damaged, so nothing says which run these weights are of; use another --out"
            )
        if has_weights or StudyFolder(folder.path).manifest.exists():
            raise InputError(f"{folder.path}: this holds a study or other weights; use another --out")
    elif record.key != job.key:
        old = record.settings | {"seed": record.seed}
        new = job.flat_settings | {"seed": job.seed}
        changes = [
            f"{key} {stored}, not {wanted}" for key, (stored, wanted) in changed_settings(old, new).items()
        ]
        cause = "; ".join(changes) or "its starting checkpoint or routelab's numerics differed"
        raise InputError(f"{folder.path}: this holds a different run ({cause}); use another --out")


def update_record(folder: RunFolder, job: Job, **changes: Any) -> RunRecord:
    """Change a job's record, or begin it."""
    record = read_record(folder) or RunRecord(
        key=job.key,
        arm=job.arm,
        seed=job.seed,
        role=job.role,
        levels=job.levels,
        settings=job.flat_settings,
        status="running",
        started_ms=now_ms(),
    )
    record = record.model_copy(update=changes | {"format_version": FORMAT_VERSION})
    write_record(folder.record, record)
    return record


def end_record(folder: RunFolder, job: Job, status: str, **changes: Any) -> RunRecord:
    """Close a record with what the journal says was spent."""
    if entries := read_journal(folder):
        changes |= {
            "instances_seen": entries[-1].instances_seen,
            "trajectories_seen": entries[-1].trajectories_seen,
            "train_seconds": entries[-1].seconds,
        }
    return update_record(folder, job, status=status, ended_ms=now_ms(), **changes)


def fail_next_test(folder: RunFolder, job: Job, record: RunRecord, reason: str) -> RunRecord:
    """For a job whose worker died after training: the first test that it had not finished takes the blame."""
    left = [key for key in job.tests if key not in record.failed_tests and not folder.scores(key).exists()]
    return update_record(folder, job, failed_tests=record.failed_tests | dict.fromkeys(left[:1], reason))


def read_journal(folder: RunFolder) -> list[JournalEntry]:
    try:
        return parse_journal(folder.journal.read_bytes())
    except FileNotFoundError:
        return []


def write_journal(path: Path, entries: list[JournalEntry]) -> None:
    with replacing(path) as draft:
        draft.write_text("".join(map(_line, entries)), encoding="utf-8")


class Journal:
    """Holds each step once, though a resumed run repeats the steps since its checkpoint."""

    def __init__(self, folder: RunFolder) -> None:
        self._path = folder.journal
        if self._path.exists():  # a crash can leave half a line
            os.truncate(self._path, self._path.read_bytes().rfind(b"\n") + 1)
        self._entries = read_journal(folder)

    def append(self, entry: JournalEntry) -> None:
        if any((old.step, old.progress) == (entry.step, entry.progress) for old in self._entries):
            return
        # A budget in seconds passes its marks at other steps the second time, and that attempt counts.
        earlier = [old for old in self._entries if old.step < entry.step and old.progress < entry.progress]
        if len(earlier) < len(self._entries):
            write_journal(self._path, earlier)
        with self._path.open("a", encoding="utf-8") as file:
            file.write(_line(entry))
        self._entries = [*earlier, entry]


def _line(entry: JournalEntry) -> str:
    return entry.model_dump_json() + "\n"
