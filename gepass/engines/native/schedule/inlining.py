"""Builds one loop nest, by following values back from what it stores to what it can load."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from attrs import define, field

from gepass.engines.executable import Sizes
from gepass.engines.native.schedule import indexing
from gepass.engines.native.schedule.indexing import ZERO, Axis, Cut, Domain, Index
from gepass.engines.native.schedule.nests import Instruction, Stride
from gepass.engines.native.trace.primitives import (
    FLOATS,
    ONE,
    Apply,
    Concat,
    Count,
    Input,
    Literal,
    Reduce,
    Reshape,
    Value,
    View,
)

# Past either limit a value goes through memory, so that code grows no faster than the kernel.
_MAX_RECOMPUTATIONS = 8
_MAX_STEPS = 1500


class Store(NamedTuple):
    """A value, and the box in a buffer that it goes to."""

    value: Value
    slot: int
    shape: Sizes
    corner: Sizes


class Scratch(Protocol):
    def __contains__(self, value: Value) -> bool: ...

    def slot_for(self, value: Value) -> int:
        """Have an earlier nest store the value."""


@define
class Access:
    slot: int
    offset: int
    strides: dict[Axis, int]
    unit_axis: Axis | None = None
    """The axis whose stride is 1 whatever the sizes."""

    def stride_along(self, axis: Axis | None) -> Stride:
        if axis not in self.strides:
            return "none"
        return "unit" if axis is self.unit_axis else "any"


@define
class Pass:
    """A sweep in the making."""

    axes: Sequence[Axis]
    reduction: str | None = None
    steps: list[Instruction] = field(factory=list)
    known: dict[tuple[Value, Index], int] = field(factory=dict)

    def add(self, step: Instruction) -> int:
        self.steps.append(step)
        return len(self.steps) - 1


@define
class Inliner:
    """Raises `Refine` or `Cut` where other loops would save a trip through memory."""

    domain: Domain
    reduced_domains: dict[Reduce, Domain]
    scratch: Scratch
    may_cut: bool
    passes: list[Pass] = field(factory=list)
    accesses: list[Access] = field(factory=list)
    row_axes: frozenset[Axis] | None = None
    """The axes that every reduction's result depends on."""
    _results: dict[tuple[Value, Index], int] = field(factory=dict, init=False)
    _computed: Counter[Value] = field(factory=Counter, init=False)
    _steps: int = field(default=0, init=False)

    def store(self, stores: Sequence[Store], owner: Value | None) -> None:
        """`owner` is the value whose scratch memory is being filled, and so cannot be read."""
        last, index = Pass(self.domain.axes), self.domain.index
        for value, slot, shape, corner in stores:
            compute = self._compute if value is owner else self._pull
            result = compute(value, index, last)
            moved = [
                (at + offset, terms) for at, (offset, terms) in zip(corner, index, strict=True)
            ]
            last.add(
                Instruction(
                    "store", value.dtype, (result,), self._access(slot, shape, tuple(moved))
                )
            )
        if self.row_axes is not None:
            last.axes = [axis for axis in last.axes if axis not in self.row_axes]
        self.passes.append(last)

    def _pull(self, value: Value, index: Index, into: Pass) -> int:
        step = into.known.get((value, index))
        if step is None:
            if value in self.scratch or (isinstance(value, Apply) and self._costs_too_much(value)):
                step = self._spill(value, index, into)
            else:
                step = self._compute(value, index, into)
            into.known[value, index] = step
        return step

    def _costs_too_much(self, value: Value) -> bool:
        self._computed[value] += 1
        self._steps += 1
        return self._computed[value] > _MAX_RECOMPUTATIONS or self._steps > _MAX_STEPS

    def _compute(self, value: Value, index: Index, into: Pass) -> int:
        match value:
            case Apply():
                operands = [
                    self._pull(x, indexing.through_broadcast(value, x, index), into)
                    for x in value.operands
                ]
                return into.add(Instruction(value.op, value.dtype, tuple(operands)))
            case Input():
                access = self._access(value.slot, value.shape, index)
                return into.add(Instruction("load", value.dtype, (), access))
            case Literal():
                return into.add(Instruction("literal", value.dtype, (), _bits(value)))
            case Count():
                self.accesses.append(Access(0, value.number, {}))
                return into.add(Instruction("count", value.dtype, (), len(self.accesses) - 1))
            case View():
                return self._pull(value.source, indexing.through_view(value, index), into)
            case Reshape():
                inner = indexing.through_reshape(value.shape, value.source.shape, index)
                if inner is not None:
                    return self._pull(value.source, inner, into)
            case Concat():
                found = self._part(value, index)
                if found is not None:
                    return self._pull(*found, into)
            case Reduce() if self._is_once_per_row(index):
                return into.add(Instruction("result", value.dtype, (), self._reduce(value, index)))
        return self._spill(value, index, into)

    def _spill(self, value: Value, index: Index, into: Pass) -> int:
        access = self._access(self.scratch.slot_for(value), value.shape, index)
        return into.add(Instruction("load", value.dtype, (), access))

    def _part(self, value: Concat, index: Index) -> tuple[Value, Index] | None:
        try:
            return indexing.through_concat(value, index)
        except Cut as cut:
            if self.may_cut and cut.axis in self.domain.axes:
                raise
            return None

    def _is_once_per_row(self, index: Index) -> bool:
        axes = frozenset([axis for _, terms in index for axis, _ in terms])
        if self.row_axes is None:
            self.row_axes = axes
        return axes == self.row_axes

    def _reduce(self, value: Reduce, index: Index) -> int:
        """The number of the pass that computes it."""
        if (value, index) not in self._results:
            if value not in self.reduced_domains:
                sizes = [value.source.shape[dim] for dim in value.axes]
                self.reduced_domains[value] = Domain.over(sizes)
            domain = self.reduced_domains[value]
            inner = list(index)
            for dim, form in zip(value.axes, domain.index, strict=True):
                inner[dim] = form
            own = Pass(domain.axes, value.op)
            own.add(
                Instruction("reduce", value.dtype, (self._pull(value.source, tuple(inner), own),))
            )
            self._results[value, index] = len(self.passes)
            self.passes.append(own)
        return self._results[value, index]

    def _access(self, slot: int, shape: Sizes, index: Index) -> int:
        last = ZERO
        for size, form in zip(shape, index, strict=True):
            least, greatest = indexing.reach(*form)
            if least < 0 or greatest >= size:
                raise AssertionError(f"an index leaves the shape {list(shape)}")
            if size is not ONE:
                last = form
        offset, terms = indexing.flattened(shape, index)
        unit_axes = [axis for axis, step in last[1] if step == 1]
        self.accesses.append(
            Access(slot, offset, dict(terms), unit_axes[-1] if unit_axes else None)
        )
        return len(self.accesses) - 1


def _bits(literal: Literal) -> int:
    """As a float, NaN would equal nothing, and -0 would equal 0."""
    if literal.dtype not in FLOATS:
        return int(literal.number)
    packed = struct.pack("<f" if literal.dtype == "float32" else "<d", literal.number)
    return int.from_bytes(packed, "little", signed=True)
