"""Upkeep of the SQLite store in a study's folder: the only database that routelab migrates."""

import atexit
import logging
import shutil
import sqlite3
import tempfile
import uuid
from contextlib import closing, suppress
from pathlib import Path

from routelab.files import replacing
from routelab.full_disk import is_full_disk
from routelab.study.folder import StudyFolder
from routelab.tracking.failures import root_cause
from routelab.tracking.location import OWN_STORE, artifact_folder, relocated, sqlite_path, sqlite_uri
from routelab.tracking.schema import installed_revision, stored_revision, upgrade
from routelab.tracking.store import KEY_TAG, configure_mlflow


def is_own_store(folder: StudyFolder, uri: str) -> bool:
    """A link in the store's place leads to someone else's."""
    return sqlite_path(uri) == folder.path.resolve() / OWN_STORE


def maintain(database: Path) -> None:
    """Make the store fit the installed MLflow and its present place, or set it aside to be rebuilt."""
    if not database.exists():
        return
    configure_mlflow()
    try:
        revision = stored_revision(sqlite_uri(database))
    except Exception as error:
        code = getattr(root_cause(error), "sqlite_errorcode", None)
        if code not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise
        _set_aside(database, "is damaged")
        return
    if revision == installed_revision():
        _follow_move(database)
    # `mlflow.db` is MLflow's default name too, so the database may have been here before the study.
    elif revision and not _has_foreign_runs(database):
        _upgrade(database)


def scratch_copy(folder: StudyFolder) -> str:
    """The URI of a writable copy of a read-only folder's store, which lasts until the process ends."""
    scratch = Path(tempfile.mkdtemp(prefix="routelab-"))
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    original, database = folder.path / OWN_STORE, scratch / OWN_STORE
    # A store that is missing or unreadable is rebuilt from the folder.
    with suppress(sqlite3.Error), replacing(database) as draft:
        _copy(original, draft)
    for path in artifact_folder(original).rglob("*"):
        if path.is_file() and path.suffix != ".pt":  # policies are large, and no report reads them
            copy = scratch / path.relative_to(folder.path)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)  # without the original's permissions
    maintain(database)
    return sqlite_uri(database)


def _connect(database: Path, mode: str) -> "closing[sqlite3.Connection]":
    return closing(sqlite3.connect(f"{database.as_uri()}?mode={mode}", uri=True, timeout=20))


def _copy(database: Path, target: Path) -> None:
    with _connect(database, "ro") as source, _connect(target, "rwc") as copy:
        source.backup(copy)


def _has_foreign_runs(database: Path) -> bool:
    query = "SELECT 1 FROM runs WHERE run_uuid NOT IN (SELECT run_uuid FROM tags WHERE key = ?)"
    with _connect(database, "ro") as connection:
        return connection.execute(query, [KEY_TAG]).fetchone() is not None


def _upgrade(database: Path) -> None:
    try:
        with replacing(database) as draft:  # migrations are not atomic
            _copy(database, draft)
            upgrade(sqlite_uri(draft))
    except Exception as error:
        if is_full_disk(error):
            raise
        _set_aside(database, "has a schema that the installed MLflow cannot upgrade")
    else:
        _follow_move(database)


def _set_aside(database: Path, cause: str) -> None:
    kept = database.rename(database.with_name(f"{database.name}.{uuid.uuid4().hex[:8]}.old"))
    logging.getLogger(__name__).warning(
        "Note: %s %s. It is kept as %s, and rebuilt from the study's folder.", database, cause, kept.name
    )


def _follow_move(database: Path) -> None:
    """Point a moved or copied store at the artifacts beside it, for the UI. MLflow has no call for this."""
    with _connect(database, "rw") as connection, connection:
        connection.create_function("relocated", 1, lambda old: old and relocated(old, database))
        for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
            connection.execute(
                f"UPDATE {table} SET {column} = relocated({column}) WHERE {column} != relocated({column})"
            )
