"""Ops that only choose which element goes where."""

from __future__ import annotations

import math

from gepass.engines.native.trace.ops.table import Call, axis_within, op
from gepass.engines.native.trace.primitives import (
    ONE,
    TYPES,
    ShapeError,
    Value,
    broadcast,
    concat,
    crop,
    reshape,
    view,
)
from gepass.targets.onnx.slicing import clamped_slice


@op("Reshape", TYPES, since=5, shape_operands=(1,))
def reshape_to(call: Call) -> Value:
    x, wanted = call[0], call.integers[1]
    sizes = list(wanted)
    refusal = f"the shape {list(x.shape)} cannot become {wanted}"
    if sizes.count(-1) > 1 or any(size < -1 for size in sizes):
        raise ShapeError(refusal)
    if not call.attr("allowzero"):
        if 0 in sizes[len(x.shape) :]:
            raise ShapeError(refusal)
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    if -1 in sizes:
        have, given = x.size, -math.prod(sizes)
        if not given and call.attr("allowzero"):
            have = math.prod(size for size in x.shape if size)
            given = -math.prod(size for size in sizes if size)
        if not given or have % given:
            raise ShapeError(refusal)
        sizes[sizes.index(-1)] = have // given
    return reshape(x, call.settled(sizes))


@op("Flatten", TYPES)
def flatten(call: Call) -> Value:
    x, axis = call[0], call.attr("axis", 1)
    if axis != len(x.shape):
        axis = axis_within(axis, len(x.shape))
    return reshape(x, call.settled([math.prod(x.shape[:axis]), math.prod(x.shape[axis:])]))


def without_axes(x: Value, axes: set[int]) -> Value:
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    picks = [(None if axis in axes else kept.index(axis), 1, 0) for axis in range(len(x.shape))]
    return view(x, [x.shape[axis] for axis in kept], picks)


@op("Squeeze", TYPES, shape_operands=(1,))
def squeeze(call: Call) -> Value:
    x = call[0]
    ones = {axis for axis, size in enumerate(x.shape) if size == 1}
    axes = {axis_within(axis, len(x.shape)) for axis in call.listed(1, "axes") or ones}
    if not axes <= ones:
        raise ShapeError(f"axis {min(axes - ones)} of the shape {list(x.shape)} is not 1")
    return without_axes(x, axes)


@op("Unsqueeze", TYPES, shape_operands=(1,))
def unsqueeze(call: Call) -> Value:
    x, listed = call[0], call.listed(1, "axes") or []
    rank = len(x.shape) + len(listed)
    axes = {axis_within(axis, rank) for axis in listed}
    if len(axes) < len(listed):
        raise ShapeError(f"the axes {listed} name one axis twice")
    kept = [axis for axis in range(rank) if axis not in axes]
    sizes = [ONE if axis in axes else x.shape[kept.index(axis)] for axis in range(rank)]
    return view(x, sizes, [(axis, 1, 0) for axis in kept])


@op("Transpose", TYPES)
def transpose(call: Call) -> Value:
    x = call[0]
    axes = list(range(len(x.shape)))
    order = list(call.attr("perm") or axes[::-1])
    if sorted(order) != axes:
        raise ShapeError(f"{order} is no order of the axes of the shape {list(x.shape)}")
    return view(x, [x.shape[axis] for axis in order], [(order.index(axis), 1, 0) for axis in axes])


@op("Expand", TYPES, shape_operands=(1,))
def expand(call: Call) -> Value:
    x, wanted = call[0], call.integers[1]
    if any(size < 0 for size in wanted):
        raise ShapeError(f"the shape {wanted} has a negative size")
    sizes = call.settled(broadcast(x.shape, tuple(wanted)))
    own = enumerate(x.shape, len(sizes) - len(x.shape))
    return view(x, sizes, [(axis if size == sizes[axis] else None, 1, 0) for axis, size in own])


@op("Slice", TYPES, shape_operands=(1, 2, 3, 4))
def slice_of(call: Call) -> Value:
    x = call[0]
    starts, ends = call.listed(1, "starts") or [], call.listed(2, "ends") or []
    listed = call.listed(3, "axes") or range(len(starts))
    axes = [axis_within(axis, len(x.shape)) for axis in listed]
    steps = call.integers.get(4) or [1] * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(set(axes)) == len(steps):
        raise ShapeError("starts, ends and steps must each have one entry for each distinct axis")
    if 0 in steps:
        raise ShapeError("a step is 0")
    sizes = list(x.shape)
    firsts = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        taken = range(x.shape[axis])[clamped_slice(start, end, step, x.shape[axis])]
        sizes[axis] = len(taken)
        # A step far past the end would overflow a stride.
        firsts[axis] = (taken.start, step if abs(step) < 2**31 or len(taken) > 1 else 1)
    sizes = call.settled(sizes)
    return crop(x, {axis: (*first, sizes[axis]) for axis, first in firsts.items()})


@op("Split", TYPES, since=2, shape_operands=(1,))
def split(call: Call) -> list[Value]:
    x, count = call[0], len(call.node.outputs)
    axis = axis_within(call.attr("axis", 0), len(x.shape))
    whole = x.shape[axis]
    sizes = call.listed(1, "split")
    if not sizes:
        each = -(-whole // count)
        last = whole - each * (count - 1) if call.attr("num_outputs") else each
        sizes = [each] * (count - 1) + [last]
    if len(sizes) != count or sum(sizes) != whole or min(sizes) < 0:
        raise ShapeError(f"a size of {whole} cannot be split into {count} parts of {sizes}")
    parts, start = [], 0
    for output, size in enumerate(sizes):
        shape = call.settled([*x.shape[:axis], size, *x.shape[axis + 1 :]], output)
        parts.append(crop(x, {axis: (start, 1, shape[axis])}))
        start += size
    return parts


@op("Concat", TYPES, since=4)
def concatenate(call: Call) -> Value:
    parts = call.present
    # Like ONNX Runtime, it does not compare the other sizes of an empty part.
    filled = [part for part in parts if part.size] or parts
    sizes = list(filled[0].shape)
    axis = axis_within(call.attr("axis"), len(sizes))
    others = {part.shape[:axis] + part.shape[axis + 1 :] for part in filled if part.size}
    if len(others) > 1 or any(len(part.shape) != len(sizes) for part in parts):
        shapes = ", ".join(str(list(part.shape)) for part in parts)
        raise ShapeError(f"the shapes {shapes} cannot be joined along axis {axis}")
    if len(filled) == 1:
        return filled[0]
    sizes[axis] = sum(part.shape[axis] for part in filled)
    return concat(parts, axis, sizes)
