"""Tracking URIs: checking them, showing them without credentials, and remembering a study's."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from filelock import BaseFileLock, FileLock
from pydantic import BaseModel

from routelab.errors import InputError
from routelab.files import replacing
from routelab.study.folder import StudyFolder
from routelab.study.parsing import parse_record
from routelab.study.records import FORMAT_VERSION

_SECRET_OPTION = re.compile(r"(?<=[?&])[^?&=]*(?:pass|pwd|token|secret|user|key|odbc)[^?&=]*=([^&]*)&?", re.I)
_USER_INFO = re.compile(r"(?<=://)(?!/)(.*)@", re.S)
_LOCATION_FILE = "tracking.json"
OWN_STORE = "mlflow.db"


class Location(BaseModel):
    format_version: int = FORMAT_VERSION
    uri: str | None  # None is the SQLite store in the study's folder


def store_uri(folder: StudyFolder, tracking_uri: str | None) -> str:
    return tracking_uri or sqlite_uri(folder.path / OWN_STORE)


def writer_lock(folder: StudyFolder) -> BaseFileLock:
    """Held while mirroring: two writers could each create the same run."""
    return FileLock(folder.path / ".tracking.lock", timeout=0, thread_local=False)


def public_uri(uri: str) -> str:
    """The URI without user, password and secret options."""
    return _USER_INFO.sub("", _SECRET_OPTION.sub("", uri)).rstrip("?&")


def without_credentials(text: str, uri: str) -> str:
    """`text` with every credential of `uri` blanked, wherever a library has quoted it."""
    secrets = _SECRET_OPTION.findall(uri)
    for user_info in _USER_INFO.findall(_SECRET_OPTION.sub("", uri)):
        text = text.replace(f"{user_info}@", "")
        secrets += user_info.split(":", 1)
    for secret in sorted({*secrets, *map(unquote, secrets)} - {""}, key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
    return text


def check_uri(uri: str) -> None:
    """Refuse a URI that no retry could reach."""
    try:
        parts = urlsplit(uri)
        _ = parts.port  # parsing it fails when a password holds a raw / or #
    except ValueError:
        raise InputError(
            f"--tracking-uri {public_uri(uri)}: the host or port is malformed."
            " In a password, write / as %2F, # as %23 and ? as %3F."
        ) from None
    if uri.startswith("databricks"):
        raise InputError(
            "--tracking-uri: Databricks is not supported, as its experiments are named by workspace paths."
            " Use an MLflow server, SQLite or PostgreSQL."
        )
    no_file = parts.scheme.startswith("sqlite") and ":///" not in uri
    if parts.scheme in ("", "file") or "://" not in uri or no_file:
        raise InputError(
            f"--tracking-uri {public_uri(uri).rpartition('@')[2]}: expected a URI such as http://HOST:5000,"
            " sqlite:///FILE or postgresql://HOST/DATABASE"
        )


def sqlite_uri(path: Path) -> str:
    import sqlalchemy  # slow, and checking a URI does not need it

    return sqlalchemy.URL.create("sqlite", database=str(path)).render_as_string()


def sqlite_path(uri: str) -> Path | None:
    """The absolute path of a SQLite store. None for any other."""
    import sqlalchemy

    if not re.match(r"sqlite(\+\w+)?:///", uri):
        return None
    return Path(sqlalchemy.make_url(uri).database or "").resolve()


def artifact_folder(database: Path) -> Path:
    return database.with_suffix(".artifacts")


def relocated(artifact_uri: str, database: Path) -> str:
    """Where artifacts lie now that were written beside a SQLite store, wherever that was then."""
    here = artifact_folder(database).as_uri()
    name = re.escape(here[here.rindex("/") :])
    match = re.fullmatch(rf"file:.*{name}(/\w+/artifacts)?", artifact_uri)
    return here + (match[1] or "") if match else artifact_uri


def lasting_uri(folder: StudyFolder, uri: str | None) -> str | None:
    """Without credentials, and valid from any directory. None for the folder's own store, which moves."""
    if uri and (path := sqlite_path(uri)):
        return None if path == (folder.path / OWN_STORE).resolve() else sqlite_uri(path)
    return public_uri(uri) if uri else None


def remember(folder: StudyFolder, uri: str | None) -> None:
    location = Location(uri=lasting_uri(folder, uri))
    with replacing(folder.path / _LOCATION_FILE) as draft:
        draft.write_text(location.model_dump_json(), encoding="utf-8")


def remembered_uri(folder: StudyFolder) -> str | None:
    """Where the study was last tracked, without credentials. None for the store in its folder."""
    path = folder.path / _LOCATION_FILE
    return parse_record(Location, path.read_bytes(), str(path)).uri if path.exists() else None
