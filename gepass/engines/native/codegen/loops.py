"""A nest's function: the loops over a window's rows, around each sweep."""

from __future__ import annotations

from gepass.engines.native.codegen.builder import Function, Register
from gepass.engines.native.codegen.calls import NEST_ARGUMENTS, buffer_at, offsets_at
from gepass.engines.native.codegen.cpu import Cpu
from gepass.engines.native.codegen.sweeps import Pointers, SweepWriter, addressed_element
from gepass.engines.native.schedule import records
from gepass.engines.native.schedule.nests import Nest, Place
from gepass.engines.native.schedule.records import BLOCK, AccessField, NestField, SweepField

_PREFETCH_BYTES = 2048


def nest_text(nest: Nest, cpu: Cpu) -> str:
    function = Function(cpu)
    _NestWriter(function, nest).write()
    return function.text("nest")


class _NestWriter:
    def __init__(self, function: Function, nest: Nest) -> None:
        self._function, self._nest = function, nest
        buffers, self._record, scratch, *window, self._tile, self._tile_stride = function.arguments(
            NEST_ARGUMENTS
        )
        self._rows, self._columns = window[:2], window[2:]
        self._elements: dict[int, str] = {}
        self._starts: dict[int, Register] = {}
        self._strides: dict[int, Register] = {}
        steps = [step for sweep in nest.sweeps for step in sweep.steps]
        for step in steps:
            if step.is_access:
                entry = self._record.offset("i64", records.access_entry(nest, step.detail))
                offset = entry.field(AccessField.OFFSET)
                self._starts[step.detail] = (
                    offset.convert("inttoptr", "ptr")
                    if step.op == "index"
                    else buffer_at(buffers, entry.field(AccessField.SLOT), offset)
                )
                self._elements[step.detail] = addressed_element(step)
                self._strides[step.detail] = entry.field(AccessField.STRIDE)
        self._tiles = sorted({step.detail for step in steps if step.place == "tile"})
        row_bytes = self._record.field(NestField.ROW_BYTES)
        self._kept: dict[tuple[Place, int], Register] = {
            ("row", row): scratch.offset("i8", row_bytes * row) for row in range(nest.rows)
        }

    def write(self) -> None:
        """Rows lie one stride apart, so it divides only where an outer axis turns over."""
        function, (begin, end) = self._function, self._rows
        axes, rank = self._record.follow(NestField.AXES), self._record.field(NestField.RANK)
        position = function.variable(begin)
        with function.loop(position, end) as start:
            offsets = offsets_at(start, rank, axes, self._nest.accesses, self._starts)
            strides = {access: axes.field(1 + access) for access in offsets}
            stop = (start - start % axes.field(0) + axes.field(0)).at_most(end)
            with function.loop(position, stop, 1) as row:
                pointers = dict(self._kept)
                for access, offset in offsets.items():
                    moved = offset + (row - start) * strides[access]
                    pointers["buffer", access] = self._starts[access].offset(
                        self._elements[access], moved
                    )
                for tile in self._tiles:
                    corner = (row - begin) * self._tile_stride - self._columns[0] + tile * BLOCK
                    pointers["tile", tile] = self._tile.offset("float", corner)
                self._row(pointers)

    def _row(self, pointers: Pointers) -> None:
        function, zero = self._function, self._function.constant(0)
        # After a block of a product, the next block is what will be needed.
        ahead = BLOCK * 4 if self._tiles else _PREFETCH_BYTES
        results: list[Register] = []
        for number, sweep in enumerate(self._nest.sweeps):
            writer = SweepWriter(function, sweep, self._strides, ahead, results)
            entry = self._record.offset("i64", records.sweep_entry(number))
            length = entry.field(SweepField.LENGTH)
            if len(self._nest.sweeps) == 1:
                writer.run(pointers, *self._columns)
            elif sweep.segmented:
                used = dict.fromkeys(step.detail for step in sweep.steps if step.is_access)
                axes = self._record.offset("i64", entry.field(SweepField.AXES))
                rank = entry.field(SweepField.RANK)
                with function.span(0, entry.field(SweepField.SEGMENTS)) as segment:
                    moved = dict(pointers)
                    for access, by in offsets_at(
                        segment, rank, axes, self._nest.accesses, used
                    ).items():
                        moved["buffer", access] = moved["buffer", access].offset(
                            self._elements[access], by
                        )
                    writer.run(moved, zero, length)
            else:
                writer.run(pointers, zero, length)
            if sweep.reduction is not None:
                results.append(writer.result())
