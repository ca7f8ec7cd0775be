"""The threads that share a launch. They sleep between launches, and end with their last user."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from contextlib import suppress

from gepass.backends.native.codegen.thread_pool import EXPORTS, PoolField, WorkerField
from gepass.backends.native.cpu import Cpu
from gepass.backends.native.runtime.binaries import Binary, compile_lock, obtain
from gepass.backends.native.runtime.cpython import api_address
from gepass.backends.native.schedule.nests import Routine
from gepass.engines import workers

State = ctypes.Array[ctypes.c_int64]
_ALIGNMENT = 128
_SERVE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
_SHUT_DOWN = ctypes.CFUNCTYPE(None, ctypes.c_void_p)

# CPython's own locks are the same on every system, and need no interpreter.
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_free_lock = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThread_free_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)


class ThreadPool:
    """Its threads start with the first launch that needs them, and end when it is dropped."""

    def __init__(self, size: int, cpu: Cpu) -> None:
        self.state: State | None = None
        """A `gepass_threads`, once it has started."""
        self._size = size
        self._code = {name: obtain(Routine("thread_pool", name), cpu) for name in EXPORTS}
        self._starting = threading.Lock()

    def start(self) -> State:
        """A launch's caller is worker 0. If a thread cannot be started, the others do its work."""
        with self._starting:
            if self.state is None:
                threads = _Threads(self._size, self._code)
                weakref.finalize(self, threads.end).atexit = False
                threads.start()
                self.state = threads.state
            return self.state

    def after_fork(self) -> None:
        """A child has none of its parent's threads."""
        self.state, self._starting = None, threading.Lock()


class _Threads:
    """Each thread holds this, and so the code and the memory that it uses."""

    def __init__(self, size: int, code: dict[str, Binary]) -> None:
        self._code, self._process = code, os.getpid()
        words = PoolField.FIRST_WORKER + size * WorkerField.SIZE
        memory = ctypes.create_string_buffer(words * 8 + _ALIGNMENT)
        offset = -ctypes.addressof(memory) % _ALIGNMENT
        self.state = state = (ctypes.c_int64 * words).from_buffer(memory, offset)
        state[PoolField.PARALLEL_FOR] = code["parallel_for"].address
        state[PoolField.WORKERS] = size
        state[PoolField.ACQUIRE] = api_address("PyThread_acquire_lock")
        state[PoolField.RELEASE] = api_address("PyThread_release_lock")
        self._locks = [_new_lock() for _ in range(size)]
        for number, lock in enumerate(self._locks):
            state[PoolField.FIRST_WORKER + number * WorkerField.SIZE + WorkerField.LOCK] = lock
            _acquire(lock, 1)
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        for number in range(1, len(self._locks)):
            thread = threading.Thread(
                target=self._run, args=[number], name="gepass-native", daemon=True
            )
            self._threads.append(thread)
            with suppress(RuntimeError):
                thread.start()

    def _run(self, number: int) -> None:
        _SERVE(self._code["serve"].address)(self.state, number)

    def end(self) -> None:
        if self._process != os.getpid():
            return
        _SHUT_DOWN(self._code["shut_down"].address)(self.state)
        workers.join(self._threads)
        if not any(thread.is_alive() for thread in self._threads):
            for lock in self._locks:
                _free_lock(lock)


_pools: weakref.WeakValueDictionary[int, ThreadPool] = weakref.WeakValueDictionary()


def shared_pool(size: int, cpu: Cpu) -> ThreadPool:
    """All plans with so many threads have the same one."""
    with compile_lock():
        return _pools.get(size) or _pools.setdefault(size, ThreadPool(size, cpu))


def _after_fork() -> None:
    for pool in _pools.values():
        pool.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
