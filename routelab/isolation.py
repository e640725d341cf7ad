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


def call_isolated(function: Callable[..., T], *arguments: Any, seconds: float) -> T:
    """Unlike multiprocessing, this does not run the user's script again."""
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result")
        try:
            ended = subprocess.run(
                [sys.executable, "-P", "-m", __name__, str(result)],
                input=pickle.dumps((function, arguments)),
                capture_output=True,
                timeout=seconds,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise CrashError(f"gave no answer within {seconds:g} seconds") from None
        if result.exists():
            value: T = pickle.loads(result.read_bytes())
            return value
    if ended.returncode < 0:
        raise CrashError(f"crashed ({signal.strsignal(-ended.returncode)})")
    last_line = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    raise CrashError(f"crashed ({last_line[:300] or f'exit code {ended.returncode}'})")


def first_line(error: BaseException) -> str:
    """CUDA's errors go on with general advice."""
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__


if __name__ == "__main__":
    called, given = pickle.load(sys.stdin.buffer)
    Path(sys.argv[1]).write_bytes(pickle.dumps(called(*given)))
    os._exit(0)  # a broken GPU can hang an orderly exit
