"""Keeps the uses of one provider apart, where it cannot do that itself."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, TypeVar

from gepass.support.diagnostics import LaunchError

_T = TypeVar("_T")
_ONE_THREAD_AT_A_TIME = {"DmlExecutionProvider", "WebGpuExecutionProvider"}
"""All the sessions and values of each share one context or command encoder, which has no lock."""


class Guard:
    """There is one for each provider in the process."""

    def __init__(self, provider: str) -> None:
        self.owner_process: int | None = None
        """Set once the provider has opened a device, which a child process cannot use."""
        self._provider = provider
        self._lock: AbstractContextManager[object] = (
            threading.RLock() if provider in _ONE_THREAD_AT_A_TIME else nullcontext()
        )
        self._resources: dict[weakref.ref[Any], object] = {}
        self._orphaned: list[weakref.ref[Any]] = []

    def call(self, function: Callable[..., _T], *arguments: Any) -> _T:
        if self.owner_process not in (None, os.getpid()):
            raise LaunchError(
                f"{self._provider} cannot run in a fork of a process that has opened its device",
                hint='fork before `gepass.compile`, or use the "spawn" start method',
            )
        with self._lock:
            self._free_orphans()
            return function(*arguments)

    def keep(self, owner: object, resource: object) -> None:
        """Free `resource` in the first `call` after its owner dies, which any thread may cause."""
        self._resources[weakref.ref(owner, self._orphaned.append)] = resource

    def collect(self) -> None:
        with suppress(LaunchError):
            self.call(lambda: None)

    def _free_orphans(self) -> None:
        while True:
            try:
                del self._resources[self._orphaned.pop()]
            except IndexError:
                return


_guards: dict[str, Guard] = {}


def guard_of(provider: str) -> Guard:
    return _guards.get(provider) or _guards.setdefault(provider, Guard(provider))
