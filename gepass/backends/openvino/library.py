"""Importing OpenVINO, and reading its errors."""

from __future__ import annotations

import os
import re
from functools import cache
from typing import Any

from gepass.support.collector import never_destroy
from gepass.support.diagnostics import InputError, LaunchError

_cores: list[Any] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: never_destroy(_cores))


def shared_core(engine: str) -> Any:
    """One for the whole life of the process.

    Each core gives its thread a signal stack, and at its end puts back the one before, which
    another core may have unmapped by then. The next signal, such as Ctrl-C, would be a crash.
    """
    # Importing it sends a usage event unless this is set.
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    try:
        import openvino
    except ImportError as error:
        raise InputError(
            f"engine {engine} needs OpenVINO, which is not installed",
            hint='in gepass\'s source folder, run: pip install ".[openvino]"',
        ) from error
    if not _cores:
        _cores.append(openvino.Core())
    return _cores[0]


@cache
def _first_process() -> int:
    return os.getpid()


def claim_process() -> None:
    """Its threads are shared by the whole process, and a child would wait for them for ever."""
    if _first_process() != os.getpid():
        raise LaunchError(
            "OpenVINO cannot run in a fork of a process in which it has compiled",
            hint='fork before the first `run` or `prepare`, or use the "spawn" start method',
        )


def cause(error: Exception) -> str:
    """Its message, without the places in its own sources that the error passed through."""
    lines = (line.strip(" -") for line in str(error).splitlines())
    noise = re.compile(
        r"(Caught exception: )?Exception from |Check '.*' failed|FrontEnd API failed"
        r"|Summary|To facilitate"
    )
    return (
        " ".join(line for line in lines if line and not noise.match(line))[:400] or str(error)[:400]
    )
