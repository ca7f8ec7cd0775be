"""What ONNX Runtime says, without the places in its own sources."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

_STATUS = r"\[ONNXRuntimeError\] : \d+ : \w+ : "
_PLACE = r"\S+\.(?:cc|h|cpp):\d+ (?:[^()]*::[^()]*\(.*?\)(?: const)? (?:\[with .*?\] )?|\w+ )?"
"""A line of its sources, with the C++ signature that follows it."""
_STDERR = 2


def plain_message(text: str) -> str:
    text = re.split(f"Status Message: |{_STATUS}", text)[-1]
    return " ".join(re.sub(_PLACE, "", text).split())[:600]


@contextmanager
def captured_log() -> Iterator[list[str]]:
    """Gives the errors and warnings that it logs meanwhile, for which it has no Python hook.

    Whatever else is written to the process's standard error is passed on afterwards.
    """
    messages: list[str] = []
    with tempfile.TemporaryFile() as log:
        original = os.dup(_STDERR)
        try:
            os.dup2(log.fileno(), _STDERR)
            yield messages
        finally:
            os.dup2(original, _STDERR)
            os.close(original)
            log.seek(0)
            others = []
            # On Windows it writes UTF-16.
            for line in re.sub(rb"\x1b\[[\d;]*m", b"", log.read().replace(b"\0", b"")).splitlines():
                if entry := re.search(rb"\[[EW]:onnxruntime:.*?\] (.*)", line):
                    messages.append(plain_message(entry[1].decode(errors="replace")))
                elif line.strip():
                    others.append(line + b"\n")
            os.write(_STDERR, b"".join(others))
