"""A study and the files that it names, as one archive that a cluster can run.

Files keep their places relative to each other, so no study is rewritten and every arm keeps its name.
An absolute path is taken to exist on the cluster, and its file stays behind.
"""

import hashlib
import io
import os
import zipfile
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import BaseModel

import routelab
from routelab.config.plugin_files import read_plugin
from routelab.config.yaml_files import Key, overridden, read_document
from routelab.errors import InputError
from routelab.files import replacing
from routelab.instances.formats.catalogue import format_of
from routelab.instances.solutions import companions
from routelab.study.parsing import parse_record
from routelab.study.records import FORMAT_VERSION

ARCHIVE = "study.zip"
URI_FILE = "tracking-uri"  # beside the archive, never in it: the archive's content is kept with the results
_ORDER = "order.json"
_PATH_KEYS = {"data", "reference", "checkpoint", "plugins", "space"}


class Order(BaseModel):
    """The launch that a job is to make."""

    format_version: int = FORMAT_VERSION
    version: str = routelab.__version__
    name: str
    study: Path
    folder: Path  # where the paths in `overrides` start
    out: Path
    overrides: list[str]
    retry_failed: bool
    plan: str = ""  # the digest of the plan that the submitter saw

    def arguments(self) -> list[str]:
        """For `routelab launch`."""
        options = [f"--out={self.out}", *(f"--set={override}" for override in self.overrides)]
        return [
            f"--submitted={self.plan}",
            *options,
            *["--retry-failed"] * self.retry_failed,
            str(self.study),
        ]


def input_files(order: Order) -> list[Path]:
    return sorted(set(_yaml_inputs(order.study, order.overrides)))


def pack(order: Order, most_bytes: int) -> bytes:
    """Equal inputs give equal bytes."""
    files = input_files(order)
    if (size := sum(file.stat().st_size for file in files)) > most_bytes:
        largest = max(files, key=lambda file: file.stat().st_size)
        raise InputError(
            f"{order.study}: its files take {size:,} bytes, and at most {most_bytes:,} can be sent."
            f" The largest is {largest}. Name large files by an absolute path that the cluster has too"
        )
    root = Path(os.path.commonpath([order.folder, *(file.parent for file in files)]))
    places = {name: "files" / getattr(order, name).relative_to(root) for name in ("study", "folder")}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_ORDER), order.model_copy(update=places).model_dump_json())
        for file in files:
            entry = zipfile.ZipInfo(f"files/{file.relative_to(root)}")
            archive.writestr(entry, file.read_bytes(), zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def digest(archive: bytes) -> str:
    return hashlib.sha256(archive).hexdigest()[:12]


def unpack(path: Path) -> Order:
    """Put the files into the study's folder, which every node sees and which outlives the job."""
    with zipfile.ZipFile(path) as archive:
        order = parse_record(Order, archive.read(_ORDER), str(path))
        if order.version != routelab.__version__:
            raise InputError(f"the cluster has routelab {routelab.__version__}, but you have {order.version}")
        root = order.out / "inputs" / digest(path.read_bytes())
        try:
            (root / order.folder).mkdir(parents=True, exist_ok=True)
            for name in archive.namelist():
                if not (root / name).resolve().is_relative_to(root.resolve()):
                    raise InputError(f"{path}: {name} lies outside the archive")
                with replacing(root / name) as draft:  # an earlier job may be reading it
                    draft.write_bytes(archive.read(name))
        except OSError as error:
            raise InputError(f"--out {order.out}: the cluster cannot write there: {error.strerror}") from None
    return order.model_copy(update={"study": root / order.study, "folder": root / order.folder})


def _yaml_inputs(path: Path, overrides: list[str]) -> Iterator[Path]:
    written = read_document(path)
    yield from _with_parents(path, written.extends)
    document = reduce(overridden, overrides, written)
    for key, text in _texts(document.values, ()):
        roles = _PATH_KEYS & {word for part in key for word in str(part).split(".")}
        if roles and (named := _relative_path(document.origin(key).folder, text)):
            is_space = roles == {"space"} and len(key) <= 3  # search.space, or an entry of it
            if roles == {"plugins"}:
                yield from _with_local_modules(named)
                continue
            yield from _yaml_inputs(named, []) if is_space else _with_companions(named, roles)


def _with_local_modules(path: Path) -> Iterator[Path]:
    yield path
    for file in read_plugin(path).files[1:]:  # found from the real file, of which `path` may be a link
        yield Path(os.path.normpath(path.parent / os.path.relpath(file, path.resolve().parent)))


def _with_parents(path: Path, parents: tuple[str, ...]) -> Iterator[Path]:
    yield path
    if parents and (parent := _relative_path(path.parent, parents[0])):
        yield from _with_parents(parent, parents[1:])


def _relative_path(folder: Path, text: str) -> Path | None:
    """Links are not followed: a copy takes the link's place."""
    path = os.path.normpath(folder / text)
    return Path(path) if not text.startswith(("/", "~")) and os.path.exists(path) else None  # noqa: PTH110


def _texts(value: Any, key: Key) -> Iterator[tuple[Key, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict | list):
        for part, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(inner, (*key, part))


def _with_companions(path: Path, roles: set[str]) -> Iterator[Path]:
    files = [path]
    if "checkpoint" in roles:
        files.append(path.with_name("args.json"))
    if "data" in roles:
        files += [file for file in path.rglob("*") if file.is_file() and format_of(file, in_folder=True)]
        for file in list(filter(Path.is_file, files)):
            real = file.resolve().parent
            # A companion may lie above the file that a link points to.
            files += [
                Path(os.path.normpath(file.parent / os.path.relpath(other, real)))
                if not other.is_relative_to(file.parent)
                else other
                for other in companions(file)
            ]
    return filter(Path.is_file, files)
