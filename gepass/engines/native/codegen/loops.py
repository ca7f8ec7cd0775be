"""A program's functions, and the loops over rows that lie around each sweep."""

from __future__ import annotations

from collections.abc import Mapping

from gepass.engines.native.codegen.builder import Function, Register
from gepass.engines.native.codegen.cpu import Cpu
from gepass.engines.native.codegen.sweeps import SweepWriter, stored_element
from gepass.engines.native.schedule.nests import AccessField, Nest, NestField, Program, SweepField

# The code is given Python objects and finds their data itself, as the macros PyTuple_GET_ITEM and
# PyArray_DATA do. Asking NumPy for each address would cost more than a small kernel does.
_TUPLE_ITEMS = tuple.__basicsize__
_ARRAY_DATA = object.__basicsize__

# Threads write no cache line in common if a unit starts at a multiple of this.
_UNIT_ALIGNMENT = 64

Offsets = dict[int, Register]


def stage_name(number: int) -> str:
    return f"stage{number}"


def module_text(program: Program, cpu: Cpu) -> str:
    """For each stage, `void (buffers, table, begin, end)`, which runs units `begin:end`."""
    parts = []
    if program.table is not None:
        numbers = ", ".join(f"i64 {number}" for number in program.table)
        parts.append(f"@table = private constant [{len(program.table)} x i64] [{numbers}]\n")
    names: dict[Nest, str] = {}
    position = 0
    for number, stage in enumerate(program.stages):
        function = Function(cpu)
        table = function.argument("@table", "ptr")
        if program.table is None:
            table = _data(function.argument("%table", "ptr"))
        unit = function.variable(function.argument("%begin", "i64"))
        with function.loop(unit, function.argument("%end", "i64"), 1) as current:
            for nest in stage:
                if nest not in names:
                    names[nest] = f"@nest{len(names)}"
                    parts.append(_nest_text(names[nest], nest, cpu, program.table is not None))
                fields = table.offset("i64", position)
                call = f"call void {names[nest]}(ptr %buffers, {table}, {fields}, {current})"
                function.lines.append(call)
                position += nest.entries
        arguments = "ptr %buffers, ptr %table, i64 %begin, i64 %end"
        parts.append(function.text(f"void @{stage_name(number)}({arguments})"))
    return "\n".join(parts)


def _data(array: Register) -> Register:
    return array.offset("i8", _ARRAY_DATA).load("ptr")


def _entry(table: Register, position: Register | int) -> Register:
    return table.offset("i64", position).load("i64")


def _nest_text(name: str, nest: Nest, cpu: Cpu, inline: bool) -> str:
    function = Function(cpu)
    _NestWriter(function, nest).write()
    arguments = "ptr %buffers, ptr noalias %table, ptr noalias %fields, i64 %unit"
    # Inlined, it sees a constant table, and every size and stride folds into the code.
    return function.text(f"internal void {name}({arguments}){' alwaysinline' * inline}")


class _NestWriter:
    def __init__(self, function: Function, nest: Nest) -> None:
        self._function = function
        self._nest = nest
        self._table = function.argument("%table", "ptr")
        self._fields = function.argument("%fields", "ptr")
        self._elements: dict[int, str] = {}
        self._pointers: Offsets = {}
        self._strides: Offsets = {}
        self._counts: Offsets = {}
        items = function.argument("%buffers", "ptr").offset("i8", _TUPLE_ITEMS)
        for step in (step for sweep in nest.sweeps for step in sweep.steps):
            access, entry = step.detail, nest.access_entry(step.detail)
            if step.op == "count":
                self._counts[access] = self._field(entry + AccessField.OFFSET)
            elif step.op in ("load", "store"):
                element = self._elements[access] = stored_element(step.dtype)
                array = items.offset("ptr", self._field(entry + AccessField.SLOT)).load("ptr")
                offset = self._field(entry + AccessField.OFFSET)
                self._pointers[access] = _data(array).offset(element, offset)
                self._strides[access] = self._field(entry + AccessField.STRIDE)

    def write(self) -> None:
        """Rows lie one stride apart, so it divides only where an outer axis turns over."""
        function = self._function
        reduces = len(self._nest.sweeps) > 1
        length = self._field(self._nest.sweep_entry(0) + SweepField.LENGTH)
        width = function.constant(1) if reduces else length
        unit = function.argument("%unit", "i64")
        position = function.variable(self._boundary(unit, reduces))
        stop = self._boundary(unit + 1, reduces)
        axes = self._table.offset("i64", self._field(NestField.AXES))
        with function.loop(position, stop) as start:
            row, rows = start / width, _entry(axes, 0)
            first = self._moved(self._pointers, row, self._field(NestField.RANK), axes)
            strides = {access: _entry(axes, 1 + access) for access in first}
            end = ((row - row % rows + rows) * width).at_most(stop)
            step = function.variable(function.constant(0))
            with function.loop(position, end) as current:
                number = step.get()
                pointers = {
                    access: pointer.offset(self._elements[access], number * strides[access])
                    for access, pointer in first.items()
                }
                row_start = (row + number) * width
                row_end = (row_start + width).at_most(end)
                if reduces:
                    self._reducing_row(pointers)
                else:
                    self._writer(0, []).run(pointers, current - row_start, row_end - row_start)
                position.set(row_end)
                step.set(number + 1)

    def _field(self, position: int) -> Register:
        return _entry(self._fields, position)

    def _boundary(self, unit: Register, reduces: bool) -> Register:
        work, units = self._field(NestField.WORK), self._field(NestField.UNITS)
        share = work * unit / units
        return share if reduces else (unit < units).select(share & -_UNIT_ALIGNMENT, work)

    def _writer(self, number: int, results: list[Register]) -> SweepWriter:
        sweep = self._nest.sweeps[number]
        return SweepWriter(self._function, sweep, self._counts, self._strides, results)

    def _reducing_row(self, pointers: Offsets) -> None:
        function, zero = self._function, self._function.constant(0)
        results: list[Register] = []
        for number, sweep in enumerate(self._nest.sweeps):
            entry, writer = self._nest.sweep_entry(number), self._writer(number, results)
            length = self._field(entry + SweepField.LENGTH)
            if sweep.segmented:
                used = [step.detail for step in sweep.steps if step.op in ("load", "store")]
                axes = self._table.offset("i64", self._field(entry + SweepField.AXES))
                rank = self._field(entry + SweepField.RANK)
                segments = self._field(entry + SweepField.SEGMENTS)
                with function.loop(function.variable(zero), segments, 1) as segment:
                    own = {access: pointers[access] for access in used}
                    writer.run(self._moved(own, segment, rank, axes), zero, length)
            else:
                writer.run(pointers, zero, length)
            if sweep.reduction is not None:
                results.append(writer.result())

    def _moved(
        self, pointers: Mapping[int, Register], position: Register, rank: Register, axes: Register
    ) -> Offsets:
        """The pointers at the `position`th step of a list of axes."""
        function, zero = self._function, self._function.constant(0)
        rest = function.variable(position)
        moving = {access: function.variable(pointer) for access, pointer in pointers.items()}
        with function.loop(function.variable(zero), rank, 1) as number:
            axis = axes.offset("i64", number * (1 + self._nest.accesses))
            size, left = _entry(axis, 0), rest.get()
            digit = left % size
            rest.set(left / size)
            for access, pointer in moving.items():
                distance = digit * _entry(axis, 1 + access)
                pointer.set(pointer.get().offset(self._elements[access], distance))
        return {access: pointer.get() for access, pointer in moving.items()}
