"""Gather and its kin. An index out of range fails the launch, and reads nothing out of bounds."""

from __future__ import annotations

import functools

from gepass.backends.native.trace.ops.movement import without_axes
from gepass.backends.native.trace.ops.table import Call, axis_within, op
from gepass.backends.native.trace.primitives import (
    HALVES,
    STORED,
    Literal,
    Lookup,
    ShapeError,
    Value,
    apply,
    cast,
    count,
    crop,
    narrow_form,
    reshape,
    resized,
    transposed,
    where,
)
from gepass.backends.native.trace.quantised import blocks_of, expanded
from gepass.ir.sizes import Shape, Size, fixed, product


def _strides(shape: Shape) -> Shape:
    return tuple([product(shape[axis + 1 :]) for axis in range(len(shape))])


def _offset(call: Call, table: Value, axis: int, indices: Value) -> Value:
    def checked() -> Value:
        size, index = count(table.shape[axis]), cast(indices, "int64")
        index = where(index < 0, index + size, index)
        outside = apply("or", index < 0, apply("le", size, index))
        call.faults.append((outside, f"an index is out of range for axis {axis}"))
        return where(outside, 0, index)

    index = call.once(("index", indices, table.shape[axis]), checked)
    return index * count(_strides(table.shape)[axis])


def _lookup(table: Value, shape: Shape, offset: Value, strides: Shape) -> Value:
    # An empty table has no element to read. Any index into it has raised a fault.
    if not table.size:
        return Literal(table.dtype, shape, 0)
    narrow = narrow_form(table, *HALVES) or table
    return cast(Lookup(narrow.dtype, shape, narrow, offset, strides), table.dtype)


def take(call: Call, table: Value, axis: int, indices: Value) -> Value:
    shape, strides = table.shape, _strides(table.shape)
    offset = _offset(call, table, axis, indices)
    offset = reshape(offset, (*indices.shape, *[1] * len(shape[axis + 1 :])))
    zeros = [0] * len(indices.shape)
    return _lookup(
        table, resized(shape, axis, *indices.shape), offset, resized(strides, axis, *zeros)
    )


@op("Gather", STORED)
def gather(call: Call) -> Value:
    table, indices = call[0], call[1]
    axis = axis_within(call.attr("axis", 0), len(table.shape))
    if not (isinstance(indices, Literal) and len(indices.shape) < 2):
        if len(table.shape) == 2 and not axis and (blocks := blocks_of(transposed(table))):
            codes, scales, zeros = (take(call, part, 0, indices) for part in blocks.sources)
            return expanded(codes, scales, zeros, blocks.bits, table.shape[1])
        return take(call, table, axis, indices)
    index, size = int(indices.number), table.shape[axis]
    if indices.size and not -size <= index < size:
        raise ShapeError(f"an index is out of range for axis {axis}")
    picked = crop(table, {axis: (index + size if index < 0 else index, 0, indices.size)})
    return picked if indices.shape else without_axes(picked, {axis})


@op("GatherElements", STORED, since=11)
def gather_elements(call: Call) -> Value:
    table, indices = call[0], call[1]
    axis = axis_within(call.attr("axis", 0), len(table.shape))
    pairs = zip(resized(indices.shape, axis), resized(table.shape, axis), strict=False)
    if len(indices.shape) != len(table.shape) or any(own > most for own, most in pairs):
        raise ShapeError(f"the shape {list(indices.shape)} does not fit {list(table.shape)}")
    strides = resized(_strides(table.shape), axis, 0)
    return _lookup(table, indices.shape, _offset(call, table, axis, indices), strides)


@op("GatherND", STORED, since=11)
def gather_slices(call: Call) -> Value:
    table, indices, batch = call[0], call[1], call.attr("batch_dims", 0)
    depth = fixed(indices.shape[-1]) if indices.shape else 0
    if not (
        0 <= batch < len(indices.shape)
        and 0 < depth <= len(table.shape) - batch
        and indices.shape[:batch] == table.shape[:batch]
    ):
        raise ShapeError(f"the shape {list(indices.shape)} does not fit {list(table.shape)}")
    last, outer, inner = len(indices.shape) - 1, indices.shape[:-1], table.shape[batch + depth :]
    offsets = [
        _offset(call, table, batch + column, crop(indices, {last: (column, 1, 1)}))
        for column in range(depth)
    ]
    offset = reshape(functools.reduce(Value.__add__, offsets), (*outer, *[1] * len(inner)))
    strides = _strides(table.shape)
    zeros: list[Size] = [0] * (last - batch)
    own = (*strides[:batch], *zeros, *strides[batch + depth :])
    return _lookup(table, (*outer, *inner), offset, own)
