"""What ONNX Runtime says, without the places in its own sources."""

from __future__ import annotations

import os
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

_STATUS = r"\[ONNXRuntimeError\] : \d+ : \w+ : "
_PLACE = r"\S+\.(?:cc|h|cpp):\d+ (?:[^()]*::[^()]*\(.*?\)(?: const)? (?:\[with .*?\] )?|\w+ )?"
"""A line of its sources, with the C++ signature that follows it."""
_STDERR = 2
_capturing = threading.RLock()


def plain_message(text: str) -> str:
    text = re.split(f"Status Message: |{_STATUS}", text)[-1]
    return " ".join(re.sub(_PLACE, "", text).split())[:600]


@contextmanager
def captured_log() -> Iterator[list[str]]:
    """Gives the errors and warnings that it logs meanwhile, for which it has no Python hook.

    Whatever else is written to the process's standard error is passed on afterwards.
    """
    messages: list[str] = []
    with _capturing, ExitStack() as stack:
        with suppress(OSError):  # A process may have no standard error, or no folder to write to.
            log = stack.enter_context(tempfile.TemporaryFile())
            original = os.dup(_STDERR)
            stack.callback(_sort_out, log, messages)
            stack.callback(os.close, original)
            stack.callback(os.dup2, original, _STDERR)
            os.dup2(log.fileno(), _STDERR)
        yield messages


def _sort_out(log: IO[bytes], messages: list[str]) -> None:
    log.seek(0)
    for line in log:
        # It colours its entries, and on Windows it writes UTF-16.
        text = re.sub(rb"\x1b\[[\d;]*m|\0", b"", line).decode(errors="replace")
        if entry := re.search(r"\[[EW]:onnxruntime:.*?\] (.*)", text):
            messages.append(plain_message(entry[1]))
        elif text.strip():
            os.write(_STDERR, line)
