"""Builds one loop nest, by following values back from what it stores to what it can load."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Collection, Sequence

from attrs import define, field, frozen

from gepass.backends.native.schedule import indexing
from gepass.backends.native.schedule.buffers import Buffer, Storage
from gepass.backends.native.schedule.indexing import Axis, Cut, Domain, Form, Index, Refine
from gepass.backends.native.schedule.nests import Instruction, Stride
from gepass.backends.native.trace.primitives import (
    FLOATS,
    Apply,
    Concat,
    Literal,
    Lookup,
    Ramp,
    Reduce,
    Reshape,
    Value,
    View,
    flat,
)
from gepass.ir.sizes import Shape, Size, is_one, same

# Past either limit a value goes through memory, so that code grows no faster than the kernel.
_MAX_RECOMPUTATIONS = 8
_MAX_STEPS = 1500
WORTH_KEEPING = 4


@frozen(eq=False)
class Access:
    buffer: Buffer | None
    """None for a plain index."""
    offset: Size
    strides: dict[Axis, Size]

    @classmethod
    def checked(cls, buffer: Buffer, form: Form) -> Access:
        """The check becomes a guard, so it holds at every launch."""
        least, greatest = indexing.reach(*form)
        if least < 0 or greatest >= buffer.elements:
            raise AssertionError(f"an index leaves a buffer of {buffer.elements} elements")
        return cls(buffer, form[0], dict(form[1]))

    def stride_along(self, axis: Axis | None) -> Stride:
        if axis not in self.strides:
            return "none"
        return "unit" if is_one(self.strides[axis]) else "any"


@frozen
class Target:
    """Where a value is stored."""

    buffer: Buffer
    offset: Size
    strides: Shape


@frozen
class Tiles:
    """What sets a matmul's prologue or epilogue apart. Its last axis is that of the tiles."""

    contractions: Sequence[Value] = ()
    reductions: Collection[Value] = ()
    """Those that it can compute itself, because it sees whole rows."""


@define
class Pass:
    """A sweep in the making."""

    axes: Sequence[Axis]
    reduction: str | None = None
    steps: list[Instruction] = field(factory=list)
    costs: list[int] = field(factory=list)
    """What each step costs per vector, with its operands. 0 for one that is the same for all."""
    known: dict[tuple[Value, Index], int] = field(factory=dict)

    def add(self, step: Instruction) -> int:
        behind = sum([self.costs[operand] for operand in set(step.operands)])
        self.costs.append(behind + step.cost if behind or step.stride != "none" else 0)
        self.steps.append(step)
        return len(self.steps) - 1


@define
class Inliner:
    """Raises `Refine` or `Cut` where other loops would save a trip through memory."""

    domain: Domain
    reduced_domains: dict[Reduce, Domain]
    storage: Storage
    may_cut: bool = False
    tiles: Tiles | None = None
    worth_keeping: float = WORTH_KEEPING
    """The least cost of a value that a sweep keeps for later ones."""
    passes: list[Pass] = field(factory=list)
    accesses: list[Access] = field(factory=list)
    row_axes: frozenset[Axis] | None = None
    """The axes that every reduction's result depends on."""
    computed: Counter[Value] = field(factory=Counter)
    _results: dict[tuple[Value, Index], int] = field(factory=dict)
    kept: dict[tuple[Value, Index], int] = field(factory=dict)
    """The values that a sweep leaves for later ones, each with its row of scratch memory."""
    _steps: int = 0

    def store(self, value: Value, target: Target | None, *, own: bool) -> None:
        """With no target, into the tile. `own` says that the value is not in memory yet."""
        last, index = Pass(self.domain.axes), self.domain.index
        if self.tiles is not None:
            self.row_axes, last.axes = frozenset(last.axes[:-1]), last.axes[-1:]
        result = (self._compute if own else self._pull)(value, index, last)
        if self.row_axes is not None:
            last.axes = [axis for axis in last.axes if axis not in self.row_axes]
        if target is None:
            last.add(Instruction("store", value.dtype, (result,), 0, "unit", "tile"))
        else:
            form = indexing.combined(target.offset, zip(index, target.strides, strict=True))
            self._access("store", value, Access.checked(target.buffer, form), last, result)
        self.passes.append(last)

    def _pull(self, value: Value, index: Index, into: Pass) -> int:
        step = into.known.get((value, index))
        if step is None:
            step = self._recall(value, index, into)
        if step is None:
            is_tile = self.tiles is not None and value in self.tiles.contractions
            if not is_tile and (value in self.storage or self._costs_too_much(value)):
                step = self._load(value, value.shape, index, into)
            else:
                step = self._compute(value, index, into)
        into.known[value, index] = step
        return step

    def _recall(self, value: Value, index: Index, into: Pass) -> int | None:
        for earlier in self.passes:
            step = earlier.known.get((value, index))
            if step is None or earlier.costs[step] < self.worth_keeping or len(earlier.axes) != 1:
                continue
            if not (into.reduction is None or into.axes == earlier.axes):
                continue
            if (value, index) not in self.kept:
                row = self.kept[value, index] = len(self.kept)
                keep = Instruction("store", value.dtype, (step,), row, "unit", "row")
                earlier.steps.insert(-1, keep)
            return into.add(
                Instruction("load", value.dtype, (), self.kept[value, index], "unit", "row")
            )
        return None

    def _costs_too_much(self, value: Value) -> bool:
        self._steps += 1
        too_much = self.computed[value] >= _MAX_RECOMPUTATIONS or self._steps > _MAX_STEPS
        return too_much and isinstance(value, Apply)

    def _compute(self, value: Value, index: Index, into: Pass) -> int:
        self.computed[value] += 1
        if self.tiles is not None and value in self.tiles.contractions:
            number = self.tiles.contractions.index(value)
            return into.add(Instruction("load", value.dtype, (), number, "unit", "tile"))
        match value:
            case Apply():
                # The latest first: it may hold a reduction, whose sweep leaves the others behind.
                pulled = {
                    x: self._pull(x, indexing.through_broadcast(value, x, index), into)
                    for x in sorted(value.operands, key=lambda x: -x.serial)
                }
                operands = tuple([pulled[x] for x in value.operands])
                return into.add(Instruction(value.op, value.dtype, operands))
            case Literal():
                return into.add(Instruction("literal", value.dtype, (), _bits(value)))
            case Ramp():
                offset, terms = indexing.combined(value.start, [(at, value.step) for at in index])
                return self._access("index", value, Access(None, offset, dict(terms)), into)
            case View():
                return self._pull(value.source, indexing.through_view(value, index), into)
            case Reshape():
                inner = None if value.source in self.storage else self._reshaped(value, index)
                if inner is None:
                    return self._load(value.source, value.shape, index, into)
                return self._pull(value.source, inner, into)
            case Lookup():
                if (unpacked := self.storage.from_panels(value)) is not None:
                    return self._pull(unpacked, index, into)
                buffer, moved = self.storage.buffer_of(flat(value.table)), value.offset
                step = self._pull(moved, indexing.through_broadcast(value, moved, index), into)
                form = indexing.combined(0, zip(index, value.strides, strict=True))
                return self._access("load", value, Access.checked(buffer, form), into, step)
            case Concat():
                found = self._part(value, index)
                if found is not None:
                    return self._pull(*found, into)
            case Reduce() if self._is_once_per_row(value, index):
                return into.add(Instruction("result", value.dtype, (), self._reduce(value, index)))
        return self._load(value, value.shape, index, into)

    def _load(self, value: Value, shape: Shape, index: Index, into: Pass) -> int:
        access = Access.checked(self.storage.buffer_of(value), indexing.flattened(shape, index))
        return self._access("load", value, access, into)

    def _access(self, op: str, value: Value, access: Access, into: Pass, *operands: int) -> int:
        """Its stride is provisional: the first reduction decides which axes the last sweep has."""
        self.accesses.append(access)
        stride = access.stride_along(into.axes[-1] if into.axes else None)
        return into.add(Instruction(op, value.dtype, operands, len(self.accesses) - 1, stride))

    def _reshaped(self, value: Reshape, index: Index) -> Index | None:
        try:
            return indexing.through_reshape(value.shape, value.source.shape, index)
        except Refine as refine:
            if self.tiles is not None and refine.axis is self.domain.axes[-1]:
                return None
            raise

    def _part(self, value: Concat, index: Index) -> tuple[Value, Index] | None:
        try:
            return indexing.through_concat(value, index)
        except Cut as cut:
            if self.may_cut and cut.axis in self.domain.axes:
                raise
            return None

    def _is_once_per_row(self, value: Reduce, index: Index) -> bool:
        if self.tiles is not None:
            return value in self.tiles.reductions
        axes = frozenset([axis for _, terms in index for axis, _ in terms])
        if self.row_axes is None:
            self.row_axes = axes
        return axes == self.row_axes

    def _reduce(self, value: Reduce, index: Index) -> int:
        """The number of the pass that computes it."""
        if (value, index) not in self._results:
            domain = self._reduced_domain(value)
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

    def _reduced_domain(self, value: Reduce) -> Domain:
        """Over the last sweep's own axis where it can be, so that sweeps can share values."""
        sizes = [value.source.shape[dim] for dim in value.axes]
        free = [axis for axis in self.domain.axes if axis not in (self.row_axes or ())]
        if self.tiles is not None or (
            len(sizes) == len(free) == 1 and same(sizes[0], free[0].size)
        ):
            return Domain((free[0],), ((0, ((free[0], 1),)),))
        return self.reduced_domains.setdefault(value, Domain.over(sizes))


def _bits(literal: Literal) -> int:
    """As a float, NaN would equal nothing, and -0 would equal 0."""
    if literal.dtype not in FLOATS:
        return int(literal.number)
    packed = struct.pack("<f" if literal.dtype == "float32" else "<d", literal.number)
    return int.from_bytes(packed, "little", signed=True)
