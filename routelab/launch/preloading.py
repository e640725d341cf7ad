"""Importing a slow library while the launch waits for other processes."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module


@contextmanager
def importing_meanwhile(module: str) -> Iterator[None]:
    def load() -> None:
        with suppress(Exception):  # the import that needs the module raises it again
            import_module(module)

    thread = threading.Thread(target=load, name="preloading", daemon=True)
    thread.start()
    try:
        yield
    finally:
        thread.join()
