"""Opening users' files, which may be compressed or in an archive, within a limit on their unpacked size."""

import bz2
import gzip
import hashlib
import io
import lzma
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import charset_normalizer

from routelab.errors import InputError
from routelab.files import cache_folder

MAX_TEXT_BYTES = 16 * 2**20
MAX_SET_BYTES = 512 * 2**20
MAX_ARCHIVE_FILES = 100_000
COMPRESSIONS: dict[str, Callable[[Path], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)


def uncompressed(path: Path) -> Path:
    """a280.tsp for a280.tsp.gz."""
    return path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path


def suffix_of(path: Path) -> str:
    return uncompressed(path).suffix.lower()


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Puts the file's name on every ValueError and OSError."""
    try:
        yield
    except (ValueError, OSError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    except _DAMAGE as error:
        raise InputError(f"{path}: it is truncated or damaged ({error}); download it again") from None


@contextmanager
def reading(path: Path, max_bytes: int) -> Iterator[IO[bytes]]:
    """The file's content, unpacked. An empty or oversized one is refused."""
    with naming(path):
        if not path.is_file():
            raise ValueError("there is no such file")
        with _open(path) as raw:
            is_compressed = uncompressed(path) != path
            file = io.BytesIO(raw.read(max_bytes + 1)) if is_compressed else raw
            if (size := file.seek(0, io.SEEK_END)) == 0:
                raise ValueError("the file is empty")
            if size > max_bytes:
                subject = "unpacked, it" if is_compressed else "the file"
                raise ValueError(f"{subject} is past the limit of {max_bytes // 2**20} MiB")
            file.seek(0)
            yield file


def read_text(file: IO[bytes]) -> str:
    if len(content := file.read(MAX_TEXT_BYTES + 1)) > MAX_TEXT_BYTES:
        raise ValueError(f"the file is past the limit of {MAX_TEXT_BYTES // 2**20} MiB")
    found = charset_normalizer.from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=100)
    if not found:
        raise ValueError("it is not text in UTF-8; save it as such")
    return str(found.best())


def first_lines(path: Path) -> list[str]:
    """Enough to tell a text file's layout. The last line may be cut, and an unreadable file has none."""
    with suppress(OSError, *_DAMAGE), _open(path) as file:
        # Every layout is told by ASCII letters, whatever the encoding.
        return file.read(2**14).replace(b"\0", b"").decode("ascii", "ignore").splitlines()
    return []


def _open(path: Path) -> IO[bytes]:
    unpack = COMPRESSIONS.get(path.suffix.lower())
    file: IO[bytes] = unpack(path) if unpack else path.open("rb")
    return file


def file_hash(path: Path) -> bytes:
    with naming(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def is_archive(path: Path) -> bool:
    return suffix_of(path) in (".zip", ".tar", ".tgz") and path.is_file()


def unpacked(archive: Path) -> Path:
    """A folder in the cache that has the archive's name and its plain files."""
    folder = cache_folder() / "archives" / file_hash(archive).hex()[:16] / archive.name
    if folder.exists():
        return folder
    with naming(archive):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft, room = Path(scratch, "draft"), MAX_SET_BYTES
            draft.mkdir()
            for number, (name, size, read) in enumerate(_members(archive)):
                if (room := room - size) < 0 or number == MAX_ARCHIVE_FILES:
                    raise ValueError(
                        f"unpacked, it is past the limit of {MAX_SET_BYTES // 2**20} MiB or"
                        f" {MAX_ARCHIVE_FILES:,} files; unpack it yourself and give the folder"
                    )
                if read:
                    # PowerShell writes backslashes into its archives.
                    target = draft.joinpath(*(step for step in re.split(r"[/\\]", name) if step.strip(".")))
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.write_bytes(read())
            with suppress(OSError):  # another process was quicker
                draft.rename(folder)
    return folder


def _members(archive: Path) -> Iterator[tuple[str, int, Callable[[], bytes] | None]]:
    """Each entry's name and size, and for a plain file how to read it."""
    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                if entry.flag_bits & 1:
                    raise ValueError("it has a password; unpack it yourself and give the folder")
                if entry.compress_type not in _ZIP_METHODS:  # such as Windows' Deflate64
                    raise ValueError("Python lacks its compression; unpack it yourself and give the folder")
                is_folder = entry.filename.endswith(("/", "\\"))
                yield entry.filename, entry.file_size, None if is_folder else zipped.open(entry).read
    else:
        with tarfile.open(archive) as tar:
            for member in tar:
                content = tar.extractfile(member) if member.isfile() else None
                yield member.name, member.size, content.read if content else None
