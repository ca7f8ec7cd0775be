"""How generated functions call each other, and find their buffers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from attrs import frozen

from gepass.backends.native.codegen.builder import Function, Register, Variable
from gepass.backends.native.schedule.records import NestField, TaskField

# The code is given Python objects and finds their data itself, as the macros PyTuple_GET_ITEM and
# PyArray_DATA do. Asking NumPy for each address would cost more than a small kernel does.
_TUPLE_ITEMS = tuple.__basicsize__
_ARRAY_DATA = object.__basicsize__

_STOP_FLAG = -1
"""The slot before the first: an int64 that any thread may set to end the launch. It stays set."""
_STEPS_PER_POLL = 1 << 20

NEST_ARGUMENTS = "ptr ptr ptr i64 i64 i64 i64 ptr i64"
"""The buffers, the record, scratch memory, a window's rows and columns, a tile and its stride."""

Range = tuple[Register, Register]


def data_of(array: Register) -> Register:
    return array.offset("i8", _ARRAY_DATA).load("ptr")


def buffer_at(buffers: Register, slot: Register | int, offset: Register | int = 0) -> Register:
    array = buffers.offset("i8", _TUPLE_ITEMS).offset("ptr", -_STOP_FLAG).offset("ptr", slot)
    return data_of(array.load("ptr")).offset("i8", offset)


def is_stopped(buffers: Register) -> Register:
    return buffer_at(buffers, _STOP_FLAG).atomic_load().differs(0)


def leave_if_stopped(buffers: Register) -> None:
    with buffers.function.when(is_stopped(buffers), rarely=True):
        buffers.function.leave()


@contextmanager
def stoppable_loop(
    buffers: Register, counter: Variable, stop: Register, step: int
) -> Iterator[Register]:
    """A loop of any length. It polls the stop flag between chunks, so a short one never does."""
    function = buffers.function
    with function.loop(counter, stop) as first:
        with function.loop(counter, (first + _STEPS_PER_POLL).at_most(stop), step) as at:
            yield at
        with function.when(counter.get() < stop, rarely=True):
            leave_if_stopped(buffers)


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


@frozen
class Unit:
    """The arguments of a task's routine, which does one unit of work."""

    buffers: Register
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

    def run_nest(
        self, nest: Register, rows: Range, columns: Range, tile: Register, stride: Register | int
    ) -> None:
        code = nest.field(NestField.CODE, "ptr")
        code.function.call(code, self.buffers, nest, self.scratch, *rows, *columns, tile, stride)
