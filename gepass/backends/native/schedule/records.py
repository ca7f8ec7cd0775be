"""The table that a launch reads: its stages, their tasks, and the tasks' nests.

It holds int64 values. A record starts with the fields below; a position in one is counted from the
record's own start. A list of axes starts with the innermost, and an axis is a size and strides.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from enum import IntEnum

from gepass.backends.native.schedule.nests import Code, Nest
from gepass.ir.sizes import Size

Entry = Size | Code
"""Code stands for its address."""

BLOCK = 64
"""The columns of a product that go through the epilogue at once. Threads share no cache line."""
STRIP = 24
"""The rows of a streamed product that go through the epilogue at once."""


MOST_LANES = 64
"""The most elements that one turn of a loop takes, on any CPU."""
TRANSPOSED_ROWS = 16
"""How many rows of a transposed access go through registers at once."""


class Header(IntEnum):
    SCRATCH = 0
    """Where the threads' scratch memory starts in the workspace."""
    SCRATCH_BYTES = 1


class StageField(IntEnum):
    """Its tasks follow. They are independent of each other, and need the stages before."""

    LENGTH = 0
    UNITS = 1


class TaskField(IntEnum):
    """A unit of work is one block of one matrix in a batch of `ROWS` by `COLUMNS`."""

    LENGTH = 0
    UNITS = 1
    CODE = 2
    ROWS = 3
    COLUMNS = 4
    BLOCK_ROWS = 5
    BLOCK_COLUMNS = 6
    NEST = 7


class MatMulField(IntEnum):
    DEPTH = 8
    LEFT_SLOT = 9
    LEFT_OFFSET = 10
    LEFT_ROW_STRIDE = 11
    LEFT_DEPTH_STRIDE = 12
    BATCH_RANK = 13
    BATCH_AXES = 14
    RIGHT = 15
    """Packed, the slot of the panels. Streamed, the position of a record of `OperandField`s."""
    MATRICES = 16
    """Packed, how many right operands share the left one."""
    VALUES = 17
    """For attention, the position of the second product's right operand. Otherwise 0."""
    TILE = 18
    """Packed, where the block of the result lies in scratch memory."""


class OperandField(IntEnum):
    """A right operand that a nest writes into scratch memory, a block at a time."""

    PROLOGUE = 0
    EPILOGUE = 1
    SHARED = 2
    """How many matrices in a row of the batch have the same operand."""
    WIDTH = 3
    TAPS = 4
    DILATION = 5
    PADDING = 6
    PANEL = 7
    PANEL_STRIDE = 8
    TILE = 9
    TILE_STRIDE = 10


class ScanField(IntEnum):
    """A unit is one matrix, which is summed down its rows."""

    SOURCE_SLOT = 8
    SOURCE_OFFSET = 9
    TARGET_SLOT = 10
    TARGET_OFFSET = 11


class NestField(IntEnum):
    """`SweepField`s for each sweep follow, and then `AccessField`s for each access."""

    CODE = 0
    ROW_BYTES = 1
    RANK = 2
    AXES = 3


class SweepField(IntEnum):
    LENGTH = 0
    SEGMENTS = 1
    RANK = 2
    AXES = 3


class AccessField(IntEnum):
    SLOT = 0
    OFFSET = 1
    """In bytes."""
    STRIDE = 2
    """From lane to lane."""
    STEP = 3
    """In an outer-vectorised nest, along the sweep."""


def sweep_entry(sweep: int) -> int:
    return len(NestField) + sweep * len(SweepField)


def access_entry(nest: Nest, access: int) -> int:
    return sweep_entry(len(nest.sweeps)) + access * len(AccessField)


class Record(list[Entry]):
    def __init__(self, *fields: type[IntEnum]) -> None:
        super().__init__([0] * sum(map(len, fields)))

    def set(self, values: Mapping[int, Entry]) -> None:
        for position, value in values.items():
            self[position] = value

    def attach(self, pointer: int, entries: Iterable[Entry]) -> None:
        """Append `entries`, and put their position into the field `pointer`."""
        self[pointer] = len(self)
        self.extend(entries)
