"""Finds the loops on which most of a value can be inlined, and how they are vectorised."""

from __future__ import annotations

import math
from collections.abc import Iterator
from enum import Enum

from gepass.backends.native.fusion.indexing import Domain, Partition, Split, strides_of
from gepass.backends.native.fusion.inlining import WORTH_KEEPING, Body, Inliner, Target, Tiles
from gepass.backends.native.fusion.memory import Memory, is_permutation
from gepass.backends.native.trace.primitives import Concat, Reduce, Reshape, Update, Value, View
from gepass.ir.sizes import Shape, is_one, least, product, same

_MAX_PIECES = 16
_SHORT_ROW = 12
_MANY_ROWS = 1024
_FEW_LANES = 4


def bodies(
    value: Value, target: Target | None, memory: Memory, *, own: bool, tiles: Tiles | None = None
) -> list[Body]:
    """One for each part of the value. With `tiles` there is exactly one."""
    whole = Domain.over(value.shape) if tiles is None else Domain.by_rows(value.shape)
    pending = [(whole, _Rows.LONG)]
    reduced: dict[Reduce, Domain] = {}
    found: list[Body] = []
    while pending:
        domain, assumed = pending.pop()
        may_partition = tiles is None and len(found) + len(pending) + 1 < _MAX_PIECES
        body = Body(domain)
        attempt = Inliner(body, reduced, memory, may_partition, tiles, assumed.value)
        attempt.store(value, target, own=own)
        match attempt.request:
            case Partition() as at:
                pending += [(part, _Rows.LONG) for part in reversed(domain.partitioned(at))]
            case Split() as split:
                reduced = {each: inner.split(split) for each, inner in reduced.items()}
                pending.append((domain.split(split), _Rows.LONG))
            case None:
                rows = _Rows.LONG if tiles else _rows(body)
                if assumed is _Rows.LONG and rows is not assumed:
                    pending.append((domain, rows))
                else:
                    body.outer_vectorised = rows is not _Rows.LONG
                    memory.stored.update([each.value for each in body.accesses if each.value])
                    found.append(body)
    return found


class _Rows(Enum):
    """How a nest's rows lie, each with the least cost of a value that its sweeps keep."""

    LONG = WORTH_KEEPING
    SHORT = 1
    """Too short to fill a vector. Each lane takes one, so every load is a gather."""
    SIDE_BY_SIDE = math.inf
    """Each lane takes one, and a vector of them may not fit the cache."""


def _rows(body: Body) -> _Rows:
    outer = [axis for axis in body.domain.axes if axis in (body.row_axes or ())]
    if not outer:
        return _Rows.LONG
    first = body.sweeps[0]
    length = product([axis.size for axis in first.axes])
    # One guard for both, so that neither size alone leads to another trace.
    rows = product([axis.size for axis in outer])
    may_be_short = not isinstance(length, int) or length <= _SHORT_ROW
    if may_be_short and least(_SHORT_ROW - length, rows - _MANY_ROWS) >= 0:
        return _Rows.SHORT
    # Where the last axis is the one reduced, the nest transposes: its loads are transposed instead.
    loads = [body.accesses[step.detail] for step in first.steps if step.is_access]
    side_by_side = any(
        each.stride_along(first.axes[-1]) == "any" and each.stride_along(outer[-1]) == "unit"
        for each in loads
    ) and (outer[-1] is body.domain.axes[-1] and outer[-1].size >= _FEW_LANES)
    return _Rows.SIDE_BY_SIDE if side_by_side else _Rows.LONG


def targets(stored: Value, memory: Memory) -> Iterator[tuple[Value, Target, bool]]:
    """What to compute to fill its memory, and whether each is still to be computed.

    Movement at the end of a value becomes the place that its source is stored to.
    """
    pending = [(stored, Target(stored, 0, strides_of(stored.shape)), True)]
    while pending:
        value, target, own = pending.pop()
        own = own or value not in memory
        if not value.size:
            continue
        if own and isinstance(value, Reshape) and _is_dense(value.shape, target.strides):
            dense = Target(stored, target.offset, strides_of(value.source.shape))
            pending.append((value.source, dense, False))
        elif own and isinstance(value, View) and is_permutation(value):
            strides = tuple([target.strides[steps[0][0]] for _, steps in value.index_map])
            pending.append((value.source, Target(stored, target.offset, strides), False))
        elif own and isinstance(value, Update):
            offset = value.start * target.strides[value.axis]
            pending.append((value.source, Target(stored, offset, target.strides), False))
        elif own and isinstance(value, Concat):
            offset = target.offset
            for part in value.parts:
                pending.append((part, Target(stored, offset, target.strides), False))
                offset += part.shape[value.axis] * target.strides[value.axis]
        else:
            yield value, target, own


def _is_dense(shape: Shape, strides: Shape) -> bool:
    triples = zip(shape, strides, strides_of(shape), strict=True)
    return all(is_one(size) or same(stride, dense) for size, stride, dense in triples)
