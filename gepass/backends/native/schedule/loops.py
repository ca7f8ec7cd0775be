"""Merges a body's loops, and parts the nest into its code and the numbers that the code reads."""

from __future__ import annotations

from collections.abc import Sequence

from gepass.backends.native.fusion.indexing import Axis
from gepass.backends.native.fusion.inlining import Access, Body
from gepass.backends.native.fusion.instructions import Instruction, Stride
from gepass.backends.native.schedule import records
from gepass.backends.native.schedule.buffers import LINE, Buffers
from gepass.backends.native.schedule.nests import Nest, Sweep
from gepass.backends.native.schedule.records import (
    MOST_LANES,
    TRANSPOSED_ROWS,
    NestField,
    Record,
    SweepField,
)
from gepass.ir.sizes import Size, greatest, is_one, product, round_up, same

Loop = tuple[Size, list[Size]]
"""A size, and the stride of each access."""


class LoopNest:
    """It can run any window of its `rows` by `columns`. A row that is reduced is one column."""

    _row_bytes: Size = 0

    def __init__(self, body: Body, buffers: Buffers) -> None:
        self.values = body.computed.keys()
        self.accesses = accesses = body.accesses
        self.buffers = [buffers.checked(access) for access in accesses]
        axes, row_axes, outer_vectorised = body.domain.axes, body.row_axes, body.outer_vectorised
        outer = [axis for axis in axes if row_axes is None or axis in row_axes]
        rows, lanes = merged(outer, accesses), None
        if row_axes is None:
            self.sweeps = [[rows.pop(0)]]
        else:
            self.sweeps = [merged(sweep.axes, accesses) for sweep in body.sweeps]
            lanes = rows.pop(0) if outer_vectorised else None
        self.row_loops, self.lanes = rows or merged((), accesses), lanes
        self.rows = product([size for size, _ in self.row_loops])
        self.columns = self.sweeps[0][0][0] if len(self.sweeps) == 1 else lanes[0] if lanes else 1
        pairs = zip(body.sweeps, self.sweeps, strict=True)
        sweeps = tuple([self._sweep(made.steps, made.reduction, loops) for made, loops in pairs])
        self.code = Nest(sweeps, len(accesses), len(body.kept), outer_vectorised)
        self.cost: Size = (lanes[0] if lanes else 1) * sum(
            product([size for size, _ in loops]) * (2 + sum([step.cost for step in sweep.steps]))
            for sweep, loops in zip(sweeps, self.sweeps, strict=True)
        )
        """Of one row, in lanes of vector instructions."""
        self._steps = [step for sweep in sweeps for step in sweep.steps]

    def _sweep(
        self, steps: Sequence[Instruction], reduction: str | None, loops: list[Loop]
    ) -> Sweep:
        strides, placed = (self.lanes or loops[0])[1], list(steps)
        for at, step in enumerate(steps):
            if step.is_access:
                stride = strides[step.detail]
                kind: Stride = "none" if same(stride, 0) else "unit" if is_one(stride) else "any"
                placed[at] = step._replace(stride=kind)
                plain = step[:3] == ("load", "float32", ()) and len(loops) == 1 and not self.lanes
                if plain and kind == "any" and is_one(self.row_loops[0][1][step.detail]):
                    placed[at] = step._replace(stride="unit", place="transposed")
        invariant = [
            step.detail
            for step in steps
            if self.lanes
            and step.is_access
            and all(same(each[step.detail], 0) for _, each in loops)
        ]
        return Sweep(tuple(placed), reduction, len(loops) > 1, tuple(invariant))

    @property
    def transposes(self) -> bool:
        return any(
            x.place == "transposed" or (x.stride == "any" and x.op != "index") for x in self._steps
        )

    def scratch(self, columns: Size) -> Size:
        """The bytes that it needs for windows of up to so many columns. `record` relies on it."""
        rows = self.code.rows + TRANSPOSED_ROWS * sum(
            step.place == "transposed" for step in self._steps
        )
        if rows:
            lengths = [loops[0][0] for loops in self.sweeps] if len(self.sweeps) > 1 else [columns]
            item = 8 if any(x.place == "row" and x.dtype.endswith("64") for x in self._steps) else 4
            lanes = MOST_LANES if self.code.outer_vectorised else 1
            self._row_bytes = row_bytes(greatest(*lengths) * item * lanes)
        return rows * self._row_bytes

    def repeats(self, rows: Size) -> Size:
        """How many matrices of so many rows, one after the other, are the same."""
        covered: Size = 1
        for size, strides in self.row_loops:
            if same(covered, rows):
                return size if all(same(stride, 0) for stride in strides) else 1
            covered *= size
        return 1

    def record(self) -> Record:
        record = Record(NestField, *[SweepField] * len(self.sweeps))
        moves: list[tuple[Size, Size]] = [(0, 0)] * len(self.accesses)
        for sweep, (inner, *_) in zip(self.code.sweeps, self.sweeps, strict=True):
            for step in sweep.steps:
                if step.is_access:
                    moves[step.detail] = (
                        (self.lanes or inner)[1][step.detail],
                        inner[1][step.detail],
                    )
        for access, buffer, move in zip(self.accesses, self.buffers, moves, strict=True):
            record += (*(buffer.address(access.offset) if buffer else (0, access.offset)), *move)
        record.set(
            {
                NestField.CODE: self.code,
                NestField.ROW_BYTES: self._row_bytes,
                NestField.RANK: len(self.row_loops),
            }
        )
        record.attach(NestField.AXES, listed(self.row_loops))
        for number, (inner, *segments) in enumerate(self.sweeps):
            entry = records.sweep_entry(number)
            record[entry + SweepField.LENGTH] = inner[0]
            record[entry + SweepField.SEGMENTS] = product([size for size, _ in segments])
            record[entry + SweepField.RANK] = len(segments)
            record.attach(entry + SweepField.AXES, listed(segments))
        return record


def listed(loops: Sequence[Loop]) -> list[Size]:
    return [number for size, strides in loops for number in (size, *strides)]


def merged(axes: Sequence[Axis], accesses: Sequence[Access]) -> list[Loop]:
    """As few loops as do the work of `axes`, innermost first. The innermost keeps its strides."""
    loops: list[Loop] = []
    for axis in reversed(axes):
        strides = [access.strides.get(axis, 0) for access in accesses]
        if loops and all(map(same, strides, [stride * loops[-1][0] for stride in loops[-1][1]])):
            loops[-1] = (loops[-1][0] * axis.size, loops[-1][1])
        else:
            loops.append((axis.size, strides))
    return loops or [(1, [0] * len(accesses))]


def row_bytes(size: Size) -> Size:
    """An odd number of cache lines, so that a column spreads over the whole cache."""
    return round_up(size, 2 * LINE) + LINE
