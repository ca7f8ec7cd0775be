"""Where stored values lie. A launch is given a tuple of arrays, and a slot is a position in it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from attrs import define

from gepass.backends.native.fusion.contractions import Panels
from gepass.backends.native.fusion.groups import Fusion
from gepass.backends.native.fusion.indexing import reach
from gepass.backends.native.fusion.inlining import Access
from gepass.backends.native.schedule.constants import Array, Constants
from gepass.backends.native.trace.primitives import Feed, Update, Value
from gepass.ir.sizes import Size, concrete, greatest, round_up

WORKSPACE = 0
"""The first slot. The feeds follow, then the outputs, then the constants."""
LINE = 64
# Buffers that start a multiple of 4 KiB apart would compete for the same sets of the cache.
_STAGGER = 3 * LINE


def item_bytes(dtype: str) -> int:
    return np.dtype(dtype).itemsize


@define(eq=False)
class Buffer:
    value: Value
    slot: int = WORKSPACE
    start: Size = 0
    """In bytes."""

    def address(self, offset: Size) -> tuple[int, Size]:
        return self.slot, self.start + offset * item_bytes(self.value.dtype)


class Buffers:
    def __init__(self, fusion: Fusion, feeds: int, outputs: int, constants: Constants) -> None:
        self.constants = constants
        self.arrays: list[Array] = []
        self._first_constant = 1 + feeds + outputs
        self._buffers = {value: Buffer(value) for value in fusion.groups}
        for slot, value in enumerate(fusion.results[:outputs], 1 + feeds):
            self._buffers[value].slot = 1 + value.position if isinstance(value, Update) else slot
        for start, flag in enumerate(fusion.results[outputs:]):
            self._buffers[flag].start = start

    def add_array(self, array: Array) -> int:
        self.arrays.append(array)
        return self._first_constant + len(self.arrays) - 1

    def of(self, value: Value) -> Buffer:
        if value not in self._buffers:
            if isinstance(value, Feed):
                slot = 1 + value.position
            elif isinstance(value, Panels):
                slot = self.add_array(self.constants.packed([value.matmul]))
            else:
                slot = self.add_array(self.constants.plain(value))
            self._buffers[value] = Buffer(value, slot)
        return self._buffers[value]

    def checked(self, access: Access) -> Buffer | None:
        """The check of its bounds becomes a guard, so it holds at every launch."""
        if access.value is None:
            return None
        least, greatest = reach(access.offset, tuple(access.strides.items()))
        if least < 0 or greatest >= access.value.size:
            raise AssertionError(f"an index leaves a buffer of {access.value.size} elements")
        return self.of(access.value)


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
                size = buffer.value.size * item_bytes(buffer.value.dtype)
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
