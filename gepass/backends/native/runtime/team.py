"""The threads that share a launch. They sleep between launches, and end with their last user."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from contextlib import suppress
from typing import Any

from gepass.backends.native.codegen.team import SeatField, TeamField
from gepass.backends.native.cpu import Cpu
from gepass.backends.native.runtime.binaries import compile_lock, obtain
from gepass.backends.native.schedule.nests import Routine
from gepass.engines import workers

_ALIGNMENT = 128
_ROUTINE = ctypes.CFUNCTYPE(None, ctypes.c_void_p)

# CPython's own locks are the same on every system, and need no interpreter.
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_free_lock = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThread_free_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)


class Team:
    """Its threads start with the first launch that needs them, and end when it is dropped."""

    def __init__(self, seats: int, cpu: Cpu) -> None:
        self.address: int | None = None
        """Of its shared state, once it has started."""
        self._seats = seats
        self._binaries = [obtain(Routine("team", name), cpu) for name in ("serve", "dismiss")]
        self._starting = threading.Lock()

    def start(self) -> int:
        """The caller takes seat 0. If a thread cannot be started, the others do its work."""
        with self._starting:
            if self.address is None:
                threads = _Threads(self._seats, self._binaries)
                weakref.finalize(self, threads.end).atexit = False
                threads.start()
                self.address = threads.address
            return self.address

    def after_fork(self) -> None:
        """A child has none of its parent's threads."""
        self.address, self._starting = None, threading.Lock()


class _Threads:
    """Each thread holds this, and so the code and the memory that it uses."""

    def __init__(self, seats: int, binaries: list[Any]) -> None:
        self._binaries, self._process = binaries, os.getpid()
        self._serve, self._dismiss = (_ROUTINE(binary.address) for binary in binaries)
        words = TeamField.FIRST_SEAT + seats * SeatField.SIZE
        memory = ctypes.create_string_buffer(words * 8 + _ALIGNMENT)
        offset = -ctypes.addressof(memory) % _ALIGNMENT
        self._state = state = (ctypes.c_int64 * words).from_buffer(memory, offset)
        self.address = ctypes.addressof(state)
        state[TeamField.SEATS] = seats
        state[TeamField.ACQUIRE] = _address(_acquire)
        state[TeamField.RELEASE] = _address(ctypes.pythonapi.PyThread_release_lock)
        self._seats = range(TeamField.FIRST_SEAT, words, SeatField.SIZE)
        for number, seat in enumerate(self._seats):
            state[seat + SeatField.LOCK] = lock = _new_lock()
            state[seat + SeatField.TEAM], state[seat + SeatField.NUMBER] = self.address, number
            _acquire(lock, 1)
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        for seat in self._seats[1:]:
            thread = threading.Thread(
                target=self._run, args=[seat], name="gepass-native", daemon=True
            )
            self._threads.append(thread)
            with suppress(RuntimeError):
                thread.start()

    def _run(self, seat: int) -> None:
        self._serve(self.address + seat * 8)

    def end(self) -> None:
        if self._process != os.getpid():
            return
        self._dismiss(self.address)
        workers.join(self._threads)
        if not any(thread.is_alive() for thread in self._threads):
            for seat in self._seats:
                _free_lock(self._state[seat + SeatField.LOCK])


_teams: weakref.WeakValueDictionary[int, Team] = weakref.WeakValueDictionary()


def shared_team(seats: int, cpu: Cpu) -> Team:
    """All plans with so many threads have the same one."""
    with compile_lock():
        return _teams.get(seats) or _teams.setdefault(seats, Team(seats, cpu))


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _after_fork() -> None:
    for team in _teams.values():
        team.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
