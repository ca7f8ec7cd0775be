"""Parts finished nests into what the code depends on, and the table of numbers that it reads."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from attrs import define, field
from numpy.typing import NDArray

from gepass.engines.native.schedule.indexing import Axis
from gepass.engines.native.schedule.inlining import Access, Inliner, Pass
from gepass.engines.native.schedule.nests import Instruction, Nest, NestField, Sweep, SweepField

Loop = tuple[int, list[int]]
"""A size, and the stride of each access."""

# Small enough that the nests of a stage, which take turns unit by unit, share what is in cache.
_ELEMENTS_PER_UNIT = 1 << 13
_MAX_UNITS = 1 << 20

_NANOSECONDS = {"load": 0.15, "store": 0.25, "div": 0.3, "sqrt": 0.5, "pow": 3.0}
_NANOSECONDS |= dict.fromkeys(("exp", "log", "sin", "cos", "tanh", "sigmoid", "erf"), 0.5)
_OTHER_NANOSECONDS = 0.02


@define
class Table:
    stages: list[tuple[Nest, ...]] = field(factory=list)
    _fields: list[int] = field(factory=list)
    _axes: list[int] = field(factory=list)
    _pointers: list[int] = field(factory=list)
    """The fields that hold a position in `_axes`."""

    def add_stage(self, inliners: Sequence[Inliner]) -> tuple[int, float]:
        """The stage's units of work, and a guess at its time in seconds."""
        starts, nests, elements, nanoseconds = [], [], 0, 0.0
        for inliner in inliners:
            starts.append(len(self._fields))
            nests.append(self._add_nest(inliner))
            rows = math.prod([axis.size for axis in inliner.row_axes or ()])
            for sweep in inliner.passes:
                size = rows * math.prod([axis.size for axis in sweep.axes])
                each = [_NANOSECONDS.get(step.op, _OTHER_NANOSECONDS) for step in sweep.steps]
                elements, nanoseconds = max(elements, size), nanoseconds + size * sum(each)
        work = max([self._fields[start + NestField.WORK] for start in starts], default=1)
        units = max(1, min(elements // _ELEMENTS_PER_UNIT, work, _MAX_UNITS))
        for start in starts:
            self._fields[start + NestField.UNITS] = units
        self.stages.append(tuple(nests))
        return units, nanoseconds * 1e-9

    def array(self) -> NDArray[np.int64]:
        table = np.array(self._fields + self._axes, np.int64)
        table[self._pointers] += len(self._fields)
        return table

    def _add_nest(self, inliner: Inliner) -> Nest:
        accesses = inliner.accesses
        if inliner.row_axes is None:
            inner, *rows = _merged(inliner.domain.axes, accesses)
            work = inner[0] * math.prod([size for size, _ in rows])
            loops = [[inner]]
        else:
            axes = [axis for axis in inliner.domain.axes if axis in inliner.row_axes]
            rows = _merged(axes, accesses)
            work = math.prod([size for size, _ in rows])
            loops = [_merged(sweep.axes, accesses) for sweep in inliner.passes]
        self._pointers.append(len(self._fields) + NestField.AXES)
        self._fields += (work, 0, *self._add_axes(rows or _merged((), accesses)))
        sweeps, strides = [], [0] * len(accesses)
        for sweep, (inner, *segments) in zip(inliner.passes, loops, strict=True):
            count = math.prod([size for size, _ in segments])
            self._pointers.append(len(self._fields) + SweepField.AXES)
            self._fields += (inner[0], count, *self._add_axes(segments))
            segmented = inliner.row_axes is not None and len(sweep.axes) > 1
            sweeps.append(Sweep(_with_strides(sweep, accesses), sweep.reduction, segmented))
            for step in sweep.steps:
                if step.op in ("load", "store"):
                    strides[step.detail] = inner[1][step.detail]
        for access, stride in zip(accesses, strides, strict=True):
            self._fields += (access.slot, access.offset, stride)
        return Nest(tuple(sweeps), len(accesses))

    def _add_axes(self, loops: Sequence[Loop]) -> tuple[int, int]:
        position = len(self._axes)
        for size, strides in loops:
            self._axes += (size, *strides)
        return len(loops), position


def _merged(axes: Sequence[Axis], accesses: Sequence[Access]) -> list[Loop]:
    """As few loops as do the work of `axes`, innermost first. The innermost keeps its strides."""
    loops: list[Loop] = []
    for axis in reversed(axes):
        if loops and axis.size == 1:
            continue
        strides = [access.strides.get(axis, 0) for access in accesses]
        if loops and strides == [stride * loops[-1][0] for stride in loops[-1][1]]:
            loops[-1] = (loops[-1][0] * axis.size, loops[-1][1])
        else:
            loops.append((axis.size, strides))
    return loops or [(1, [0] * len(accesses))]


def _with_strides(sweep: Pass, accesses: Sequence[Access]) -> tuple[Instruction, ...]:
    inner = sweep.axes[-1] if sweep.axes else None
    return tuple(
        [
            Instruction(*step[:4], accesses[step.detail].stride_along(inner))
            if step.op in ("load", "store")
            else step
            for step in sweep.steps
        ]
    )
