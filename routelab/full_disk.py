"""Telling a full disk from other failures, whichever library meets it."""

import errno
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from routelab.errors import InputError, RunError

NEARLY_FULL = 64 * 1024  # bytes; a failed write gives back the few blocks that it took


class FullDiskError(RunError):
    @classmethod
    def at(cls, place: object) -> "FullDiskError":
        return cls(f"{place}: the disk is full. Free some space, and the same command goes on.")


def is_full_disk(error: BaseException | None) -> bool:
    """Libraries raise errors of their own while they handle the system's, so the whole chain is read."""
    while error is not None:
        if (
            isinstance(error, FullDiskError)
            or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
            or getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
        ):
            return True
        error = error.__cause__ or error.__context__
    return False


@contextmanager
def explaining_full_disk(folder: Path) -> Iterator[None]:
    """Some libraries drop the system's error, so any failure beside a full disk is put down to it."""
    try:
        yield
    except Exception as error:
        explained = isinstance(error, InputError | RunError)  # it may be about another disk
        if _has_no_room(folder) or (is_full_disk(error) and not explained):
            raise FullDiskError.at(folder) from None
        raise


def _has_no_room(folder: Path) -> bool:
    with suppress(OSError):
        usage = shutil.disk_usage(folder)
        return usage.free < NEARLY_FULL < usage.total  # some network file systems report no size
    return False
