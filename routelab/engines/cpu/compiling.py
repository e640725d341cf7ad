"""Compiles each kernel once per machine."""

import errno
import hashlib
import os
import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import torch
from filelock import FileLock

from routelab.errors import InputError
from routelab.files import cache_folder

Kernel = Callable[..., Any]

# Numba notices edits to a kernel's own file only, so the folder is named after all of them.
_FILES = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
_SOURCES = b"".join(source for source in _FILES if re.search(b"@helper|@inlined|numba", source))
_CACHE = cache_folder() / "kernels" / hashlib.sha256(_SOURCES).hexdigest()[:16]

# No reference counts: views of arrays then cost nothing in inner loops.
helper: Callable[[Kernel], Any] = numba.njit(_nrt=False, error_model="numpy")
# A call passes each array as some ten numbers, which costs as much as a short loop.
inlined: Callable[[Kernel], Any] = numba.njit(_nrt=False, error_model="numpy", forceinline=True)


def _numba_type(element: str, axes: str = "") -> Any:
    scalar = getattr(numba, element)
    return numba.types.Array(scalar, int(axes), "C") if axes else scalar


_caller = threading.local()  # not keyed by a thread's id, which a later thread may get again


def _use_threads(wanted: int) -> int:
    """Numba keeps a count for each calling thread, and setting it costs as much as a small kernel."""
    threads: int = min(wanted, numba.config.NUMBA_NUM_THREADS)
    if getattr(_caller, "threads", None) != threads:
        numba.set_num_threads(threads)
        _caller.threads = threads
    return threads


def _array(tensor: torch.Tensor) -> Any:
    return (tensor.detach() if tensor.requires_grad else tensor).numpy()


def kernel(signature: str) -> Callable[[Kernel], Kernel]:
    """Make a parallel kernel that takes tensors. Its first argument, the thread count, is supplied.

    In the signature `f4[3]` is a contiguous float32 array with three axes.
    """
    arguments = [_numba_type(*word.rstrip("]").split("[")) for word in signature.split()]

    def compile_kernel(function: Kernel) -> Kernel:
        try:
            _CACHE.mkdir(parents=True, exist_ok=True)
            (_CACHE / "compiling.lock").touch()
        except OSError as error:
            if error.errno == errno.ENOSPC:
                raise
            cause = (
                f"cannot store the compiled kernels ({error.strerror}); set ROUTELAB_CACHE to another folder"
            )
            raise InputError(f"{cache_folder()}: {cause}") from None
        users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, os.fspath(_CACHE)
        torch_threads = torch.get_num_threads()
        with FileLock(_CACHE / "compiling.lock"):
            options = {"cache": True, "parallel": True, "error_model": "numpy"}
            compiled = numba.njit(numba.void(numba.int64, *arguments), **options)(function)
        numba.config.CACHE_DIR = users_folder
        torch.set_num_threads(torch_threads)  # starting Numba's pool resets OpenMP's count

        def call(*arguments: Any) -> None:
            threads = _use_threads(torch.get_num_threads())
            compiled(threads, *(_array(a) if isinstance(a, torch.Tensor) else a for a in arguments))

        return call

    return compile_kernel
