"""Finds out whether a call would kill the process, by making it in a copy of the process."""

from __future__ import annotations

import faulthandler
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

_MOST_SECONDS = 10


def may_crash(call: Callable[[], object]) -> bool:
    """An exception is no crash, and a call that hangs is one. Without `fork`, any call may."""
    if sys.platform == "win32":
        return True
    import resource

    done, told = os.pipe()
    if (child := os.fork()) == 0:
        try:
            faulthandler.disable()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_MOST_SECONDS)
            call()
        finally:
            os.write(told, b".")
            os._exit(0)
    os.close(told)
    try:
        return not os.read(done, 1)
    finally:
        os.close(done)
        with suppress(ChildProcessError):  # A host that ignores SIGCHLD has no child to wait for.
            os.waitpid(child, 0)
