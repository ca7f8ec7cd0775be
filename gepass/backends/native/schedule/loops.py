"""Finds the loops of a nest, and parts it into its code and the numbers that the code reads."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from enum import Enum

from gepass.backends.native.schedule import records
from gepass.backends.native.schedule.buffers import LINE, Buffer, Storage
from gepass.backends.native.schedule.fusion import is_permutation
from gepass.backends.native.schedule.indexing import Axis, Cut, Domain, Refine, strides_of
from gepass.backends.native.schedule.inlining import WORTH_KEEPING, Access, Inliner, Target, Tiles
from gepass.backends.native.schedule.nests import Instruction, Nest, Stride, Sweep
from gepass.backends.native.schedule.records import (
    MOST_LANES,
    TRANSPOSED_ROWS,
    NestField,
    Record,
    SweepField,
)
from gepass.backends.native.trace.primitives import Concat, Reduce, Reshape, Value, View
from gepass.ir.sizes import (
    Shape,
    Size,
    greatest,
    is_one,
    least,
    product,
    round_up,
    same,
)

Loop = tuple[Size, list[Size]]
"""A size, and the stride of each access."""

_MAX_PIECES = 16
_SHORT_ROW = 12
_MANY_ROWS = 1024
_FEW_LANES = 4


class LoopNest:
    """It can run any window of its `rows` by `columns`. A row that is reduced is one column."""

    _row_bytes: Size = 0

    def __init__(self, inliner: Inliner, *, outer_vectorised: bool = False) -> None:
        self.values = inliner.computed.keys()
        self.accesses = accesses = inliner.accesses
        axes, row_axes = inliner.domain.axes, inliner.row_axes
        outer = [axis for axis in axes if row_axes is None or axis in row_axes]
        rows, lanes = merged(outer, accesses), None
        if row_axes is None:
            self._sweeps = [[rows.pop(0)]]
        else:
            self._sweeps = [merged(sweep.axes, accesses) for sweep in inliner.passes]
            lanes = rows.pop(0) if outer_vectorised else None
        self._rows, self._lanes = rows or merged((), accesses), lanes
        self.rows = product([size for size, _ in self._rows])
        self.columns = self._sweeps[0][0][0] if len(self._sweeps) == 1 else lanes[0] if lanes else 1
        pairs = zip(inliner.passes, self._sweeps, strict=True)
        sweeps = tuple([self._sweep(made.steps, made.reduction, loops) for made, loops in pairs])
        self.code = Nest(sweeps, len(accesses), len(inliner.kept), outer_vectorised)
        self.cost: Size = (lanes[0] if lanes else 1) * sum(
            product([size for size, _ in loops]) * (2 + sum([step.cost for step in sweep.steps]))
            for sweep, loops in zip(sweeps, self._sweeps, strict=True)
        )
        """Of one row, in lanes of vector instructions."""
        self._steps = [step for sweep in sweeps for step in sweep.steps]

    def _sweep(
        self, steps: Sequence[Instruction], reduction: str | None, loops: list[Loop]
    ) -> Sweep:
        strides, placed = (self._lanes or loops[0])[1], list(steps)
        for at, step in enumerate(steps):
            if step.is_access:
                stride = strides[step.detail]
                kind: Stride = "none" if same(stride, 0) else "unit" if is_one(stride) else "any"
                placed[at] = step._replace(stride=kind)
                plain = step[:3] == ("load", "float32", ()) and len(loops) == 1 and not self._lanes
                if plain and kind == "any" and is_one(self._rows[0][1][step.detail]):
                    placed[at] = step._replace(stride="unit", place="transposed")
        invariant = [
            step.detail
            for step in steps
            if self._lanes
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
            lengths = (
                [loops[0][0] for loops in self._sweeps] if len(self._sweeps) > 1 else [columns]
            )
            item = 8 if any(x.place == "row" and x.dtype.endswith("64") for x in self._steps) else 4
            lanes = MOST_LANES if self.code.outer_vectorised else 1
            self._row_bytes = row_bytes(greatest(*lengths) * item * lanes)
        return rows * self._row_bytes

    def repeats(self, rows: Size) -> Size:
        """How many matrices of so many rows, one after the other, are the same."""
        covered: Size = 1
        for size, strides in self._rows:
            if same(covered, rows):
                return size if all(same(stride, 0) for stride in strides) else 1
            covered *= size
        return 1

    def record(self) -> Record:
        record = Record(NestField, *[SweepField] * len(self._sweeps))
        moves: list[tuple[Size, Size]] = [(0, 0)] * len(self.accesses)
        for sweep, (inner, *_) in zip(self.code.sweeps, self._sweeps, strict=True):
            for step in sweep.steps:
                if step.is_access:
                    moves[step.detail] = (
                        (self._lanes or inner)[1][step.detail],
                        inner[1][step.detail],
                    )
        for access, move in zip(self.accesses, moves, strict=True):
            buffer = access.buffer
            record += (*(buffer.address(access.offset) if buffer else (0, access.offset)), *move)
        record.set(
            {
                NestField.CODE: self.code,
                NestField.ROW_BYTES: self._row_bytes,
                NestField.RANK: len(self._rows),
            }
        )
        record.attach(NestField.AXES, listed(self._rows))
        for number, (inner, *segments) in enumerate(self._sweeps):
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


class _Rows(Enum):
    """How a nest's rows lie, each with the least cost of a value that its sweeps keep."""

    LONG = WORTH_KEEPING
    SHORT = 1
    """Too short to fill a vector. Each lane takes one, so every load is a gather."""
    SIDE_BY_SIDE = math.inf
    """Each lane takes one, and a vector of them may not fit the cache."""


def _rows(inliner: Inliner) -> _Rows:
    outer = [axis for axis in inliner.domain.axes if axis in (inliner.row_axes or ())]
    if inliner.tiles is not None or not outer:
        return _Rows.LONG
    first = inliner.passes[0]
    length = product([axis.size for axis in first.axes])
    # One guard for both, so that neither size alone leads to another trace.
    rows = product([axis.size for axis in outer])
    may_be_short = not isinstance(length, int) or length <= _SHORT_ROW
    if may_be_short and least(_SHORT_ROW - length, rows - _MANY_ROWS) >= 0:
        return _Rows.SHORT
    # Where the last axis is the one reduced, the nest transposes: its loads are transposed instead.
    loads = [inliner.accesses[step.detail] for step in first.steps if step.is_access]
    side_by_side = any(
        each.stride_along(first.axes[-1]) == "any" and each.stride_along(outer[-1]) == "unit"
        for each in loads
    ) and (outer[-1] is inliner.domain.axes[-1] and outer[-1].size >= _FEW_LANES)
    return _Rows.SIDE_BY_SIDE if side_by_side else _Rows.LONG


def targets(value: Value, buffer: Buffer, storage: Storage) -> Iterator[tuple[Value, Target, bool]]:
    """What to compute to fill the buffer, and whether each is still to be computed.

    Movement at the end of a value becomes the place that its source is stored to.
    """
    pending = [(value, Target(buffer, 0, strides_of(value.shape)), storage.holds(value, buffer))]
    while pending:
        value, target, own = pending.pop()
        own = own or value not in storage
        if not value.size:
            continue
        if own and isinstance(value, Reshape) and _is_dense(value.shape, target.strides):
            dense = Target(buffer, target.offset, strides_of(value.source.shape))
            pending.append((value.source, dense, False))
        elif own and isinstance(value, View) and is_permutation(value):
            strides = tuple([target.strides[steps[0][0]] for _, steps in value.index_map])
            pending.append((value.source, Target(buffer, target.offset, strides), False))
        elif own and isinstance(value, Concat):
            offset = target.offset
            for part in value.parts:
                pending.append((part, Target(buffer, offset, target.strides), False))
                offset += part.shape[value.axis] * target.strides[value.axis]
        else:
            yield value, target, own


def _is_dense(shape: Shape, strides: Shape) -> bool:
    triples = zip(shape, strides, strides_of(shape), strict=True)
    return all(is_one(size) or same(stride, dense) for size, stride, dense in triples)


def loop_nests(
    value: Value, target: Target | None, storage: Storage, *, own: bool, tiles: Tiles | None = None
) -> list[LoopNest]:
    """With `tiles` there is exactly one."""
    whole = Domain.over(value.shape) if tiles is None else Domain.by_rows(value.shape)
    pending = [(whole, _Rows.LONG)]
    reduced: dict[Reduce, Domain] = {}
    nests: list[LoopNest] = []
    while pending:
        domain, assumed = pending.pop()
        may_cut = tiles is None and len(nests) + len(pending) + 1 < _MAX_PIECES
        inliner = Inliner(domain, reduced, storage, may_cut, tiles, assumed.value)
        try:
            inliner.store(value, target, own=own)
        except Cut as cut:
            pending.append((domain.between(cut.axis, cut.position, cut.axis.size), _Rows.LONG))
            pending.append((domain.between(cut.axis, 0, cut.position), _Rows.LONG))
        except Refine as refine:
            for reduction, inner in reduced.items():
                if refine.axis in inner.axes:
                    reduced[reduction] = inner.refined(refine.axis, refine.size)
            if refine.axis in domain.axes:
                domain = domain.refined(refine.axis, refine.size)
            pending.append((domain, _Rows.LONG))
        else:
            rows = _rows(inliner)
            if assumed is _Rows.LONG and rows is not assumed:
                pending.append((domain, rows))
            else:
                nests.append(LoopNest(inliner, outer_vectorised=rows is not _Rows.LONG))
    return nests
