"""When Python frees objects."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work whose objects mostly stay alive, which the collector would only scan again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def never_destroy(inherited: object) -> None:
    """Not even at exit: in a fork's child, a destructor would wait for threads that are gone."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))
