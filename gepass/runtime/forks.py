"""What a fork of the process does to plans. The child has only the thread that forked."""

from __future__ import annotations

import logging  # noqa: F401  (Its hook takes a lock that a compile may need, so ours must be first.)
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol


class Survivor(Protocol):
    def after_fork(self) -> None: ...


_survivors: set[weakref.ref[Survivor]] = set()
_preparing: set[threading.Thread] = set()


def watch(survivor: Survivor) -> None:
    _survivors.add(weakref.ref(survivor, _survivors.discard))


def start_preparing(work: Callable[[], None]) -> None:
    """On a thread that a fork waits for: a compile holds locks in libraries that none can reset."""

    def run() -> None:
        try:
            work()
        finally:
            _preparing.discard(thread)

    thread = threading.Thread(target=run, name="gepass-prepare")
    _preparing.add(thread)
    thread.start()


def _before() -> None:
    for thread in _preparing.copy():
        with suppress(RuntimeError):  # It has not started, or it is the one that forks.
            thread.join()


def _in_child() -> None:
    _preparing.clear()
    for reference in _survivors.copy():
        if (survivor := reference()) is not None:
            survivor.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_child=_in_child)
