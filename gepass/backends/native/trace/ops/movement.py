"""Ops that only choose which element goes where."""

from __future__ import annotations

from gepass.backends.native.trace.ops.table import Call, axis_within, op
from gepass.backends.native.trace.primitives import (
    STORED,
    Literal,
    ShapeError,
    Value,
    along,
    broadcast,
    broadcast_to,
    concat,
    crop,
    pad,
    permute,
    reshape,
    resized,
    view,
)
from gepass.ir import Node
from gepass.ir.sizes import Size, ceil_div, product
from gepass.targets.onnx.slicing import OPEN_ENDS


@op("Reshape", STORED, since=5, shape_operands=(1,))
def reshape_to(call: Call) -> Value:
    x, wanted = call[0], call.numbers[1]
    sizes = list(wanted)
    refusal = f"the shape {list(x.shape)} cannot become {wanted}"
    if sizes.count(-1) > 1 or any(size < -1 for size in sizes):
        raise ShapeError(refusal)
    if not call.attr("allowzero"):
        if 0 in sizes[len(x.shape) :]:
            raise ShapeError(refusal)
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    if -1 in sizes:
        have, given = x.size, -product(sizes)
        if not given and call.attr("allowzero"):
            have = product(size for size in x.shape if size)
            given = -product(size for size in sizes if size)
        if not given or have % given:
            raise ShapeError(refusal)
        sizes[sizes.index(-1)] = have // given
    return reshape(x, call.settled(sizes))


@op("Flatten", STORED)
def flatten(call: Call) -> Value:
    x, axis = call[0], call.attr("axis", 1)
    if axis != len(x.shape):
        axis = axis_within(axis, len(x.shape))
    return reshape(x, call.settled([product(x.shape[:axis]), product(x.shape[axis:])]))


def without_axes(x: Value, axes: set[int]) -> Value:
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    index_map = [along(None if axis in axes else kept.index(axis)) for axis in range(len(x.shape))]
    return view(x, [x.shape[axis] for axis in kept], index_map)


@op("Squeeze", STORED, shape_operands=(1,))
def squeeze(call: Call) -> Value:
    x = call[0]
    listed = call.listed(1, "axes") or [axis for axis, size in enumerate(x.shape) if size == 1]
    axes = {axis_within(axis, len(x.shape)) for axis in listed}
    for axis in sorted(axes):
        if x.shape[axis] != 1:
            raise ShapeError(f"axis {axis} of the shape {list(x.shape)} is not 1")
    return without_axes(x, axes)


@op("Unsqueeze", STORED, shape_operands=(1,))
def unsqueeze(call: Call) -> Value:
    x, listed = call[0], call.listed(1, "axes") or []
    rank = len(x.shape) + len(listed)
    axes = {axis_within(axis, rank) for axis in listed}
    if len(axes) < len(listed):
        raise ShapeError(f"the axes {listed} name one axis twice")
    kept = [axis for axis in range(rank) if axis not in axes]
    sizes = [1 if axis in axes else x.shape[kept.index(axis)] for axis in range(rank)]
    return view(x, sizes, [along(axis) for axis in kept])


@op("Transpose", STORED)
def transpose(call: Call) -> Value:
    x = call[0]
    axes = list(range(len(x.shape)))
    order = list(call.attr("perm") or axes[::-1])
    if sorted(order) != axes:
        raise ShapeError(f"{order} is no order of the axes of the shape {list(x.shape)}")
    return permute(x, order)


@op("Expand", STORED, shape_operands=(1,))
def expand(call: Call) -> Value:
    x, wanted = call[0], call.numbers[1]
    if any(size < 0 for size in wanted):
        raise ShapeError(f"the shape {wanted} has a negative size")
    return broadcast_to(x, call.settled(broadcast(x.shape, wanted)))


@op("Tile", STORED, since=6, shape_operands=(1,))
def tile(call: Call) -> Value:
    x, repeats = call[0], call.numbers[1]
    if len(repeats) != len(x.shape) or any(times < 0 for times in repeats):
        raise ShapeError(f"the shape {list(x.shape)} cannot be repeated {repeats} times")
    pairs = list(zip(repeats, x.shape, strict=True))
    index_map = [along(2 * axis + 1) for axis in range(len(pairs))]
    repeated = view(x, [size for pair in pairs for size in pair], index_map)
    return reshape(repeated, call.settled([times * size for times, size in pairs]))


@op("Slice", STORED, shape_operands=(1, 2, 3, 4))
def slice_of(call: Call) -> Value:
    x = call[0]
    starts, ends = call.listed(1, "starts") or [], call.listed(2, "ends") or []
    listed = call.listed(3, "axes") or range(len(starts))
    axes = [axis_within(axis, len(x.shape)) for axis in listed]
    steps = call.numbers.get(4) or [1] * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(set(axes)) == len(steps):
        raise ShapeError("starts, ends and steps must each have one entry for each distinct axis")
    if 0 in steps:
        raise ShapeError("a step is 0")
    sizes = list(x.shape)
    firsts = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        first, stop = _bounds(start, end, step, x.shape[axis])
        span = stop - first if step > 0 else first - stop
        sizes[axis] = ceil_div(span, abs(step)) if span > 0 else 0
        # A step far past the end would overflow a stride.
        firsts[axis] = (first, step if abs(step) < 2**31 or sizes[axis] > 1 else 1)
    sizes = call.settled(sizes)
    return crop(x, {axis: (*first, sizes[axis]) for axis, first in firsts.items()})


def _bounds(start: Size, end: Size, step: Size, size: Size) -> tuple[Size, Size]:
    if end in OPEN_ENDS:
        end = size if step > 0 else -1
    elif end < 0:
        end += size
    if start < 0:
        start += size
    if step > 0:
        return min(max(start, 0), size), min(max(end, 0), size)
    return min(max(start, 0), size - 1), min(max(end, -1), size - 1)


@op("Split", STORED, since=2, shape_operands=(1,))
def split(call: Call) -> list[Value]:
    x, count = call[0], len(call.node.outputs)
    axis = axis_within(call.attr("axis", 0), len(x.shape))
    whole = x.shape[axis]
    sizes = call.listed(1, "split")
    if not sizes:
        each = ceil_div(whole, count)
        last = whole - each * (count - 1) if call.attr("num_outputs") else each
        sizes = [each] * (count - 1) + [last]
    if len(sizes) != count or sum(sizes) != whole or min(sizes) < 0:
        raise ShapeError(f"a size of {whole} cannot be split into {count} parts of {sizes}")
    parts = []
    start: Size = 0
    for output, size in enumerate(sizes):
        shape = call.settled([*x.shape[:axis], size, *x.shape[axis + 1 :]], output)
        parts.append(crop(x, {axis: (start, 1, shape[axis])}))
        start += size
    return parts


def _first_part(node: Node) -> list[tuple[int, int, int]]:
    rank = node.inputs[0].rank if node.inputs[0] else None
    return [(0, 0, node.attrs["axis"] % rank)] if rank and len(node.inputs) > 1 else []


@op("Concat", STORED, since=4, extends=_first_part)
def concatenate(call: Call) -> Value:
    parts = call.present
    # Like ONNX Runtime, it does not compare the other sizes of an empty part.
    filled = [part for part in parts if part.size] or parts
    sizes = list(filled[0].shape)
    axis = axis_within(call.attr("axis"), len(sizes))
    others = [resized(part.shape, axis) for part in filled if part.size]
    if any(len(part.shape) != len(sizes) for part in parts) or others[1:] != others[:-1]:
        shapes = ", ".join(str(list(part.shape)) for part in parts)
        raise ShapeError(f"the shapes {shapes} cannot be joined along axis {axis}")
    if filled is not parts and any(part.shape[axis] for part in parts if not part.size):
        raise ShapeError(f"an empty part leaves a gap along axis {axis}")
    if call.rooms and resized(parts[0].shape, axis) == resized(parts[1].shape, axis):
        return call.extended(0, concat(parts[1:], axis), axis)
    return concat(filled, axis)


@op("Pad", STORED, since=2, shape_operands=(1, 3))
def pad_edges(call: Call) -> Value:
    x, pads, mode = call[0], call.listed(1, "pads") or [], call.attr("mode", "constant")
    axes = [axis_within(axis, len(x.shape)) for axis in call.numbers.get(3, range(len(x.shape)))]
    if len(pads) != 2 * len(axes) or len(set(axes)) < len(axes) or not x.shape:
        raise ShapeError(f"{pads} is not two pads for each axis of the shape {list(x.shape)}")
    filler = call.optional(2) or Literal(x.dtype, (), call.attr("value", 0))
    if filler.size != 1:
        raise ShapeError(f"the value must be a scalar, and has the shape {list(filler.shape)}")
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        kept = x.shape[axis] + min(before, 0) + min(after, 0)
        if kept < 0:
            # It takes all the elements, and some of the other side's padding too.
            if mode != "constant" or x.shape[axis] + before + after < 0:
                raise ShapeError(f"the pads {pads} take more than the shape {list(x.shape)} has")
            x = broadcast_to(
                reshape(filler, ()), resized(x.shape, axis, x.shape[axis] + before + after)
            )
            continue
        if before < 0 or after < 0:
            x = crop(x, {axis: (-min(before, 0), 1, kept)})
        if before > 0 or after > 0:
            sizes = max(before, 0), max(after, 0)
            constant = mode == "constant"
            x = (
                pad(x, axis, *sizes, reshape(filler, ()))
                if constant
                else _echo(x, axis, *sizes, mode)
            )
    return x


def _echo(x: Value, axis: int, before: Size, after: Size, mode: str) -> Value:
    """Padded with its own elements."""
    size = x.shape[axis]
    if not size or mode not in ("edge", "reflect", "wrap"):
        raise ShapeError(f"the shape {list(x.shape)} cannot be padded in the mode {mode!r}")
    if mode == "reflect" and max(before, after) >= size:
        raise ShapeError(f"a size of {size} is too short to reflect {max(before, after)} elements")
    if mode == "wrap":
        turns = ceil_div(before, size) + 1 + ceil_div(after, size)
        index_map = [along(dim + (dim >= axis)) for dim in range(len(x.shape))]
        repeated = view(x, resized(x.shape, axis, turns, size), index_map)
        whole = reshape(repeated, resized(x.shape, axis, turns * size))
        return crop(whole, {axis: (-before % size, 1, before + size + after)})
    first, last, step = (0, size - 1, 0) if mode == "edge" else (before, size - 2, -1)
    ends = crop(x, {axis: (first, step, before)}), crop(x, {axis: (last, step, after)})
    return concat([ends[0], x, ends[1]], axis)
