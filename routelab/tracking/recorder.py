"""Mirroring a running study from a background thread, so that MLflow can never stall training."""

import logging
import threading
import time
from typing import Self

from filelock import Timeout

from routelab.errors import InputError
from routelab.study.folder import StudyFolder
from routelab.tracking.location import check_uri, public_uri, remember, remembered_uri
from routelab.tracking.mirror import Mirror, writer_lock
from routelab.tracking.store import explain, explained, store_uri

PAUSE_SECONDS = 3.0  # between rounds, so that points travel in batches
PATIENCE_SECONDS = 30.0  # how long leaving waits on a store that gives no answer


class Recorder:
    """Keeps MLflow level with the folder while its `with` block runs, and once more on leaving it.

    A failure of the store is never raised. Afterwards `pending` says that something is unsent, and
    `problem` why. The folder keeps it for the next launch or report. Without a URI, the study stays on
    the store that it was last tracked on.
    """

    def __init__(self, folder: StudyFolder, tracking_uri: str | None) -> None:
        if tracking_uri:
            check_uri(tracking_uri)
        self.pending = False
        self.problem: str | None = None
        self._folder = folder
        self._tracking_uri = tracking_uri or remembered_uri(folder)
        self._uri = store_uri(folder, self._tracking_uri)
        self._writer = writer_lock(folder)
        self._mirror: Mirror | None = None
        self._guard = threading.Lock()  # of the two sets
        self._changed: set[str] = set()
        self._alive: set[str] = set()  # other "running" records were left by a driver that died
        self._leaving = threading.Event()
        self._answered_at = 0.0
        self._thread = threading.Thread(target=self._work, name="recorder", daemon=True)

    def __enter__(self) -> Self:
        remember(self._folder, self._tracking_uri)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._answered_at = time.monotonic()
        self._leaving.set()
        while self._thread.is_alive() and time.monotonic() < self._answered_at + PATIENCE_SECONDS:
            self._thread.join(0.1)
        if self._thread.is_alive():
            self._note(f"MLflow at {public_uri(self._uri)}: no answer for {PATIENCE_SECONDS:g} seconds")

    def changed(self, run_key: str) -> None:
        """Say that a run's files changed. Returns at once."""
        with self._guard:
            self._changed.add(run_key)
            self._alive.add(run_key)

    def _work(self) -> None:
        try:
            while not self._leaving.is_set():
                self._round(last=False)
                self._leaving.wait(PAUSE_SECONDS)
            # A connection that a restarted server has dropped fails once.
            if not self._round(last=True):
                self._round(last=True)
        finally:
            self._writer.release(force=True)

    def _round(self, *, last: bool) -> bool:
        with self._guard:
            keys, self._changed = self._changed, set()
            alive = set() if last else set(self._alive)
        try:
            self._writer.acquire(timeout=PATIENCE_SECONDS / 2)  # a report may be sending leftovers
            afresh = last or self._mirror is None
            if self._mirror is None or last:
                self._mirror = Mirror(self._folder, self._uri)
            if self._mirror.send_study() or afresh:
                keys = set(self._mirror.local_keys())
            unreadable = None
            for key in sorted(keys):
                self._answered_at = time.monotonic()
                try:
                    self._mirror.send_run(key, alive=key in alive)
                except InputError as error:  # one damaged file must not hold back the other runs
                    unreadable = str(error)
        except Exception as error:
            self._mirror = None
            self._note(explain(error, self._uri))
            return False
        self._note(unreadable)
        return True

    def _note(self, problem: str | None) -> None:
        self.pending, self.problem = problem is not None, problem


def send_leftovers(folder: StudyFolder, tracking_uri: str | None) -> None:
    """Send what an outage or a killed driver left unsent, unless a driver is at work in the folder."""
    uri = store_uri(folder, tracking_uri)
    try:
        lock = writer_lock(folder).acquire()
    except (Timeout, OSError):  # OSError: a folder that we may only read
        return
    with lock, explained(uri):
        mirror = Mirror(folder, uri)
        mirror.send_study()
        for key in mirror.local_keys():
            try:
                mirror.send_run(key, alive=False)
            except InputError as error:
                logging.getLogger(__name__).warning("Note: %s. MLflow keeps what it had of this run.", error)
