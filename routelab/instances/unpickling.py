"""Opening pickles, NumPy archives and PyTorch files without running code from them.

Nothing that a file names is imported. Tensors become NumPy arrays, and every other object a `Placeholder`.
"""

import io
import math
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from routelab.garbage import collector_paused
from routelab.instances.opening import MAX_SET_BYTES
from routelab.instances.validation import MAX_NODES_IN_SET

MAX_DIMENSIONS = 3
_TORCH_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C


class Placeholder:
    """An object of a class that is never loaded. It keeps its attributes, and does nothing."""

    state: Any = None

    def __init__(self, *arguments: object, **keywords: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.state = state

    def __call__(self, *arguments: object) -> "Placeholder":
        return Placeholder()

    def _ignore(self, *items: object) -> None:
        pass

    __setitem__ = append = extend = add = _ignore


def attributes(value: object) -> dict[Any, Any]:
    """A dictionary's entries or a placeholder's attributes. Anything else has none."""
    found = value.state if isinstance(value, Placeholder) else value
    return found if isinstance(found, dict) else {}


def _numeric_dtype(code: str, *flags: bool) -> np.dtype[Any]:
    dtype = np.dtype(code, align=False, copy=True)
    if dtype.kind not in "biuf":
        raise ValueError(f"it holds an array of {dtype.name}, not of numbers")
    return dtype


class _Storage(NamedTuple):
    """A tuple, so that a pickle cannot free the memory under a tensor."""

    values: NDArray[Any]


def _tensor(storage: _Storage | None, offset: int, shape: Any, strides: Any, *_: object) -> object:
    if storage is None:
        return Placeholder()
    values, size = storage.values, storage.values.itemsize
    # NumPy checks that the view stays inside its buffer.
    return np.ndarray(shape, values.dtype, values, offset * size, [int(step) * size for step in strides])


_STORAGE_TYPES = {"Double": "<f8", "Float": "<f4", "Half": "<f2", "BFloat16": "<u2", "Bool": "?"}
_STORAGE_TYPES |= {"Long": "<i8", "Int": "<i4", "Short": "<i2", "Char": "i1", "Byte": "u1"}
# What NumPy 1 and 2 and PyTorch name in a pickle. Each of these builds numbers and nothing else.
_BUILDERS: dict[str, Any] = {
    "numpy.dtype": _numeric_dtype,
    "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0),
    "numpy.core.multiarray.scalar": lambda dtype, data: np.frombuffer(data, dtype).item(),
    "numpy.core.numeric._frombuffer": lambda data, dtype, shape, order: np.frombuffer(data, dtype).reshape(
        shape, order=order
    ),
    "_codecs.encode": lambda text, _: text.encode("latin1"),  # bytes, up to protocol 2
    "collections.OrderedDict": OrderedDict,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
    "torch.storage._load_from_bytes": lambda data: _load_before_zip(io.BytesIO(data)),
    **{f"torch.{name}Storage": code for name, code in _STORAGE_TYPES.items()},
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], storage: Callable[[str, str], _Storage | None] | None = None) -> None:
        super().__init__(file, encoding="latin1")  # as NumPy's arrays from Python 2 need
        self._storage = storage

    def find_class(self, module: str, name: str) -> Any:
        key = f"{module}.{name}".replace("numpy._core", "numpy.core")
        return _BUILDERS[key] if key in _BUILDERS else type(key, (Placeholder,), {})

    def persistent_load(self, pid: Any) -> object:
        if pid[0] == "module":  # old files keep a module's source beside its class
            return pid[1]
        _, code, key, *_ = pid
        return self._storage(key, code) if self._storage and code in _STORAGE_TYPES.values() else None


def _storage(content: bytes, code: str) -> _Storage:
    values = np.frombuffer(content, code)
    is_bfloat16 = code == _STORAGE_TYPES["BFloat16"]  # the upper half of a float32
    return _Storage((values.astype(np.uint32) << 16).view(np.float32) if is_bfloat16 else values)


@contextmanager
def _opening(kind: str) -> Iterator[None]:
    try:
        with collector_paused():  # or it walks a million small lists again and again
            yield
    except Exception as error:  # damaged bytes make these loaders raise almost anything
        cause = str(error).partition("\n")[0].partition(". ")[0] or type(error).__name__
        raise ValueError(f"not a whole {kind} of plain data ({cause[:200]})") from None


def load_pickle(file: IO[bytes]) -> object:
    with _opening("pickle"):
        content = _Unpickler(file).load()
        more = file.read(16).strip()
    if isinstance(content, int) and content == _TORCH_MAGIC_NUMBER:
        file.seek(0)
        return load_torch(file)
    if more:
        raise ValueError("more follows its first pickle, as after appending; save everything as one list")
    return content


def load_npz(file: IO[bytes]) -> dict[str, object]:
    with _opening("NumPy archive"), np.lib.npyio.NpzFile(file) as archive:
        assert archive.zip is not None
        _check_unpacked_size(archive.zip)
        return dict(archive)


def load_torch(file: IO[bytes]) -> object:
    """What `torch.save` wrote. `torch.load` would either refuse the objects in it or run their code."""
    with _opening("PyTorch file"):
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        if not is_zip:
            return _load_before_zip(file)
        with zipfile.ZipFile(file) as archive:
            _check_unpacked_size(archive)
            folder = archive.namelist()[0].partition("/")[0]
            has_checksums = any(entry.CRC for entry in archive.infolist())  # torch can leave them out
            storages: dict[str, _Storage] = {}

            def read(name: str) -> bytes:
                with archive.open(f"{folder}/{name}") as entry:
                    if not has_checksums:
                        entry._expected_crc = None  # type: ignore[attr-defined]
                    return entry.read()

            def storage(key: str, code: str) -> _Storage:
                if key not in storages:
                    storages[key] = _storage(read(f"data/{key}"), code)
                return storages[key]

            return _Unpickler(io.BytesIO(read("data.pkl")), storage).load()


def _load_before_zip(file: IO[bytes]) -> object:
    """Up to PyTorch 1.5: three pickles of header, the content, the storages' keys, then the storages."""
    if _Unpickler(file).load() != _TORCH_MAGIC_NUMBER:
        raise ValueError("it has no PyTorch header")
    for _ in range(2):
        _Unpickler(file).load()
    start = file.tell()
    codes: dict[str, str] = {}
    _Unpickler(file, codes.__setitem__).load()
    storages = {}
    for key in _Unpickler(file).load():
        size = int.from_bytes(file.read(8), "little") * np.dtype(codes[key]).itemsize
        if size > MAX_SET_BYTES or len(content := file.read(size)) < size:
            raise ValueError("it ends early")
        storages[key] = _storage(content, codes[key])
    file.seek(start)
    return _Unpickler(file, lambda key, _: storages[key]).load()


def _check_unpacked_size(archive: zipfile.ZipFile) -> None:
    assert archive.fp is not None
    limit = max(MAX_SET_BYTES, archive.fp.seek(0, io.SEEK_END))
    if sum(entry.file_size for entry in archive.infolist()) > limit:
        raise ValueError(f"unpacked, it is past the limit of {MAX_SET_BYTES // 2**20} MiB")


def numbers(value: Any, what: str) -> NDArray[np.float64]:
    """Nested lists or an array as a float64 array."""
    # A few bytes of pickle can name one list billions of times, so measure before converting.
    shape: list[int] = []
    inner = value
    while isinstance(inner, list | tuple) and inner and len(shape) <= MAX_DIMENSIONS:
        shape.append(len(inner))
        inner = inner[0]
    shape += inner.shape if isinstance(inner, np.ndarray) else ()
    if len(shape) > MAX_DIMENSIONS or math.prod(shape) > 2 * MAX_NODES_IN_SET:
        raise ValueError(f"{what} is nested too deep, or past the limit of {MAX_NODES_IN_SET:,} nodes")
    try:
        return np.asarray(value, np.float64)
    except (ValueError, TypeError, OverflowError):
        raise ValueError(f"{what} is not a regular array of numbers") from None
