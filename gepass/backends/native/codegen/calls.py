"""How generated functions call each other, and find their buffers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum

from attrs import frozen

from gepass.backends.native.schedule.records import (
    MapField,
    MatMulField,
    NestField,
    PlaceField,
    TaskField,
)
from gepass.backends.native.vectors.builder import Function, Register, Variable

_STEPS_PER_POLL = 1 << 20

NEST_ARGUMENTS = "ptr ptr ptr i64 i64 i64 i64 ptr i64"
"""The frame, the record, scratch memory, a window's rows and columns, a tile and its stride."""

Range = tuple[Register, Register]
Left = tuple[Register, Register, Register]
"""The address of a matrix, the stride of its rows, and that of its columns."""


class FrameField(IntEnum):
    """What `gepass_launch` keeps on its stack for the functions that it calls."""

    BUFFERS = 0
    FUNCTIONS = 1
    STOP = 2
    """The address of an int64 that any thread may set to end the launch. It stays set."""
    ZERO = 3
    """What `STOP` points to in a launch that cannot be stopped."""
    SCRATCH = 4
    SCRATCH_BYTES = 5
    STAGE = 6


def buffer_at(frame: Register, slot: Register | int, offset: Register | int = 0) -> Register:
    return frame.field(FrameField.BUFFERS, "ptr").field(slot, "ptr").offset("i8", offset)


def function_at(frame: Register, number: Register) -> Register:
    return frame.field(FrameField.FUNCTIONS, "ptr").field(number, "ptr")


def is_stopped(frame: Register) -> Register:
    return frame.field(FrameField.STOP, "ptr").atomic_load().differs(0)


def serial_for(count: Register, body: Register, context: Register) -> None:
    """What a `parallel_for` does, as worker 0 alone."""
    function = count.function
    counter = function.variable(count.like(0))
    with function.loop(counter, count) as index:
        cancelled = function.call_for("i64", body, context, index, 0, index - 1)
        counter.set(cancelled.differs(0).select(count, index + 1))


def leave_if_stopped(frame: Register) -> None:
    with frame.function.when(is_stopped(frame), rarely=True):
        frame.function.leave()


@contextmanager
def stoppable_loop(
    frame: Register, counter: Variable, stop: Register, step: int
) -> Iterator[Register]:
    """A loop of any length. It polls the stop flag between chunks, so a short one never does."""
    function = frame.function
    with function.loop(counter, stop) as first:
        with function.loop(counter, (first + _STEPS_PER_POLL).at_most(stop), step) as at:
            yield at
        with function.when(counter.get() < stop, rarely=True):
            leave_if_stopped(frame)


def offsets_at(
    position: Register, rank: Register, axes: Register, accesses: int, wanted: Iterable[int]
) -> dict[int, Register]:
    """How far the `wanted` accesses have moved at the `position`th step of a list of axes."""
    function = position.function
    rest = function.variable(position)
    moved = {access: function.variable(position.like(0)) for access in wanted}
    with function.span(0, rank) as number:
        axis = axes.offset("i64", number * (1 + accesses))
        size, left = axis.field(0), rest.get()
        digit = left % size
        rest.set(left / size)
        for access, offset in moved.items():
            offset.set(offset.get() + digit * axis.field(1 + access))
    return {access: offset.get() for access, offset in moved.items()}


def located(frame: Register, place: Register, matrix: Register, row: Register) -> Left:
    """A row of one matrix of a batch, by a record of `PlaceField`s."""
    axes, rank = place.at(len(PlaceField)), place.field(PlaceField.BATCH_RANK)
    start = buffer_at(frame, place.field(PlaceField.SLOT), place.field(PlaceField.OFFSET))
    stride = place.field(PlaceField.ROW_STRIDE)
    moved = offsets_at(matrix, rank, axes, 1, [0])[0] + row * stride
    return start.offset("i32", moved), stride, place.field(PlaceField.COLUMN_STRIDE)


@frozen
class Unit:
    """The arguments of a task's routine, which does one unit of work."""

    frame: Register
    task: Register
    scratch: Register
    number: Register
    previous: Register
    """The unit of this task that the thread did just before, or -1."""

    @classmethod
    def of(cls, function: Function) -> Unit:
        return cls(*function.arguments("ptr ptr ptr i64 i64"))

    def blocks(self, size: TaskField, block: TaskField) -> Register:
        return self.task.field(size).ceil_div(self.task.field(block))

    def rows(self, block: Register) -> Range:
        return self._range(block, TaskField.ROWS, TaskField.BLOCK_ROWS)

    def columns(self, block: Register) -> Range:
        return self._range(block, TaskField.COLUMNS, TaskField.BLOCK_COLUMNS)

    def _range(self, block: Register, size: TaskField, each: TaskField) -> Range:
        start = block * self.task.field(each)
        return start, (start + self.task.field(each)).at_most(self.task.field(size))

    def left(self, matrix: Register, row: Register) -> Left:
        return located(self.frame, self.task.follow(MatMulField.LEFT), matrix, row)

    def source_and_target(self) -> list[Register]:
        field, slots = self.task.field, (MapField.SOURCE_SLOT, MapField.TARGET_SLOT)
        return [buffer_at(self.frame, field(slot), field(slot + 1)) for slot in slots]

    def run_nest(
        self, nest: Register, rows: Range, columns: Range, tile: Register, stride: Register | int
    ) -> None:
        code = function_at(self.frame, nest.field(NestField.CODE))
        code.function.call(code, self.frame, nest, self.scratch, *rows, *columns, tile, stride)
