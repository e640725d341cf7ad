"""Saying in one line why a store failed. Each of MLflow's back ends raises types of its own."""

from collections.abc import Iterator
from contextlib import contextmanager

from routelab.errors import InputError, RunError
from routelab.full_disk import FullDiskError, is_full_disk
from routelab.tracking.location import public_uri, without_credentials


class WrongStoreError(InputError):
    """The store answers, but using it would harm it or mix up two studies. No retry can help."""


def root_cause(error: BaseException) -> BaseException:
    while deeper := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        error = deeper
    return error


def explain(error: Exception, uri: str) -> InputError | RunError:
    """The error to show, without credentials. A RunError means a full disk."""
    if isinstance(error, InputError | RunError):
        return error
    where, cause = f"MLflow at {public_uri(uri)}", root_cause(error)
    if is_full_disk(error):
        return FullDiskError.at(where)
    reason = " ".join(without_credentials(str(cause) or repr(cause), uri).split())[:300]
    return InputError(f"{where}: {reason}")


@contextmanager
def explained(uri: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise explain(error, uri) from None
