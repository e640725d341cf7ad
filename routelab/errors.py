"""Errors that are shown to the user as one message, with no traceback."""

import signal


class InputError(Exception):
    """A file or setting is wrong. The message names the file, the key or line, and the cause."""


class RunError(Exception):
    """A run failed in a way that a retry would repeat, such as divergence or too little memory."""


class CrowdedGpuError(Exception):
    """A run ran out of memory on a GPU that other processes have filled. It can go on when they leave."""


def check_system() -> None:
    if not hasattr(signal, "pthread_sigmask"):  # runs are stopped in order through POSIX signals
        raise InputError("routelab needs Linux or macOS; on Windows, run it in WSL")
