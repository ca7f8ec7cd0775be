"""Builds a loop nest's body, by following values back from what it stores to what it can load."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
from attrs import define, field, frozen

from gepass.backends.native.fusion import indexing
from gepass.backends.native.fusion.indexing import Affine, Axis, Domain, Index, Partition, Split
from gepass.backends.native.fusion.instructions import Instruction, Stride
from gepass.backends.native.fusion.memory import Memory
from gepass.backends.native.trace.primitives import (
    Apply,
    Concat,
    Literal,
    Lookup,
    Ramp,
    Reduce,
    Reshape,
    Value,
    View,
)
from gepass.ir.sizes import Shape, Size, is_one, same

# Past either limit a value goes through memory, so that code grows no faster than the kernel.
_MAX_RECOMPUTATIONS = 8
_MAX_STEPS = 1500
WORTH_KEEPING = 4


@frozen(eq=False)
class Access:
    value: Value | None
    """Whose memory it is in. None for a plain index."""
    offset: Size
    strides: dict[Axis, Size]

    @classmethod
    def at(cls, value: Value | None, position: Affine) -> Access:
        return cls(value, position[0], dict(position[1]))

    def stride_along(self, axis: Axis | None) -> Stride:
        if axis not in self.strides:
            return "none"
        return "unit" if is_one(self.strides[axis]) else "any"


@frozen
class Target:
    """Where a value is written, within the memory of a stored value."""

    stored: Value
    offset: Size
    strides: Shape


@frozen
class Tiles:
    """What sets a matmul's prologue or epilogue apart. Its last axis is that of the tiles."""

    contractions: Sequence[Value] = ()
    reductions: Collection[Value] = ()
    """Those that it can compute itself, because it sees whole rows."""


@define
class SweepBuilder:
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


@define(eq=False)
class Body:
    """What one loop nest computes, with a loop for each axis, and no address yet."""

    domain: Domain
    sweeps: list[SweepBuilder] = field(factory=list)
    accesses: list[Access] = field(factory=list)
    row_axes: frozenset[Axis] | None = None
    """The axes that every reduction's result depends on."""
    computed: Counter[Value] = field(factory=Counter)
    kept: dict[tuple[Value, Index], int] = field(factory=dict)
    """The values that a sweep leaves for later ones, each with its row of scratch memory."""
    outer_vectorised: bool = False


@define
class Inliner:
    """One attempt at a body, on one set of loops. It leaves `memory` as it is."""

    body: Body
    reduced_domains: dict[Reduce, Domain]
    memory: Memory
    may_partition: bool = False
    tiles: Tiles | None = None
    worth_keeping: float = WORTH_KEEPING
    """The least cost of a value that a sweep keeps for later ones."""
    request: Split | Partition | None = None
    """Other loops, which would save a trip through memory. Nothing more is inlined after it."""
    _results: dict[tuple[Value, Index], int] = field(factory=dict)
    _loaded: set[Value] = field(factory=set)
    _steps: int = 0

    def store(self, value: Value, target: Target | None, *, own: bool) -> None:
        """With no target, into the tile. `own` says that the value is not in memory yet."""
        last, index = SweepBuilder(self.body.domain.axes), self.body.domain.index
        if self.tiles is not None:
            self.body.row_axes, last.axes = frozenset(last.axes[:-1]), last.axes[-1:]
        result = (self._compute if own else self._pull)(value, index, last)
        if self.body.row_axes is not None:
            last.axes = [axis for axis in last.axes if axis not in self.body.row_axes]
        if target is None:
            last.add(Instruction("store", value.dtype, (result,), 0, "unit", "tile"))
        else:
            form = indexing.combined(target.offset, zip(index, target.strides, strict=True))
            self._access("store", value, Access.at(target.stored, form), last, result)
        self.body.sweeps.append(last)

    def _pull(self, value: Value, index: Index, into: SweepBuilder) -> int:
        step = into.known.get((value, index))
        if step is None:
            step = self._recall(value, index, into)
        if step is None:
            is_tile = self.tiles is not None and value in self.tiles.contractions
            if not is_tile and (self.request or self._is_loaded(value) or self._too_costly(value)):
                step = self._load(value, value.shape, index, into)
            else:
                step = self._compute(value, index, into)
        into.known[value, index] = step
        return step

    def _recall(self, value: Value, index: Index, into: SweepBuilder) -> int | None:
        for earlier in self.body.sweeps:
            step = earlier.known.get((value, index))
            if step is None or earlier.costs[step] < self.worth_keeping or len(earlier.axes) != 1:
                continue
            if not (into.reduction is None or into.axes == earlier.axes):
                continue
            if (value, index) not in self.body.kept:
                row = self.body.kept[value, index] = len(self.body.kept)
                keep = Instruction("store", value.dtype, (step,), row, "unit", "row")
                earlier.steps.insert(-1, keep)
            return into.add(
                Instruction("load", value.dtype, (), self.body.kept[value, index], "unit", "row")
            )
        return None

    def _is_loaded(self, value: Value) -> bool:
        return value in self._loaded or value in self.memory

    def _too_costly(self, value: Value) -> bool:
        self._steps += 1
        too_much = self.body.computed[value] >= _MAX_RECOMPUTATIONS or self._steps > _MAX_STEPS
        return too_much and isinstance(value, Apply)

    def _compute(self, value: Value, index: Index, into: SweepBuilder) -> int:
        self.body.computed[value] += 1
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
                form = indexing.combined(value.start, [(at, value.step) for at in index])
                return self._access("index", value, Access.at(None, form), into)
            case View():
                return self._pull(value.source, indexing.through_view(value, index), into)
            case Reshape():
                inner = None if self._is_loaded(value.source) else self._reshaped(value, index)
                if inner is None:
                    return self._load(value.source, value.shape, index, into)
                return self._pull(value.source, inner, into)
            case Lookup():
                if (unpacked := self.memory.tied_embedding(value)) is not None:
                    return self._pull(unpacked, index, into)
                table, offset = self.memory.holder(value.table), value.offset
                self._loaded.add(table)
                step = self._pull(offset, indexing.through_broadcast(value, offset, index), into)
                form = indexing.combined(0, zip(index, value.strides, strict=True))
                return self._access("load", value, Access.at(table, form), into, step)
            case Concat():
                found = self._part(value, index)
                if found is not None:
                    return self._pull(*found, into)
            case Reduce() if self._is_once_per_row(value, index):
                return into.add(Instruction("result", value.dtype, (), self._reduce(value, index)))
        return self._load(value, value.shape, index, into)

    def _load(self, value: Value, shape: Shape, index: Index, into: SweepBuilder) -> int:
        self._loaded.add(value)
        return self._access("load", value, Access.at(value, indexing.flattened(shape, index)), into)

    def _access(
        self, op: str, value: Value, access: Access, into: SweepBuilder, *operands: int
    ) -> int:
        """Its stride is provisional: the first reduction decides which axes the last sweep has."""
        self.body.accesses.append(access)
        stride = access.stride_along(into.axes[-1] if into.axes else None)
        return into.add(Instruction(op, value.dtype, operands, len(self.body.accesses) - 1, stride))

    def _reshaped(self, value: Reshape, index: Index) -> Index | None:
        found = indexing.through_reshape(value.shape, value.source.shape, index)
        if not isinstance(found, Split):
            return found
        if self.tiles is None or found.axis is not self.body.domain.axes[-1]:
            self.request = found
        return None

    def _part(self, value: Concat, index: Index) -> tuple[Value, Index] | None:
        found = indexing.through_concat(value, index)
        if not isinstance(found, Partition):
            return found
        if self.may_partition and found.axis in self.body.domain.axes:
            self.request = found
        return None

    def _is_once_per_row(self, value: Reduce, index: Index) -> bool:
        if self.tiles is not None:
            return value in self.tiles.reductions
        axes = frozenset([axis for _, terms in index for axis, _ in terms])
        if self.body.row_axes is None:
            self.body.row_axes = axes
        return axes == self.body.row_axes

    def _reduce(self, value: Reduce, index: Index) -> int:
        """The number of the sweep that computes it."""
        if (value, index) not in self._results:
            domain = self._reduced_domain(value)
            inner = list(index)
            for dim, form in zip(value.axes, domain.index, strict=True):
                inner[dim] = form
            own = SweepBuilder(domain.axes, value.op)
            own.add(
                Instruction("reduce", value.dtype, (self._pull(value.source, tuple(inner), own),))
            )
            self._results[value, index] = len(self.body.sweeps)
            self.body.sweeps.append(own)
        return self._results[value, index]

    def _reduced_domain(self, value: Reduce) -> Domain:
        """Over the last sweep's own axis where it can be, so that sweeps can share values."""
        sizes = [value.source.shape[dim] for dim in value.axes]
        free = [axis for axis in self.body.domain.axes if axis not in (self.body.row_axes or ())]
        if self.tiles is not None or (
            len(sizes) == len(free) == 1 and same(sizes[0], free[0].size)
        ):
            return Domain((free[0],), ((0, ((free[0], 1),)),))
        return self.reduced_domains.setdefault(value, Domain.over(sizes))


def _bits(literal: Literal) -> int:
    """As a float, NaN would equal nothing, and -0 would equal 0."""
    with np.errstate(over="ignore"):
        number = np.array(literal.number).astype(literal.dtype)
    return int(number.view(f"i{number.itemsize}"))
