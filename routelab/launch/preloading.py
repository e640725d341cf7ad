"""Importing slow libraries while the launch waits for other processes."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module

from routelab.cluster.connection import blocking_stop_signals


@contextmanager
def importing_meanwhile(*modules: str) -> Iterator[None]:
    def load() -> None:
        with suppress(Exception):  # the import that needs the module raises it again
            for module in modules:
                import_module(module)

    thread = threading.Thread(target=load, name="preloading", daemon=True)
    with blocking_stop_signals():  # which the thread inherits, so that they reach only the main one
        thread.start()
    try:
        yield
    finally:
        thread.join()
