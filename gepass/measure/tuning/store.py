"""Measurements, kept in the cache folder for this machine and these versions."""

from __future__ import annotations

import json
import platform
from collections.abc import Callable
from importlib.metadata import distributions
from typing import TypeVar

from gepass.support.disk_cache import DiskCache, digest

_Measurement = TypeVar("_Measurement")
_CACHE = DiskCache("tune-2", max_entries=20_000)
_RUNTIMES = ("gepass", "llvmlite", "onnxruntime", "openvino")


class Store:
    def __init__(self, threads: int, *, keep: bool) -> None:
        """Without `keep`, new measurements serve this search alone."""
        packages = sorted(
            (each.name, each.version) for each in distributions() if each.name.startswith(_RUNTIMES)
        )
        self._machine = platform.uname()[:5], packages, threads
        self._keep = keep
        self._known: dict[str, bytes] = {}
        self.measured = self.reused = 0

    def recall(self, facts: object, measure: Callable[[], _Measurement]) -> _Measurement:
        """`facts` are all that the measurement depends on. A failure raises, and is not kept."""
        key = digest(self._machine, facts)
        if text := self._known.get(key) or _CACHE.read(key):
            result: _Measurement = json.loads(text)
            self.reused += 1
            return result
        result = measure()
        self.measured += 1
        self._known[key] = json.dumps(result).encode()
        if self._keep:
            _CACHE.write(key, self._known[key])
        return result
