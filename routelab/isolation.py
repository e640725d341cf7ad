"""Calling a function in a process of its own, where a crash or a hang costs only that call."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


class CrashError(Exception):
    """The process gave no result. The message continues a sentence, as in "the probe ..."."""


class StoppedError(CrashError):
    """Ctrl-C or SIGTERM ended the process, which says nothing about the function."""


def call_isolated(function: Callable[..., T], *arguments: Any, seconds: float) -> T:
    """Unlike multiprocessing, this does not run the user's script again."""
    # A pipe would stay open until the process's own children, such as torch's compilers, have ended too.
    with tempfile.TemporaryDirectory() as folder, Path(folder, "errors").open("wb") as errors:
        result = Path(folder, "result")
        try:
            code = subprocess.run(
                [sys.executable, "-P", "-m", __name__, str(result)],
                input=pickle.dumps((function, arguments)),
                stdout=subprocess.DEVNULL,
                stderr=errors,
                timeout=seconds,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                check=False,
            ).returncode
        except subprocess.TimeoutExpired:
            raise CrashError(f"gave no answer within {seconds:g} seconds") from None
        if code == 0 and result.exists():
            value: T = pickle.loads(result.read_bytes())
            return value
        last_line = Path(errors.name).read_text(errors="replace").strip().rpartition("\n")[2]
    if -code in (signal.SIGINT, signal.SIGTERM):
        raise StoppedError("was interrupted")
    if code < 0:
        raise CrashError(f"crashed ({signal.strsignal(-code)})")
    raise CrashError(f"crashed ({last_line[:300] or f'exit code {code}'})")


def first_line(error: BaseException) -> str:
    """CUDA's errors go on with general advice."""
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__


if __name__ == "__main__":
    called, given = pickle.load(sys.stdin.buffer)
    Path(sys.argv[1]).write_bytes(pickle.dumps(called(*given)))
    os._exit(0)  # a broken GPU can hang an orderly exit
