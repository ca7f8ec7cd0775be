"""The host's memory, as a pool of buffers.

It takes no lock, and runs no Python code when an array dies. So Ctrl-C can be neither swallowed
here nor leave the pool unusable: at worst, one block is not reused.
"""

from __future__ import annotations

import weakref
from collections import defaultdict
from contextlib import suppress
from operator import attrgetter
from typing import Any

import numpy as np

from gepass.engines.executable import Sizes
from gepass.runtime.containers import Array, numpy_dtype

SMALLEST_POOLED = 32 * 1024
"""Below this, malloc is quicker and touches no new pages."""
ALIGNMENT = 64
OWNED_PER_PEAK = 3
"""The pool keeps at most this many times `peak_bytes` in blocks, in use or not."""

_capacity_of = attrgetter("block.capacity")


class _Block(np.ndarray[Any, Any]):
    """Raw bytes.

    NumPy points a view's `base` past other arrays only while they are of the view's own type. So
    each view of an array made on a `_Block` keeps that array alive, and its death means the block
    is unused.
    """

    __slots__ = ("capacity", "offset")
    capacity: int
    offset: int


class _Lease(weakref.ref[Array]):
    __slots__ = ("block",)
    block: _Block


class Pool:
    """A block returns when the last view of its array dies, whether a run or the caller held it."""

    def __init__(self) -> None:
        self.peak_bytes = 0
        self.grown = False
        """Whether it may have passed its bound since the last `trim`."""
        self.workspaces: list[Array] = []
        """Those that no launch is using. A launch puts its own back when it ends."""
        self._leases: dict[int, _Lease] = {}
        """The latest of each block, the oldest first."""
        self._idle: defaultdict[int, list[_Lease]] = defaultdict(list)
        """Those that have ended, by their block's capacity."""

    @property
    def idle_bytes(self) -> int:
        return sum(capacity * len(leases) for capacity, leases in self._idle.copy().items())

    def take(self, shape: Sizes, dtype: str, size: int) -> Array:
        """An uninitialised array, in a buffer of at least `size` bytes."""
        if size < SMALLEST_POOLED:
            return np.empty(shape, numpy_dtype(dtype))
        try:
            block = self._idle[_capacity(size)].pop().block
        except IndexError:
            block = self._find_block(size)
        array: Array = np.ndarray(shape, numpy_dtype(dtype), block, block.offset)
        lease = _Lease(array, self._idle[block.capacity].append)
        lease.block = block
        key = id(block)
        self._leases.pop(key, None)
        self._leases[key] = lease
        return array

    def take_workspace(self, size: int) -> Array:
        try:
            workspace = self.workspaces.pop()
            if workspace.size >= size:
                return workspace
            del workspace
        except IndexError:
            pass
        block = _new_block(max(size, SMALLEST_POOLED))
        return np.ndarray(block.capacity, np.uint8, block, block.offset)

    def copy(self, array: Array) -> Array:
        if array.nbytes < SMALLEST_POOLED or array.dtype.hasobject:
            return array.copy()
        target = self.take(array.shape, array.dtype.name, array.nbytes)
        np.copyto(target, array)
        return target

    def trim(self, *, idle_only: bool = False) -> None:
        """Give up the blocks that were taken longest ago. One in use dies with its array."""
        self.grown = idle_only
        leases = self._leases.copy()
        excess = sum(map(_capacity_of, leases.values())) - OWNED_PER_PEAK * self.peak_bytes
        for key, lease in leases.items():
            if excess <= 0:
                break
            if lease() is None or not idle_only:
                self._leases.pop(key, None)
                excess -= lease.block.capacity
                if lease() is None:
                    with suppress(ValueError):  # Another run has just taken it.
                        self._idle[lease.block.capacity].remove(lease)

    def release(self) -> None:
        """Keep nothing. Arrays that are in use stay valid, and are freed like any other."""
        self.workspaces.clear()
        self._leases.clear()
        self._idle.clear()

    def _find_block(self, size: int) -> _Block:
        capacity = _capacity(size)
        while (capacity := _capacity(capacity + 1)) <= 2 * size:
            with suppress(IndexError):
                return self._idle[capacity].pop().block
        if self.idle_bytes:
            self.trim(idle_only=True)
        self.grown = True
        return _new_block(size)


def _capacity(size: int) -> int:
    """`size` rounded up to one of four steps between two powers of two."""
    step = 1 << (size.bit_length() - 3)
    return -(-size // step) * step


def _new_block(size: int) -> _Block:
    capacity = _capacity(size)
    block = _Block(capacity + ALIGNMENT, np.uint8)
    block.capacity = capacity
    block.offset = -block.ctypes.data % ALIGNMENT
    return block
