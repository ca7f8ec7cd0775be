"""Shapes that ONNX's own rules leave open when a size is a symbol, or state wrongly."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gepass.ir import Dim, Shape
from gepass.targets.onnx.inference.contents import Given, argument, items_of, slice_arguments
from gepass.targets.onnx.inference.symbols import SymbolicDims
from gepass.targets.onnx.slicing import OPEN_ENDS, clamped_slice
from gepass.targets.onnx.source import Operation

Rule = Callable[[Operation, Given, Shape | None, SymbolicDims], Shape | None]


def refined_shape(
    operation: Operation, given: Given, inferred: Shape | None, symbols: SymbolicDims
) -> Shape | None:
    """The shape of a node's first output, given what ONNX inferred for it."""
    rule = _RULES.get(operation.op)
    if rule is None:
        return inferred
    try:
        shape = rule(operation, given, inferred, symbols)
    except (ValueError, TypeError, IndexError, ArithmeticError):
        return inferred  # The node is malformed, which its engine will say.
    return inferred if shape is None else shape


def _shape(given: Given, position: int = 0) -> Shape | None:
    value = given[position]
    return None if value is None else value.shape


def _sizes(items: list[Any]) -> Shape:
    return tuple(None if isinstance(item, int) and item < 0 else item for item in items)


def _broadcast(op: Operation, given: Given, _: Shape | None, symbols: SymbolicDims) -> Shape | None:
    shapes = [value.shape for value in given if value and value.shape is not None]
    if len(shapes) < len(given) or "broadcast" in op.attrs:
        return None
    return symbols.broadcast(shapes)


def _matmul(
    _: Operation, given: Given, inferred: Shape | None, symbols: SymbolicDims
) -> Shape | None:
    left, right = _shape(given), _shape(given, 1)
    if inferred is None or left is None or right is None or min(len(left), len(right)) < 2:
        return None
    return symbols.broadcast([left[:-2], right[:-2]]) + inferred[-2:]


def _reshape(op: Operation, given: Given, _: Shape | None, symbols: SymbolicDims) -> Shape | None:
    target, data = argument(op, given, "shape", 1), _shape(given)
    if target is None:
        return None
    if not op.attrs.get("allowzero"):
        target = [(data[at] if data else None) if d == 0 else d for at, d in enumerate(target)]
    if -1 in target and data is not None:
        at = target.index(-1)
        target[at] = symbols.quotient(data, target[:at] + target[at + 1 :])
    return _sizes(target)


def _flatten(op: Operation, given: Given, _: Shape | None, symbols: SymbolicDims) -> Shape | None:
    data, axis = _shape(given), op.attrs["axis"]
    if data is None:
        return (None, None)
    return symbols.product(data[:axis]), symbols.product(data[axis:])


def _expand(_: Operation, given: Given, __: Shape | None, symbols: SymbolicDims) -> Shape | None:
    data, target = _shape(given), items_of(given[1])
    return None if data is None or target is None else symbols.broadcast([data, _sizes(target)])


def _constant_of_shape(
    _: Operation, given: Given, __: Shape | None, ___: SymbolicDims
) -> Shape | None:
    target = items_of(given[0])
    return None if target is None else _sizes(target)


def _tile(_: Operation, given: Given, __: Shape | None, symbols: SymbolicDims) -> Shape | None:
    data, repeats = _shape(given), items_of(given[1])
    if data is None or repeats is None:
        return None
    return tuple(map(symbols.product, zip(data, repeats, strict=True)))


def _range(_: Operation, given: Given, inferred: Shape | None, __: SymbolicDims) -> Shape | None:
    start, limit, delta = (items_of(value) or [None] for value in given)
    if start == [0] and delta == [1] and isinstance(limit[0], str):
        return (limit[0],)
    # With floats, the count depends on the precision in which a runtime divides.
    exact = all(item is None or float(item).is_integer() for item in start + limit + delta)
    return inferred if exact and inferred else (None,)


def _concat(
    op: Operation, given: Given, inferred: Shape | None, symbols: SymbolicDims
) -> Shape | None:
    shapes = [value.shape for value in given if value and value.shape is not None]
    if len(shapes) < len(given):
        return (None,) * len(shapes[0]) if shapes else None
    if inferred is None:
        return None
    axis, dims = op.attrs.get("axis", 1), list(inferred)
    # ONNX Runtime does not compare the other sizes of an empty part.
    empty = [shape for shape in shapes if 0 in shape]
    if any(shape[axis] != 0 for shape in empty):
        return (None,) * len(dims)
    if empty:
        dims = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)]
    dims[axis] = 0
    for shape in shapes:
        dims[axis] = symbols.add(dims[axis], shape[axis])
    return tuple(dims)


def _slice(op: Operation, given: Given, _: Shape | None, symbols: SymbolicDims) -> Shape | None:
    data, by_axis = _shape(given), slice_arguments(op, given)
    if data is None or by_axis is None:
        return None if data is None else (None,) * len(data)
    dims = list(data)
    for axis, bounds in by_axis.items():
        dims[axis] = _sliced(data[axis], bounds, symbols)
    return tuple(dims)


def _sliced(size: Dim, bounds: tuple[Any, Any, Any], symbols: SymbolicDims) -> Dim:
    start, end, step = bounds
    if size is None or None in bounds:
        return None
    if isinstance(size, int) and all(isinstance(bound, int) for bound in bounds):
        if step < 0 and end >= min(OPEN_ENDS):
            return None  # ONNX Runtime takes this as "to the front", and the standard does not.
        return len(range(size)[clamped_slice(start, end, step, size)])
    if (start, step) == (0, 1) and (
        end == size or (isinstance(end, int) and end >= min(OPEN_ENDS))
    ):
        return size
    return symbols.formula(f"{size}[{start}:{end}:{step}]", size, *bounds)


def _pad(
    op: Operation, given: Given, inferred: Shape | None, symbols: SymbolicDims
) -> Shape | None:
    data, pads = _shape(given), argument(op, given, "pads", 1)
    if data is None or pads is None or any(given[3:]):
        return None if data is None else inferred or (None,) * len(data)
    sides = zip(data, pads[: len(data)], pads[len(data) :], strict=True)
    return tuple(symbols.add(size, symbols.add(before, after)) for size, before, after in sides)


def _conv(op: Operation, given: Given, inferred: Shape | None, _: SymbolicDims) -> Shape | None:
    """An axis that is padded to stay as it is keeps its symbol."""
    data, kernel = _shape(given), _shape(given, 1)
    if inferred is None or data is None or kernel is None:
        return None
    dims, rank = list(inferred), len(data) - 2
    ones = [1] * rank
    pads = op.attrs.get("pads", [0] * 2 * rank)
    for axis, width in enumerate(kernel[2:]):
        if isinstance(width, int) and op.attrs.get("strides", ones)[axis] == 1:
            reach = (width - 1) * op.attrs.get("dilations", ones)[axis]
            if op.attrs["auto_pad"].startswith("SAME") or reach == pads[axis] + pads[axis + rank]:
                dims[axis + 2] = data[axis + 2]
    return tuple(dims)


def _pool(op: Operation, given: Given, inferred: Shape | None, _: SymbolicDims) -> Shape | None:
    data, attrs = _shape(given), op.attrs
    if inferred is None or data is None:
        return None
    rank = len(data) - 2
    if attrs["auto_pad"].startswith("SAME") and max(attrs.get("dilations", [1])) > 1:
        return inferred[:2] + (None,) * rank  # Runtimes disagree.
    if not attrs.get("ceil_mode"):
        return None
    # Before operator set 22, ONNX counts a last window that starts in the padding. Runtimes do not.
    dims = list(inferred)
    for axis, (size, count) in enumerate(zip(data[2:], inferred[2:], strict=True)):
        if isinstance(size, int) and isinstance(count, int):
            if size <= (attrs["kernel_shape"][axis] - 1) * attrs.get("dilations", [1] * rank)[axis]:
                dims[axis + 2] = None  # They disagree on a window that is wider than the input.
                continue
            last_start = (count - 1) * attrs.get("strides", [1] * rank)[axis]
            dims[axis + 2] = count - (last_start >= size + attrs.get("pads", [0] * rank)[axis])
    return tuple(dims)


def _resize(op: Operation, given: Given, inferred: Shape | None, _: SymbolicDims) -> Shape | None:
    data = _shape(given)
    if data is None:
        return None
    dims = inferred or (None,) * len(data)
    if "axes" in op.attrs or op.attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        return dims
    if len(given) > 3 and (sizes := items_of(given[3])):
        return _sizes(sizes)
    scales = items_of(given[min(2, len(given) - 1)]) or [None] * len(data)
    return tuple(
        size if scale == 1 else dim for size, scale, dim in zip(data, scales, dims, strict=True)
    )


def _same_rank(
    _: Operation, given: Given, inferred: Shape | None, __: SymbolicDims
) -> Shape | None:
    data = _shape(given)
    return (None,) * len(data) if inferred is None and data is not None else None


def _nonzero(_: Operation, given: Given, __: Shape | None, ___: SymbolicDims) -> Shape | None:
    return (None, None) if _shape(given) == () else None  # Runtimes disagree about a scalar.


def _stft(_: Operation, given: Given, __: Shape | None, ___: SymbolicDims) -> Shape | None:
    data = _shape(given)
    return (data[0] if data else None, None, None, 2)


_BROADCASTING = (
    "Add Sub Mul Div Pow Mod And Or Xor Equal Less Greater LessOrEqual GreaterOrEqual Where "
    "Min Max Sum Mean BitShift BitwiseAnd BitwiseOr BitwiseXor PRelu"
)
_RULES: dict[str, Rule] = {
    **dict.fromkeys(_BROADCASTING.split(), _broadcast),
    **dict.fromkeys(("Split", "TopK", "ConvTranspose"), _same_rank),
    **dict.fromkeys(("MaxPool", "AveragePool", "LpPool"), _pool),
    "MatMul": _matmul,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Expand": _expand,
    "ConstantOfShape": _constant_of_shape,
    "Tile": _tile,
    "Range": _range,
    "Concat": _concat,
    "Slice": _slice,
    "Pad": _pad,
    "Conv": _conv,
    "Resize": _resize,
    "NonZero": _nonzero,
    "STFT": _stft,
}
