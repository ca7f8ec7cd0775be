"""Tasks: what fills a buffer, and how that is divided into units for the threads."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping

from gepass.backends.native.schedule.buffers import Buffer
from gepass.backends.native.schedule.loops import LoopNest
from gepass.backends.native.schedule.nests import Routine
from gepass.backends.native.schedule.records import (
    BLOCK,
    TRANSPOSED_ROWS,
    MapField,
    Record,
    TaskField,
)
from gepass.backends.native.trace.primitives import Rounded, Scan, Value
from gepass.ir.sizes import Size, ceil_div, greatest, least, product, round_up

UNIT_COST = 1 << 17
"""A few microseconds: long beside taking a unit, and short beside waiting for the last one."""


class Task(ABC):
    """Its results do not depend on how it is divided, nor so on the number of threads."""

    routine: Routine
    rows: Size
    columns: Size
    block_rows: Size
    block_columns: Size
    batch: Size = 1
    cost: Size
    """In lanes of vector instructions."""
    scratch: Size = 0
    """The bytes that each thread needs for itself."""

    def __init__(self, output: Buffer, nests: Mapping[str, LoopNest], *read: Buffer) -> None:
        self.output, self.nests = output, nests
        accessed = [*read, *[buffer for nest in nests.values() for buffer in nest.buffers]]
        self.reads = [each for each in dict.fromkeys(accessed) if each and each is not output]
        self.values: list[Value] = [value for nest in nests.values() for value in nest.values]

    @property
    def units(self) -> Size:
        across = ceil_div(self.columns, self.block_columns)
        return self.batch * ceil_div(self.rows, self.block_rows) * across

    def record(self) -> Record:
        record = self._own_fields()
        record.set(
            {
                TaskField.LENGTH: len(record),
                TaskField.UNITS: self.units,
                TaskField.CODE: self.routine,
                TaskField.ROWS: self.rows,
                TaskField.COLUMNS: self.columns,
                TaskField.BLOCK_ROWS: self.block_rows,
                TaskField.BLOCK_COLUMNS: self.block_columns,
            }
        )
        return record

    @abstractmethod
    def _own_fields(self) -> Record: ...


class LoopTask(Task):
    routine = Routine("abi", "loops")

    def __init__(self, output: Buffer, nest: LoopNest) -> None:
        super().__init__(output, {"body": nest})
        self.rows, self.columns = nest.rows, nest.columns
        self.cost = nest.rows * nest.cost
        each = nest.cost // nest.columns
        self.block_columns = least(nest.columns, round_up(ceil_div(UNIT_COST, each), BLOCK))
        if nest.transposes:
            # Narrow blocks, so that the lines that one row touches are still there for the next.
            narrow = greatest(BLOCK, self.block_columns // nest.rows)
            self.block_columns = least(self.block_columns, round_up(narrow, BLOCK))
        self.block_rows = ceil_div(UNIT_COST, each * self.block_columns)
        if nest.transposes:
            self.block_rows = round_up(self.block_rows, TRANSPOSED_ROWS)
        self.scratch = nest.scratch(self.block_columns)

    def _own_fields(self) -> Record:
        record = Record(TaskField)
        record.attach(TaskField.NEST, self.nests["body"].record())
        return record


class MapTask(Task):
    """A library routine that computes a value from one dense buffer."""

    def __init__(self, output: Buffer, source: Buffer) -> None:
        super().__init__(output, {}, source)
        self._source = source
        self.values.append(output.value)

    def _own_fields(self) -> Record:
        record = Record(TaskField)
        record += (*self._source.address(0), *self.output.address(0))
        assert len(record) == len(TaskField) + len(MapField)
        return record


class ScanTask(MapTask):
    """A unit is one matrix, which is summed down its rows."""

    def __init__(self, output: Buffer, scan: Scan, source: Buffer) -> None:
        super().__init__(output, source)
        self.routine = Routine("scans", scan.dtype)
        self.batch = product(scan.shape[: scan.axis])
        self.rows = self.block_rows = scan.shape[scan.axis]
        self.columns = self.block_columns = product(scan.shape[scan.axis + 1 :])
        self.cost = scan.size * 16


class RoundTask(MapTask):
    def __init__(self, output: Buffer, rounded: Rounded, source: Buffer) -> None:
        super().__init__(output, source)
        self.routine = Routine(rounded.format, "round")
        self.columns = self.block_columns = rounded.format.group_size
        self.rows = rounded.source.size // self.columns
        self.block_rows = ceil_div(UNIT_COST, 16 * self.columns)
        self.cost = rounded.source.size * 16


def buffers_of(tasks: Iterable[Task]) -> list[Buffer]:
    return list(dict.fromkeys(each for task in tasks for each in (*task.reads, task.output)))
