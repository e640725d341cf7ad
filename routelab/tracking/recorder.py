"""Mirroring a running study from a background thread, so that MLflow can never stall training."""

import threading
import time
from importlib import import_module
from typing import TYPE_CHECKING, Self

from routelab.errors import InputError, RunError
from routelab.study.folder import StudyFolder
from routelab.tracking.failures import WrongStoreError, explain
from routelab.tracking.location import check_uri, public_uri, remember, remembered_uri, store_uri, writer_lock

if TYPE_CHECKING:
    from routelab.tracking.mirror import Mirror

PAUSE_SECONDS = 3.0  # between rounds, so that points travel in batches
PATIENCE_SECONDS = 30.0  # how long leaving waits on a store that gives no answer
GREETING_SECONDS = 5.0  # how long entering waits to hear whether the store can take the study


class Recorder:
    """Keeps MLflow level with the folder while its `with` block runs, and once more on leaving it.

    Entering refuses a store that must not take this study, and leaving raises a full disk. Any other
    failure shows afterwards: `problem` says why something is unsent. The folder keeps
    it for the next launch or report. Without a URI, the study stays on the store that it was last tracked on.
    """

    def __init__(self, folder: StudyFolder, tracking_uri: str | None) -> None:
        if tracking_uri:
            check_uri(tracking_uri)
        self._failure: InputError | RunError | None = None
        self._folder = folder
        self._tracking_uri = tracking_uri or remembered_uri(folder)
        self._uri = store_uri(folder, self._tracking_uri)
        self._writer = writer_lock(folder)
        self._mirror: Mirror | None = None
        self._guard = threading.Lock()  # of the two sets
        self._changed: set[str] = set()
        self._alive: set[str] = set()  # other "running" records were left by a driver that died
        self._greeted = threading.Event()
        self._leaving = threading.Event()
        self._answered_at = 0.0
        self._thread = threading.Thread(target=self._work, name="recorder", daemon=True)

    @property
    def problem(self) -> str | None:
        return str(self._failure) if self._failure else None

    def __enter__(self) -> Self:
        if self._tracking_uri:  # the wait for its answer must not include the import
            import_module("routelab.tracking.mirror")
        self._thread.start()
        try:
            if self._tracking_uri:
                self._greeted.wait(min(GREETING_SECONDS, PATIENCE_SECONDS))
            if isinstance(self._failure, WrongStoreError):
                raise self._failure
            remember(self._folder, self._tracking_uri)
        except BaseException:
            self._leave()
            raise
        return self

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        self._leave()
        if raised is None and isinstance(self._failure, RunError | WrongStoreError):
            raise self._failure  # waiting for the store would not mend these

    def changed(self, run_key: str) -> None:
        """Say that a run's files changed. Returns at once."""
        with self._guard:
            self._changed.add(run_key)
            self._alive.add(run_key)

    def _leave(self) -> None:
        self._answered_at = time.monotonic()
        self._leaving.set()
        while self._thread.is_alive() and time.monotonic() < self._answered_at + PATIENCE_SECONDS:
            self._thread.join(0.1)
        if self._thread.is_alive():
            self._failure = InputError(
                f"MLflow at {public_uri(self._uri)}: no answer for {PATIENCE_SECONDS:g} seconds"
            )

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
        from routelab.tracking.mirror import Mirror  # MLflow loads for seconds, while the workers start

        with self._guard:
            keys, self._changed = self._changed, set()
            alive = set() if last else set(self._alive)
        try:
            self._writer.acquire(timeout=PATIENCE_SECONDS / 2)  # a report may be sending leftovers
            afresh = last or self._mirror is None
            if self._mirror is None or last:
                self._mirror = Mirror(self._folder, self._uri)
            self._greeted.set()
            if self._mirror.send_study() or afresh:
                keys = set(self._mirror.local_keys())
            unreadable = None
            for key in sorted(keys):
                self._answered_at = time.monotonic()
                try:
                    self._mirror.send_run(key, alive=key in alive)
                except InputError as error:  # one damaged file must not hold back the other runs
                    unreadable = error
        except Exception as error:
            self._mirror = None
            self._failure = explain(error, self._uri)
            self._greeted.set()
            return False
        self._failure = unreadable
        return True
