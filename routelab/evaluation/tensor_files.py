"""Files of tensors and plain values. Opening one never runs code from it."""

import io
import pickle
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch

from routelab.errors import InputError
from routelab.files import replacing
from routelab.instances.unpickling import attributes, load_torch
from routelab.policy.plain_values import NotPlainError, from_plain, to_plain

# Format 1 stored a plug-in's NumPy numbers as NumPy pickles them. With these types they are only bytes.
_NUMPY_NUMBERS: list[Any] = [np.float64(0).__reduce__()[0], np.empty(0).__reduce__()[0], np.ndarray, np.dtype]
_NUMPY_NUMBERS += [type(np.dtype(code)) for code in ("f8", "f4", "i8", "i4", "?")]


class DamagedFileError(InputError):
    """It is cut short, or its bytes do not match their checksums."""


def write_tensors(contents: dict[str, Any], path: Path) -> None:
    try:
        plain = to_plain(contents)
    except NotPlainError as error:
        raise InputError(
            f"a part's state holds {error}, which no checkpoint can store without code; keep tensors,"
            " numbers, text, lists and dictionaries"
        ) from None
    buffer = io.BytesIO()  # writing a file itself, torch reports a full disk as a RuntimeError of its own
    torch.save(plain, buffer)
    with replacing(path) as draft:
        draft.write_bytes(buffer.getbuffer())


def read_tensors(path: Path, *, is_ours: bool = False) -> dict[str, Any]:
    """A file that `is_ours` was written as a zip archive, and is damaged if it is none."""
    try:
        try:
            _verify_checksums(path, is_ours)
        except (zipfile.BadZipFile, ValueError, EOFError, NotImplementedError, zlib.error) as error:
            raise DamagedFileError(f"{path}: truncated, damaged or not a PyTorch checkpoint") from error
        with torch.serialization.safe_globals(_NUMPY_NUMBERS):
            contents = from_plain(torch.load(path, map_location="cpu", weights_only=True))
    except DamagedFileError:
        raise
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path}: not a checkpoint of tensors and plain values alone, and opening anything else could"
            " run code. If it is yours, save its weights without the Python objects"
        ) from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except Exception as error:  # torch reports damage through many exception types
        raise InputError(f"{path}: truncated, damaged or not a PyTorch checkpoint") from error
    if not isinstance(contents, dict):
        raise InputError(f"{path}: holds a {type(contents).__name__}, not a checkpoint")
    return contents


def read_checkpoint(path: Path) -> object:
    """Any tool's. Unless it is routelab's, its tensors are arrays and its other objects placeholders."""
    try:
        with path.open("rb") as file:
            contents = load_torch(file)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise DamagedFileError(f"{path}: truncated, damaged or not a checkpoint: {error}") from None
    return read_tensors(path) if "routelab_policy" in attributes(contents) else contents


def _verify_checksums(path: Path, is_ours: bool) -> None:
    """torch writes checksums and never reads them. Its old format has none, and they can be switched off."""
    if is_ours or zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(entry.CRC for entry in archive.infolist()) and (damaged := archive.testzip()):
                raise ValueError(f"{damaged} is damaged")
