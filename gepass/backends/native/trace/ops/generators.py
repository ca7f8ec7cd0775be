"""Ops whose values follow from shapes and positions."""

from __future__ import annotations

import math

from onnx import numpy_helper

from gepass.backends.native.trace.ops.table import Call, op
from gepass.backends.native.trace.primitives import (
    INTEGERS,
    NUMBERS,
    STORED,
    TYPES,
    Literal,
    Ramp,
    Scan,
    ShapeError,
    Value,
    apply,
    broadcast_to,
    cast,
    concat,
    count,
    positions,
    reshape,
    where,
)
from gepass.ir.sizes import Size, ceil_div, fixed
from gepass.targets.onnx.source import node_source


@op("Shape", STORED, reads_data=False)
def shape_of(call: Call) -> Value:
    sizes = call[0].shape[call.attr("start", 0) : call.attr("end")]
    return concat([Ramp("int64", (1,), size) for size in sizes] or [positions(0)], 0)


@op("Size", STORED, reads_data=False)
def size_of(call: Call) -> Value:
    return count(call[0].size)


@op("ConstantOfShape", ("int64",), since=9, shape_operands=(0,))
def filled(call: Call) -> Value:
    shape = call.numbers[0]
    if any(size < 0 for size in shape):
        raise ShapeError(f"the shape {shape} has a negative size")
    for attribute in node_source(call.node).proto.attribute:
        if attribute.name == "value":
            value = numpy_helper.to_array(attribute.t)
            if value.size != 1:
                raise ShapeError(f"its value has {value.size} elements")
            return Literal(value.dtype.name, tuple(call.settled(shape)), value.item())
    return Literal("float32", tuple(call.settled(shape)), 0)


@op("Range", NUMBERS, since=11, shape_operands=(0, 1, 2))
def arithmetic_range(call: Call) -> Value:
    if any(len(call.numbers[position]) != 1 for position in range(3)):
        raise ShapeError("start, limit and delta must be scalars")
    (start,), (limit,), (step,) = (call.numbers[position] for position in range(3))
    if not step:
        raise ShapeError("delta is 0")
    dtype, bounds = call[0].dtype, (start, limit, step)
    if dtype in INTEGERS or not any(isinstance(number, float) for number in bounds):
        span = limit - start if step > 0 else start - limit
        length = ceil_div(span, abs(step)) if span > 0 else 0
        return cast(Ramp("int64", tuple(call.settled([length])), start, step), dtype)
    first, last, delta = (x if isinstance(x, float) else fixed(x) for x in bounds)
    if not math.isfinite((last - first) / delta):
        raise ShapeError(f"the range from {first} to {last} by {delta} has no end")
    length = max(math.ceil((last - first) / delta), 0)
    if not length:
        return Literal(dtype, (0,), 0)
    # ONNX Runtime adds delta again and again, and its rounding shows in a long range.
    steps = concat([reshape(call[0], (1,)), broadcast_to(reshape(call[2], ()), (length - 1,))], 0)
    return Scan(dtype, (length,), steps, 0)


def diagonals(rows: Size, columns: Size) -> Value:
    """How far each element of a matrix lies to the right of the main diagonal."""
    return positions(columns) - reshape(positions(rows), (rows, 1))


@op("Trilu", TYPES, since=14)
def triangle(call: Call) -> Value:
    x, k = call[0], call.optional(1) or Literal("int64", (), 0)
    if len(x.shape) < 2 or k.size != 1:
        raise ShapeError(
            f"the shapes {list(x.shape)} and {list(k.shape)} are not [..., N, M] and []"
        )
    pair = reshape(k, ()), diagonals(*x.shape[-2:])
    return where(apply("le", *pair if call.attr("upper", 1) else pair[::-1]), x, 0)
