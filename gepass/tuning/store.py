"""Measurements, kept in the cache folder for this machine and these versions."""

from __future__ import annotations

import hashlib
import json
import platform
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import distributions
from typing import TypeVar

from gepass.diagnostics import InputError
from gepass.files import cache_folder, writing

_Measurement = TypeVar("_Measurement")
_FORMAT = 1
_RUNTIMES = ("gepass", "llvmlite", "onnxruntime", "openvino")


class Store:
    def __init__(self, threads: int, *, keep: bool) -> None:
        """Without `keep`, new measurements serve this search alone."""
        packages = sorted(
            (each.name, each.version) for each in distributions() if each.name.startswith(_RUNTIMES)
        )
        self._machine = platform.uname()[:5], packages, threads
        self._folder = cache_folder() / f"tune-{_FORMAT}"
        self._keep = keep
        self._known: dict[str, str] = {}
        self.measured = self.reused = 0

    def recall(self, facts: object, measure: Callable[[], _Measurement]) -> _Measurement:
        """`facts` are all that the measurement depends on. A failure raises, and is not kept."""
        key = hashlib.sha256(repr((self._machine, facts)).encode()).hexdigest()
        with suppress(OSError, ValueError):
            text = self._known.get(key) or (self._folder / key).read_text("ascii")
            result: _Measurement = json.loads(text)
            self.reused += 1
            return result
        result = measure()
        self.measured += 1
        self._known[key] = json.dumps(result)
        if self._keep:
            with suppress(OSError, InputError):
                self._folder.mkdir(parents=True, exist_ok=True)
                with writing(self._folder / key) as file:
                    file.write(self._known[key].encode())
        return result
