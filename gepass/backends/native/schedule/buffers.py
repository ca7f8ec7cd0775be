"""Where stored values lie. A launch is given a tuple of arrays, and a slot is a position in it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain, repeat

import numpy as np
from attrs import define

from gepass.backends.native.schedule.constants import Array, Constants, Panels
from gepass.backends.native.schedule.fusion import Fusion
from gepass.backends.native.trace.primitives import Feed, Lookup, Value, Weight
from gepass.ir.sizes import Size, concrete, greatest, round_up, same

WORKSPACE = 0
"""The first slot. The feeds follow, then the outputs, then the constants."""
LINE = 64
# Buffers that start a multiple of 4 KiB apart would compete for the same sets of the cache.
_STAGGER = 3 * LINE


def item_bytes(dtype: str) -> int:
    return np.dtype(dtype).itemsize


@define(eq=False)
class Buffer:
    dtype: str
    elements: Size
    slot: int = WORKSPACE
    start: Size = 0
    """In bytes."""

    def address(self, offset: Size) -> tuple[int, Size]:
        return self.slot, self.start + offset * item_bytes(self.dtype)


class Storage:
    def __init__(self, fusion: Fusion, constants: Constants, first_constant: int) -> None:
        self.fusion = fusion
        self.constants = constants
        self.arrays: list[Array] = []
        self.unwritten: list[tuple[Value, Buffer]] = []
        self._first_constant = first_constant
        self._buffers: dict[Value, Buffer] = {}

    def __contains__(self, value: Value) -> bool:
        return value in self.fusion.stored or isinstance(value, Feed | Weight)

    def add_output(self, value: Value, buffer: Buffer) -> None:
        self.unwritten.append((value, buffer))
        if not isinstance(value, Feed | Weight):
            self._buffers.setdefault(value, buffer)

    def add_array(self, array: Array) -> int:
        self.arrays.append(array)
        return self._first_constant + len(self.arrays) - 1

    def holds(self, value: Value, buffer: Buffer) -> bool:
        return self._buffers.get(value) is buffer

    def buffer_of(self, value: Value) -> Buffer:
        """If it was not to be stored, it is from now on."""
        if value not in self._buffers:
            buffer = self._buffers[value] = Buffer(value.dtype, value.size)
            self.fusion.stored.add(value)
            if isinstance(value, Feed):
                buffer.slot = 1 + value.position
            elif isinstance(value, Panels):
                buffer.slot = self.add_array(value.array)
            elif value in self.fusion.constant:
                buffer.slot = self.add_array(self.constants.plain(value))
            else:
                self.unwritten.append((value, buffer))
        return self._buffers[value]

    def from_panels(self, lookup: Lookup) -> Value | None:
        """The same values, if they are whole rows of a table that a matmul keeps packed."""
        table = lookup.table
        by_rows = all(map(same, lookup.strides[::-1], chain([1], repeat(0))))
        if by_rows and len(table.shape) == 2 and lookup.strides:
            matmul = self.fusion.tied_matmul(table)
            if matmul is not None and same(lookup.shape[-1], table.shape[1]):
                return self.constants.packed([matmul]).columns(lookup)
        return None


def plan_workspace(stages: Sequence[Iterable[Buffer]], start: Size) -> Size:
    """Give each buffer a start, sharing room among those that no stage needs at once.

    Returns the end of the workspace. Who shares is decided on this launch's sizes, and holds for
    all: a region is as large as the largest of its buffers.
    """
    last_use = {buffer: number for number, stage in enumerate(stages) for buffer in stage}
    regions: list[dict[Size, None]] = []
    region_of: dict[Buffer, int] = {}
    room: list[int] = []
    free: list[int] = []
    for number, stage in enumerate(stages):
        for buffer in stage:
            if buffer not in region_of:
                size = buffer.elements * item_bytes(buffer.dtype)
                needed = concrete(size)
                if not free:
                    free.append(len(regions))
                    regions.append({})
                    room.append(0)
                # The most recently freed comes first, since it is still in the cache.
                best = min(
                    reversed(free),
                    key=lambda at: (
                        size not in regions[at],
                        room[at] < needed,
                        abs(room[at] - needed),
                    ),
                )
                free.remove(best)
                regions[best][size] = None
                region_of[buffer], room[best] = best, max(room[best], needed)
        free += [region_of[buffer] for buffer in stage if last_use[buffer] == number]
    starts = []
    for sizes in regions:
        starts.append(start)
        start += round_up(greatest(*sizes), LINE) + _STAGGER
    for buffer, region in region_of.items():
        buffer.start = starts[region]
    return start
