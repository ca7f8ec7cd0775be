"""The threads that share a launch. All plans share them, and they sleep between launches."""

from __future__ import annotations

import ctypes
import os
from typing import Any

from gepass.engines.native.codegen.cpu import Cpu
from gepass.engines.native.codegen.team import SeatField, TeamField
from gepass.engines.native.runtime.binaries import Binary, compile_lock, obtain
from gepass.engines.native.schedule.nests import Routine

_ALIGNMENT = 128

# CPython's own threads and locks are the same on every system, and need no interpreter.
_allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)(
    ("PyMem_RawCalloc", ctypes.pythonapi)
)
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)
_start_thread = ctypes.PYFUNCTYPE(ctypes.c_ulong, ctypes.c_void_p, ctypes.c_void_p)(
    ("PyThread_start_new_thread", ctypes.pythonapi)
)

teams: dict[int, int] = {}
"""The address of each team, by its size. A team lasts as long as the process."""
_binaries: list[Binary] = []


def start_team(seats: int, cpu: Cpu) -> int:
    """The caller takes seat 0. If a thread cannot be started, the others do its work."""
    serve = obtain(Routine("team", "serve"), cpu)
    with compile_lock():
        if seats not in teams:
            _binaries.append(serve)
            words = TeamField.FIRST_SEAT + seats * SeatField.SIZE
            address = _allocate(words * 8 + _ALIGNMENT, 1)
            address += -address % _ALIGNMENT
            team = (ctypes.c_int64 * words).from_address(address)
            team[TeamField.SEATS] = seats
            team[TeamField.ACQUIRE] = _address(_acquire)
            team[TeamField.RELEASE] = _address(ctypes.pythonapi.PyThread_release_lock)
            starts = range(TeamField.FIRST_SEAT, words, SeatField.SIZE)
            for number, seat in enumerate(starts):
                team[seat + SeatField.LOCK] = lock = _new_lock()
                team[seat + SeatField.TEAM], team[seat + SeatField.NUMBER] = address, number
                _acquire(lock, 1)
            for seat in starts[1:]:
                _start_thread(serve.address, address + seat * 8)
            teams[seats] = address
        return teams[seats]


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=teams.clear)  # A child has none of its parent's threads.
