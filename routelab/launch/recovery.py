"""Putting right what a crash left in a study's folder."""

from collections.abc import Callable
from contextlib import suppress

from routelab.study.folder import RunFolder, StudyFolder
from routelab.study.run_files import read_record, write_record


def drop_torn_records(folder: StudyFolder, notice: Callable[[str], None]) -> None:
    """A planned run writes its record anew. That of any other would keep MLflow's mirror failing."""
    for files in map(RunFolder, folder.runs.glob("*/")):
        if files.record.exists() and read_record(files) is None:
            files.record.unlink()
            notice(f"{files.record} was damaged; the run keeps its policy, checkpoint and scores")


def mark_interrupted(folder: StudyFolder) -> None:
    """Close the records of runs that have no worker any more."""
    for files in map(RunFolder, folder.runs.glob("*/")):
        if (record := read_record(files)) and record.status == "running":
            with suppress(OSError):  # on a full disk, which must not hide why the launch ends
                write_record(files.record, record.model_copy(update={"status": "interrupted"}))
