"""Opening pickles, NumPy archives and PyTorch files without running code from them."""

import math
import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from routelab.instances.validation import MAX_ARRAY_BYTES, MAX_NODES_IN_SET

MAX_DIMENSIONS = 3


def _numeric_dtype(code: str, *flags: bool) -> np.dtype[Any]:
    dtype = np.dtype(code, align=False, copy=True)
    if dtype.kind not in "biuf":
        raise ValueError(f"it holds an array of {dtype.name}, not of numbers")
    return dtype


# What NumPy 1 and 2 name in a pickle. Each stand-in builds numbers and nothing else.
_STAND_INS = {
    "numpy.dtype": _numeric_dtype,
    "numpy.ndarray": None,  # only ever passed to _reconstruct
    "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0),
    "numpy.core.multiarray.scalar": lambda dtype, data: np.frombuffer(data, dtype).item(),
    "numpy.core.numeric._frombuffer": lambda data, dtype, shape, order: np.frombuffer(data, dtype).reshape(
        shape, order=order
    ),
    "_codecs.encode": lambda text, _: text.encode("latin1"),  # bytes, up to protocol 2
}


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = f"{module}.{name}".replace("numpy._core", "numpy.core")
        if key not in _STAND_INS:
            raise ValueError(f"it names {key}; only plain values and NumPy arrays are read")
        return _STAND_INS[key]


@contextmanager
def _opening(kind: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # damaged bytes make these loaders raise almost anything
        cause = str(error).partition("\n")[0].partition(". ")[0] or type(error).__name__
        raise ValueError(f"not a whole {kind} of plain data ({cause[:200]})") from None


def load_pickle(path: Path) -> object:
    with path.open("rb") as file, _opening("pickle"):
        content = _PlainUnpickler(file).load()
        more = file.read(16).strip()
    if more:
        raise ValueError("more follows its first pickle, as after appending; save everything as one list")
    return content


def load_npz(path: Path) -> dict[str, object]:
    with path.open("rb") as file, _opening("NumPy archive"), np.lib.npyio.NpzFile(file) as archive:
        assert archive.zip is not None
        if sum(entry.file_size for entry in archive.zip.infolist()) > MAX_ARRAY_BYTES:
            raise ValueError(f"unpacked, it is past the limit of {MAX_ARRAY_BYTES // 2**20} MiB")
        return dict(archive)


def verify_checksums(path: Path) -> None:
    """torch writes checksums and never reads them. Its old format has none, and they can be switched off."""
    with path.open("rb") as file:
        if file.read(2) == b"PK":
            with zipfile.ZipFile(file) as archive:
                if any(entry.CRC for entry in archive.infolist()) and (damaged := archive.testzip()):
                    raise ValueError(f"{damaged} is damaged")


def load_tensors(path: Path) -> object:
    import torch  # only this format pays for the import

    with _opening("PyTorch file"):
        verify_checksums(path)
        return torch.load(path, map_location="cpu", weights_only=True)


def numbers(value: Any, what: str) -> NDArray[np.float64]:
    """Nested lists, an array or a tensor as a float64 array."""
    # A few bytes of pickle can name one list billions of times, so measure before converting.
    shape: list[int] = []
    inner = value
    while isinstance(inner, list | tuple) and inner and len(shape) <= MAX_DIMENSIONS:
        shape.append(len(inner))
        inner = inner[0]
    shape += getattr(inner, "shape", ())
    if len(shape) > MAX_DIMENSIONS or math.prod(shape) > 2 * MAX_NODES_IN_SET:
        raise ValueError(f"{what} is nested too deep, or past the limit of {MAX_NODES_IN_SET:,} nodes")
    try:
        return np.asarray(value.detach().double().numpy() if hasattr(value, "detach") else value, np.float64)
    except (ValueError, TypeError, OverflowError, RuntimeError):
        raise ValueError(f"{what} is not a regular array of numbers") from None
