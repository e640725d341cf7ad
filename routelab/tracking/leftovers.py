"""Sending to MLflow what an earlier launch could not."""

import errno
import logging
import tempfile

from filelock import Timeout
from mlflow.exceptions import MlflowException

from routelab.errors import InputError
from routelab.study.folder import StudyFolder
from routelab.tracking.failures import explained, root_cause
from routelab.tracking.location import store_uri, writer_lock
from routelab.tracking.mirror import Mirror
from routelab.tracking.own_store import is_own_store, scratch_copy
from routelab.tracking.store import STUDY_KEY

_log = logging.getLogger(__name__)


def send_leftovers(folder: StudyFolder, tracking_uri: str | None) -> str:
    """Send what an outage or a killed driver left unsent, unless a driver is at work in the folder.

    Returns the URI to read the study from: for the store of a read-only folder, that of a copy.
    """
    uri = store_uri(folder, tracking_uri)
    with explained(uri):
        try:
            lock = writer_lock(folder).acquire()
        except Timeout:
            return uri
        except OSError as error:
            if error.errno not in (errno.EROFS, errno.EACCES, errno.EPERM):
                raise
        else:
            with lock:
                _send_all(folder, uri, scratch=False)
            return uri
    if is_own_store(folder, uri):
        with explained(tempfile.gettempdir()):
            uri = scratch_copy(folder)
            _send_all(folder, uri, scratch=True)
    return uri


def _send_all(folder: StudyFolder, uri: str, *, scratch: bool) -> None:
    """MLflow does not retry a call that makes a run. A new Mirror looks whether it did, and goes on."""
    sent: set[str] = set()
    failed_at = None
    while True:
        try:
            mirror = Mirror(folder, uri, scratch=scratch)
            mirror.send_study()
            sent.add(STUDY_KEY)
            for key in sorted({*mirror.local_keys()} - sent):
                try:
                    # Without the lock, only a run's record can say whether it is at work.
                    mirror.send_run(key, alive=scratch)
                except InputError as error:
                    _log.warning("Note: %s. MLflow keeps what it had of this run.", error)
                sent.add(key)
        except MlflowException as error:
            if failed_at == len(sent) or isinstance(root_cause(error), OSError):  # stuck, or unreachable
                raise
            failed_at = len(sent)
        else:
            return
