"""Finds the loops of a nest, and parts it into its code and the numbers that the code reads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gepass.engines.native.schedule import records
from gepass.engines.native.schedule.buffers import LINE, Buffer, Storage
from gepass.engines.native.schedule.fusion import is_permutation
from gepass.engines.native.schedule.indexing import Axis, Cut, Domain, Refine, strides_of
from gepass.engines.native.schedule.inlining import Access, Inliner, Pass, Target, Tiles
from gepass.engines.native.schedule.nests import Nest, Sweep
from gepass.engines.native.schedule.records import NestField, Record, SweepField
from gepass.engines.native.sizes import Shape, Size, is_one, product, round_up, same
from gepass.engines.native.trace.primitives import Concat, Reduce, Reshape, Value, View

Loop = tuple[Size, list[Size]]
"""A size, and the stride of each access."""

_MAX_PIECES = 16


class LoopNest:
    """It can run any window of its `rows` by `columns`. One that reduces has one column."""

    def __init__(self, inliner: Inliner) -> None:
        self.values = inliner.computed.keys()
        self.accesses = accesses = inliner.accesses
        axes, row_axes = inliner.domain.axes, inliner.row_axes
        if row_axes is None:
            inner, *rows = merged(axes, accesses)
            self._sweeps = [[inner]]
        else:
            rows = merged([axis for axis in axes if axis in row_axes], accesses)
            self._sweeps = [merged(sweep.axes, accesses) for sweep in inliner.passes]
        self._rows = rows or merged((), accesses)
        self.rows = product([size for size, _ in self._rows])
        self.columns = self._sweeps[0][0][0] if len(self._sweeps) == 1 else 1
        pairs = list(zip(inliner.passes, self._sweeps, strict=True))
        sweeps = tuple([_sweep(each, accesses, len(loops) > 1) for each, loops in pairs])
        self.code = Nest(sweeps, len(accesses), len(inliner.kept))
        self.cost: Size = sum(
            product([size for size, _ in loops]) * (2 + sum([step.cost for step in sweep.steps]))
            for sweep, loops in zip(sweeps, self._sweeps, strict=True)
        )
        """Of one row, in lanes of vector instructions."""
        self._row_bytes = round_up(self._sweeps[-1][0][0] * 8, LINE) if inliner.kept else 0
        self.scratch = self._row_bytes * len(inliner.kept)

    @property
    def transposes(self) -> bool:
        return any(
            step.stride == "any" for step in self.code.sweeps[-1].steps if step.op != "index"
        )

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
        strides: list[Size] = [0] * len(self.accesses)
        for sweep, (inner, *_) in zip(self.code.sweeps, self._sweeps, strict=True):
            for step in sweep.steps:
                if step.is_access:
                    strides[step.detail] = inner[1][step.detail]
        for access, stride in zip(self.accesses, strides, strict=True):
            buffer = access.buffer
            record += (*(buffer.address(access.offset) if buffer else (0, access.offset)), stride)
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


def _sweep(made: Pass, accesses: Sequence[Access], segmented: bool) -> Sweep:
    inner = made.axes[-1] if made.axes else None
    steps = [
        step._replace(stride=accesses[step.detail].stride_along(inner)) if step.is_access else step
        for step in made.steps
    ]
    return Sweep(tuple(steps), made.reduction, segmented)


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
            strides = tuple([target.strides[steps[0][0]] for _, steps in value.picks])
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
    pending = [Domain.over(value.shape) if tiles is None else Domain.by_rows(value.shape)]
    reduced: dict[Reduce, Domain] = {}
    nests: list[LoopNest] = []
    while pending:
        domain = pending.pop()
        may_cut = tiles is None and len(nests) + len(pending) + 1 < _MAX_PIECES
        inliner = Inliner(domain, reduced, storage, may_cut, tiles)
        try:
            inliner.store(value, target, own=own)
        except Cut as cut:
            pending.append(domain.between(cut.axis, cut.position, cut.axis.size))
            pending.append(domain.between(cut.axis, 0, cut.position))
        except Refine as refine:
            for reduction, inner in reduced.items():
                if refine.axis in inner.axes:
                    reduced[reduction] = inner.refined(refine.axis, refine.size)
            mine = refine.axis in domain.axes
            pending.append(domain.refined(refine.axis, refine.size) if mine else domain)
        else:
            nests.append(LoopNest(inliner))
    return nests
