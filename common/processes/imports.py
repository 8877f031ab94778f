"""Makes a process's big imports cheaper."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def big_imports() -> Iterator[None]:
    """Collects no garbage meanwhile, and keeps what exists by then out of every later collection.

    torch and transformers make a million objects that never die. Going through them again and again takes a
    third of their import time, and seconds more at the exit. Use it before anything large is loaded, since
    a cycle that exists by its end is never freed.
    """
    modules = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules:
            gc.freeze()
        gc.enable()


@contextmanager
def hidden(module: str) -> Iterator[None]:
    """Meanwhile `module` seems not to be installed, unless it has been imported already."""
    if module in sys.modules:
        yield
        return
    sys.modules[module] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[module]
