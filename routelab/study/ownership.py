"""One driver per folder, and how it asks its runs to stop."""

import os
import signal
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType

from filelock import FileLock, Timeout

from routelab.errors import InputError

LOCK_FILE = ".lock"
PERMIT_FILE = ".permit"
POLL_SECONDS = 0.25


@contextmanager
def owning(folder: Path) -> Iterator[None]:
    """Lock a folder. The system drops the lock when its process dies, however it dies."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / LOCK_FILE).acquire(timeout=0.5)  # `status` holds it for an instant
    except Timeout:
        raise InputError(
            f"{folder}: another routelab is at work here; wait for it, or use another --out"
        ) from None
    except OSError as error:
        raise InputError(f"{folder}: cannot write a folder here: {error.strerror}") from None
    with lock:
        yield


def is_owned(folder: Path) -> bool:
    if not (folder / LOCK_FILE).exists():  # asking for the lock would create it
        return False
    try:
        with FileLock(folder / LOCK_FILE, timeout=0):
            return False
    except OSError as error:  # Timeout, or a folder that we may only read
        return isinstance(error, Timeout)


@dataclass(frozen=True)
class Permit:
    """Runs go on while a file in the study's folder holds their launch's token.

    A file reaches every node and costs a run no call to the driver. A new launch's token also
    stops whatever an earlier driver left running.
    """

    path: Path
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def grant(cls, folder: Path) -> "Permit":
        permit = cls(folder / PERMIT_FILE)
        permit.path.write_text(permit.token)
        return permit

    def withdraw(self) -> None:
        os.truncate(self.path, 0)  # works on a full disk

    def watcher(self) -> Callable[[], bool]:
        """A function that says whether the permit is withdrawn, cheap enough to call at every step."""
        read_at, withdrawn = -POLL_SECONDS, False

        def is_withdrawn() -> bool:
            nonlocal read_at, withdrawn
            if time.monotonic() - read_at >= POLL_SECONDS:
                read_at, withdrawn = time.monotonic(), self.path.read_text() != self.token
            return withdrawn

        return is_withdrawn


@contextmanager
def deferring_signals(on_stop: Callable[[], None]) -> Iterator[None]:
    """On Ctrl-C or SIGTERM call `on_stop`, let the block wind down, then exit with 130 or 143.

    A second Ctrl-C does not wait. A second SIGTERM does: some supervisors send two.
    """
    received: list[int] = []

    def handle(number: int, _: FrameType | None) -> None:
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)
        on_stop()

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if received:
        raise KeyboardInterrupt if received[0] == signal.SIGINT else SystemExit(128 + received[0])
