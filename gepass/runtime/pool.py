"""The host's memory, as a device with a pool of buffers."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from typing import Any

import numpy as np

from gepass.engines.devices import Device
from gepass.engines.executable import Sizes
from gepass.runtime.containers import Array, numpy_dtype

SMALLEST_POOLED = 32 * 1024
"""Below this, malloc is quicker and touches no new pages."""
ALIGNMENT = 64
IDLE_PER_PEAK = 2
"""The pool keeps at most this many times `peak_bytes` in blocks that nothing uses."""


class _Block(np.ndarray[Any, Any]):
    """Raw bytes.

    NumPy points a view's `base` past other arrays only while they are of the view's own type. So
    each view of an array made on a `_Block` keeps that array alive, and its death means the block
    is unused.
    """

    capacity: int
    offset: int


class _Lease(weakref.ref[Array]):
    __slots__ = ("block",)
    block: _Block
    __hash__ = object.__hash__
    __eq__ = object.__eq__


class Pool(Device):
    """A block returns when the last view of its array dies, whether a run or the caller held it."""

    def __init__(self) -> None:
        self.peak_bytes = 0
        self.idle_bytes = 0
        self.workspaces: list[Array] = []
        """Those that no launch is using. A launch puts its own back when it ends."""
        self._lock = threading.Lock()
        self._leases: set[_Lease] = set()
        self._returned: deque[_Block] = deque()
        self._idle: dict[int, list[_Block]] = {}
        """By capacity, the least recently returned capacity first."""

    def take(self, shape: Sizes, dtype: str, size: int) -> Array:
        if size < SMALLEST_POOLED:
            return np.empty(shape, numpy_dtype(dtype))
        with self._lock:
            self._settle()
            block = self._reuse(size)
        if block is None:
            block = _new_block(_capacity(size))
        array: Array = np.ndarray(shape, numpy_dtype(dtype), block, block.offset)
        lease = _Lease(array, self._give_back)
        lease.block = block
        self._leases.add(lease)
        return array

    def take_workspace(self, size: int) -> Array:
        try:
            workspace = self.workspaces.pop()
            if workspace.size >= size:
                return workspace
            del workspace
        except IndexError:
            pass
        block = _new_block(_capacity(max(size, SMALLEST_POOLED)))
        return np.ndarray(block.capacity, np.uint8, block, block.offset)

    def upload(self, array: Array) -> Array:
        if array.nbytes < SMALLEST_POOLED or array.dtype.hasobject:
            return array.copy()
        target = self.take(array.shape, array.dtype.name, array.nbytes)
        np.copyto(target, array)
        return target

    def download(self, value: Array) -> Array:
        return value

    def close(self) -> None:
        """Arrays that the caller still holds stay valid, and are freed like any other."""
        with self._lock:
            self.workspaces.clear()
            self._leases.clear()
            self._returned.clear()
            self._idle.clear()
            self.idle_bytes = 0

    def _give_back(self, lease: _Lease) -> None:
        self._leases.discard(lease)
        self._returned.append(lease.block)
        # The garbage collector may call this on a thread that holds the lock already.
        if self._lock.acquire(blocking=False):
            try:
                self._settle()
            finally:
                self._lock.release()

    def _settle(self) -> None:
        while self._returned:
            block = self._returned.popleft()
            peers = self._idle.pop(block.capacity, [])
            peers.append(block)
            self._idle[block.capacity] = peers
            self.idle_bytes += block.capacity
        while self.idle_bytes > IDLE_PER_PEAK * self.peak_bytes:
            self._remove(next(iter(self._idle)))

    def _reuse(self, size: int) -> _Block | None:
        capacity = _capacity(size)
        while capacity <= 2 * size:
            if capacity in self._idle:
                return self._remove(capacity)
            capacity = _capacity(capacity + 1)
        return None

    def _remove(self, capacity: int) -> _Block:
        peers = self._idle[capacity]
        block = peers.pop()
        if not peers:
            del self._idle[capacity]
        self.idle_bytes -= capacity
        return block


def _capacity(size: int) -> int:
    """`size` rounded up to one of four steps between two powers of two."""
    step = 1 << (size.bit_length() - 3)
    return -(-size // step) * step


def _new_block(capacity: int) -> _Block:
    block = _Block(capacity + ALIGNMENT, np.uint8)
    block.capacity = capacity
    block.offset = -block.ctypes.data % ALIGNMENT
    return block
