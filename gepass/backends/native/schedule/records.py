"""The table that a launch reads: its stages, their tasks, and the tasks' nests.

It holds int64 values. A record starts with the fields below; a position in one is counted from the
record's own start. A list of axes starts with the innermost, and an axis is a size and strides.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from enum import IntEnum, auto

from gepass.backends.native.schedule.nests import Code, Nest
from gepass.ir.sizes import Size

Entry = Size | Code
"""Code stands for its position among the kernel's functions."""

BLOCK = 64
"""A loop task's blocks are a multiple of this wide, so that threads share no cache line."""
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
    COST = 2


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
    """What all kinds of matmul task have after the `TaskField`s."""

    GROUPS = len(TaskField)
    """The length of K, in the groups of the weight format."""
    LEFT = auto()
    """The position of a record of `PlaceField`s."""


class PlaceField(IntEnum):
    """Where a batch of matrices lies in memory. Strides count words. The batch's axes follow."""

    SLOT = 0
    OFFSET = auto()
    ROW_STRIDE = auto()
    COLUMN_STRIDE = auto()
    BATCH_RANK = auto()


class PackedField(IntEnum):
    PANELS_SLOT = len(TaskField) + len(MatMulField)
    MATRICES = auto()
    """How many right operands share the left one."""
    TILE = auto()
    """Where the block of the result lies in scratch memory."""
    WIDENED = auto()
    """And where a part of a panel does, as float32."""
    KC = auto()
    """The most groups in such a part."""


class StreamedField(IntEnum):
    RIGHT = len(TaskField) + len(MatMulField)
    """The position of a record of `OperandField`s. So are `INPUT`, `KEYS` and `VALUES`."""


class ConvolutionField(IntEnum):
    INPUT = len(TaskField) + len(MatMulField)
    TAPS = auto()
    DILATION = auto()
    PADDING = auto()


class AttentionField(IntEnum):
    KEYS = len(TaskField) + len(MatMulField)
    VALUES = auto()


class OperandField(IntEnum):
    """A right operand that a nest writes into scratch memory, a block at a time."""

    PROLOGUE = 0
    """For an operand that is read in place, its `PlaceField`s instead."""
    EPILOGUE = auto()
    SHARED = auto()
    """How many matrices in a row of the batch have the same operand."""
    WIDTH = auto()
    PANEL = auto()
    PANEL_STRIDE = auto()
    TILE = auto()
    TILE_STRIDE = auto()


class MapField(IntEnum):
    """A task that reads one dense buffer, and writes another."""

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
