"""`reuse:`, which copies finished runs from other studies' folders in place of training them."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from routelab.files import replacing
from routelab.study.folder import RunFolder, StudyFolder
from routelab.study.run_files import read_record, read_references


def reusable(others: Iterable[StudyFolder], folder: StudyFolder, key: str) -> RunFolder | None:
    """The run in the first other folder that has finished it, unless this one has."""
    sources = [other.run(key) for other in others if other.run(key).policy.exists()]
    if not sources or folder.run(key).policy.exists():
        return None
    return next(
        (run for run in sources if (record := read_record(run)) and record.status == "finished"), None
    )


def copy_run(source: RunFolder, folder: StudyFolder) -> None:
    """Whole or not at all. It replaces an unfinished attempt, whose files must not mix with it."""
    draft, target = folder.path / ".reused", folder.run(source.path.name).path
    other = StudyFolder(source.path.parents[1])
    shutil.rmtree(draft, ignore_errors=True)
    # Contents only: the other folder may be read-only.
    for file in source.path.rglob("[!.]*.*"):
        if file != source.scores(file.stem) or _same_references(other, folder, file.stem):
            _copy(file, draft / file.relative_to(source.path))
    shutil.rmtree(target, ignore_errors=True)
    target.parent.mkdir(exist_ok=True)
    draft.rename(target)


def copy_tests(others: Iterable[StudyFolder], folder: StudyFolder, test_keys: list[str]) -> None:
    """New runs are then scored against the very references that the reused ones were."""
    for other in others:
        for key in test_keys:
            if other.references(key).exists() and not folder.references(key).exists():
                _copy(other.examples(key), folder.examples(key))
                _copy(other.references(key), folder.references(key))


def _same_references(other: StudyFolder, folder: StudyFolder, test_key: str) -> bool:
    """Another release of the solver finds other tours, and gaps to those must not be compared."""
    theirs, ours = (read_references(each, test_key) for each in (other, folder))
    return theirs is not None and ours is not None and theirs.costs == ours.costs


def _copy(source: Path, target: Path) -> None:
    with replacing(target) as draft:
        shutil.copyfile(source, draft)
