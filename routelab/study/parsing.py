"""Stored records from bytes, whether those come from a folder or from MLflow."""

import contextlib
import json
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from routelab.errors import InputError
from routelab.study.folder import StudyFolder
from routelab.study.records import FORMAT_VERSION, JournalEntry, Manifest

Record = TypeVar("Record", bound=BaseModel)


class TornRecordError(InputError):
    """Not JSON at all: a power loss can leave a file empty, cut short or filled with zeros."""


def parse_record(kind: type[Record], content: bytes | str, origin: str) -> Record:
    try:
        fields = json.loads(content)
        version = fields.get("format_version") if isinstance(fields, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise InputError(f"{origin}: format {version} comes from a newer routelab; upgrade to read it")
        return kind.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{origin}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    except (ValueError, RecursionError) as error:
        raise TornRecordError(f"{origin}: not valid JSON: {error}") from None


def parse_journal(content: bytes) -> list[JournalEntry]:
    """The entries, each step once. A line torn by a crash or a full disk is left out."""
    entries: dict[int, JournalEntry] = {}
    for line in content.splitlines():
        with contextlib.suppress(ValidationError):
            entry = JournalEntry.model_validate_json(line)
            entries.setdefault(entry.step, entry)
    return list(entries.values())


def folder_manifest(folder: StudyFolder) -> Manifest:
    if not folder.manifest.is_file():
        raise InputError(
            f"{folder.path}: no study here ({folder.manifest.name} is missing)."
            " Give the folder that `routelab launch` wrote, by default results/NAME."
        )
    return parse_record(Manifest, folder.manifest.read_bytes(), str(folder.manifest))
