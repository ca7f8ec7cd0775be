"""A nest's function: the loops over a window's rows, around each sweep."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from gepass.backends.native.codegen import transposing
from gepass.backends.native.codegen.calls import (
    NEST_ARGUMENTS,
    buffer_at,
    leave_if_stopped,
    offsets_at,
    stoppable_loop,
)
from gepass.backends.native.codegen.sweeps import (
    Pointers,
    SweepWriter,
    addressed_element,
    interleaving,
    spans,
)
from gepass.backends.native.cpu import Cpu
from gepass.backends.native.fusion.instructions import Instruction, Place
from gepass.backends.native.schedule import records
from gepass.backends.native.schedule.nests import Nest, Sweep
from gepass.backends.native.schedule.records import (
    MOST_LANES,
    TRANSPOSED_ROWS,
    AccessField,
    NestField,
    SweepField,
)
from gepass.backends.native.vectors.builder import Function, Register, alignment

_PREFETCH_BYTES = 2048
_PREFETCH_STEPS = 8


def nest_text(nest: Nest, cpu: Cpu) -> str:
    function = Function(cpu)
    writer = _NestWriter(function, nest)
    writer.write()
    return function.text("nest") + (transposing.function_text(cpu) if writer.transposed else "")


class _NestWriter:
    def __init__(self, function: Function, nest: Nest) -> None:
        self._function, self._nest = function, nest
        frame, self._record, scratch, *window, self._tile, self._tile_stride = function.arguments(
            NEST_ARGUMENTS
        )
        self._frame = frame
        self._rows, self._columns = window[:2], window[2:]
        self._elements: dict[int, str] = {}
        self._starts: dict[int, Register] = {}
        self._strides: dict[int, Register] = {}
        self._tiles: set[int] = set()
        self._row_bytes = self._record.field(NestField.ROW_BYTES)
        self._kept: dict[tuple[Place, int], Register] = {
            ("row", row): scratch.offset("i8", self._row_bytes * row) for row in range(nest.rows)
        }
        self.transposed: list[tuple[int, int, Register]] = []
        """Each such access, with the number of its sweep and its rows of scratch memory."""
        for number, sweep in enumerate(nest.sweeps):
            for step in sweep.steps:
                if step.is_access:
                    self._add_access(step, frame)
                if step.place == "tile":
                    self._tiles.add(step.detail)
                elif step.place == "transposed":
                    before = nest.rows + TRANSPOSED_ROWS * len(self.transposed)
                    rows = scratch.offset("i8", self._row_bytes * before)
                    self.transposed.append((step.detail, number, rows))

    def _add_access(self, step: Instruction, frame: Register) -> None:
        entry = self._access(step.detail)
        offset = entry.field(AccessField.OFFSET)
        if step.op == "index":
            self._starts[step.detail] = offset.convert("inttoptr", "ptr")
        else:
            self._starts[step.detail] = buffer_at(frame, entry.field(AccessField.SLOT), offset)
        self._elements[step.detail] = addressed_element(step)
        self._strides[step.detail] = entry.field(AccessField.STRIDE)

    def _access(self, access: int) -> Register:
        return self._record.offset("i64", records.access_entry(self._nest, access))

    def _sweep(self, number: int) -> Register:
        return self._record.offset("i64", records.sweep_entry(number))

    def _extent(self, sweep: int) -> Sequence[Register]:
        if len(self._nest.sweeps) == 1:
            return self._columns
        return self._function.constant(0), self._sweep(sweep).field(SweepField.LENGTH)

    def _moved(self, pointers: Pointers, offsets: Mapping[int, Register]) -> Pointers:
        moved = dict(pointers)
        for access, offset in offsets.items():
            moved["buffer", access] = moved["buffer", access].offset(self._elements[access], offset)
        return moved

    def write(self) -> None:
        """Rows lie one stride apart, so it divides only where an outer axis turns over."""
        function, (begin, end) = self._function, self._rows
        axes, rank = self._record.follow(NestField.AXES), self._record.field(NestField.RANK)
        origin = dict(self._kept)
        origin.update({("buffer", access): at for access, at in self._starts.items()})
        position = function.variable(begin)
        with function.loop(position, end) as start:
            first = self._moved(
                origin, offsets_at(start, rank, axes, self._nest.accesses, self._starts)
            )
            strides = {access: axes.field(1 + access) for access in self._starts}
            stop = (start - start % axes.field(0) + axes.field(0)).at_most(end)
            with function.loop(position, stop, 1) as row:
                offsets = {access: (row - start) * stride for access, stride in strides.items()}
                pointers = dict(self._moved(first, offsets))
                for tile in sorted(self._tiles):
                    column = tile * self._function.cpu.blocking.nc - self._columns[0]
                    corner = (row - begin) * self._tile_stride + column
                    pointers["tile", tile] = self._tile.offset("float", corner)
                if self.transposed:
                    self._transpose(pointers, (row - start) & (TRANSPOSED_ROWS - 1), stop - row)
                if self._nest.outer_vectorised:
                    self._columns_at_once(pointers)
                else:
                    self._row(pointers, strides)

    def _transpose(
        self, pointers: dict[tuple[Place, int], Register], phase: Register, left: Register
    ) -> None:
        for access, sweep, rows in self.transposed:
            (first, stop), stride = self._extent(sweep), self._strides[access]
            with self._function.when(phase.equals(0)):
                source = pointers["buffer", access].offset("float", first * stride)
                height = left.at_most(TRANSPOSED_ROWS)
                transposing.call(source, stride, height, stop - first, rows, self._row_bytes)
            pointers["transposed", access] = rows.offset("i8", phase * self._row_bytes - first * 4)

    def _segments(self, number: int, pointers: Pointers) -> Iterator[Pointers]:
        """Writes the loop over a sweep's outer axes, if it has any, around the caller's body."""
        sweep, entry = self._nest.sweeps[number], self._sweep(number)
        if not sweep.segmented:
            yield pointers
            return
        used = [step.detail for step in sweep.steps if step.is_access]
        axes = self._record.offset("i64", entry.field(SweepField.AXES))
        with self._function.span(0, entry.field(SweepField.SEGMENTS)) as segment:
            leave_if_stopped(self._frame)
            rank = entry.field(SweepField.RANK)
            yield self._moved(pointers, offsets_at(segment, rank, axes, self._nest.accesses, used))

    def _row(self, pointers: Pointers, row_strides: Mapping[int, Register]) -> None:
        def ahead(step: Instruction) -> Register | int:
            """A prologue's or an epilogue's window is narrow, so it looks some rows down."""
            if not self._tiles:
                return _PREFETCH_BYTES
            return row_strides[step.detail] * (
                _PREFETCH_STEPS * alignment(self._elements[step.detail])
            )

        # A row that is reduced is never split into units, however long it is.
        polled = self._frame if len(self._nest.sweeps) > 1 else None
        results: list[Register] = []
        for number, sweep in enumerate(self._nest.sweeps):
            writer = SweepWriter(self._function, sweep, self._strides, ahead, results)
            writer.begin(self._function.cpu.lanes)
            for segment in self._segments(number, pointers):
                first, stop = self._extent(number)
                writer.run(segment, first, stop, polled)
            if sweep.reduction is not None:
                results.append(writer.result())

    def _columns_at_once(self, pointers: Pointers) -> None:
        """Outer-loop vectorised: all sweeps for a vector of columns, and then for the next."""
        function, sweeps = self._function, self._nest.sweeps
        steps = {access: self._access(access).field(AccessField.STEP) for access in self._starts}

        def ahead(step: Instruction) -> Register:
            return steps[step.detail] * (_PREFETCH_STEPS * alignment(self._elements[step.detail]))

        wide = function.cpu.lanes * min(map(interleaving, sweeps))
        assert wide <= MOST_LANES
        for span in spans(self._columns[0], self._columns[1], wide):
            results: list[Register] = []
            for number, sweep in enumerate(sweeps):
                writer = SweepWriter(function, sweep, self._strides, ahead, results)
                writer.begin(span.lanes)
                moving = {x.detail for x in sweep.steps if x.is_access}.difference(sweep.invariant)
                invariant = writer.hoist(pointers, span, partial(_moves, moving))
                for segment in self._segments(number, pointers):
                    first, stop = self._extent(number)
                    with stoppable_loop(self._frame, function.variable(first), stop, 1) as at:
                        offsets = {access: at * steps[access] for access in sorted(moving)}
                        kept = self._kept_at(sweep, at * wide - span.at)
                        writer.body(
                            dict(invariant), {**self._moved(segment, offsets), **kept}, span
                        )
                if sweep.reduction is not None:
                    results.append(writer.totals())

    def _kept_at(self, sweep: Sweep, offset: Register) -> Pointers:
        """An outer-vectorised nest keeps a vector for each position, shared by all its columns."""
        return {
            ("row", x.detail): self._kept["row", x.detail].offset(addressed_element(x), offset)
            for x in sweep.steps
            if x.place == "row"
        }


def _moves(accesses: set[int], step: Instruction) -> bool:
    return step.place == "row" or (step.is_access and step.detail in accesses)
