"""The ops of shape arithmetic in NumPy, which takes a fraction of the time of a session's run.

Each moves data or has one correctly rounded result, so none can differ from ONNX Runtime's.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gepass.ir import Node
from gepass.targets.onnx.slicing import clamped_slice
from gepass.targets.onnx.types import numpy_dtype

Array = NDArray[Any]
Function = Callable[..., Any]
"""From a node's operands, None for the absent ones, to its one output."""

_UFUNCS: dict[str, Function] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Abs": np.abs,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Sqrt": np.sqrt,
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Not": np.logical_not,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
    "Where": np.where,
    "Min": lambda *operands: functools.reduce(np.minimum, operands),
    "Max": lambda *operands: functools.reduce(np.maximum, operands),
}
ELEMENTWISE = frozenset({*_UFUNCS, "Div", "Mod", "Cast"})
_ARITHMETIC_TYPES = {"bool", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def numpy_function(node: Node) -> Function | None:
    """For a valid node of the ONNX standard."""
    dtypes = {tensor.dtype for tensor in node.tensors}
    if node.domain or node.attrs.get("broadcast"):  # Operator sets before 7 had other rules.
        return None
    if node.op in ELEMENTWISE and not dtypes <= _ARITHMETIC_TYPES:
        return None
    if node.op in _UFUNCS:
        return _UFUNCS[node.op]
    maker = _MAKERS.get(node.op)
    if maker is None or ("string" in dtypes and node.op not in ("Shape", "Size")):
        return None
    return maker(node)


def _shape(node: Node) -> Function:
    part = slice(node.attrs.get("start"), node.attrs.get("end"))
    return lambda x: np.array(x.shape[part], np.int64)


def _divide(x: Array, y: Array) -> Any:
    if x.dtype.kind not in "iu":
        return x / y
    return (x - _remainder(np.fmod, x, y)) // y  # Towards zero.


def _mod(node: Node) -> Function | None:
    if "int" not in str(node.tensors[0].dtype):
        return None
    return functools.partial(_remainder, np.fmod if node.attrs.get("fmod") else np.mod)


def _remainder(of: Function, x: Array, y: Array) -> Any:
    if x.size and not y.all():
        raise ZeroDivisionError("integer division by zero")
    return of(x, y)


def _cast(node: Node) -> Function:
    dtype = numpy_dtype(str(node.tensors[-1].dtype))
    return lambda x: x.astype(dtype, copy=False)


def _concat(node: Node) -> Function:
    axis = node.attrs.get("axis", 1)
    return lambda *parts: np.concatenate(parts, axis)


def _reshape(node: Node) -> Function:
    keeps_zeros = node.attrs.get("allowzero")

    def reshape(x: Array, shape: Array | None = None) -> Array:
        dims = node.attrs["shape"] if shape is None else shape.tolist()
        if min(dims, default=0) < -1:
            raise ValueError(f"{dims} is no shape")
        if 0 in dims and not keeps_zeros:
            dims = [dim or x.shape[at] for at, dim in enumerate(dims)]
        return x.reshape(dims)

    return reshape


def _flatten(node: Node) -> Function:
    axis = node.attrs["axis"]
    return lambda x: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _squeeze(node: Node) -> Function:
    def squeeze(x: Array, axes: Array | None = None) -> Array:
        chosen = node.attrs.get("axes") if axes is None else axes.ravel().tolist()
        return x.squeeze(tuple({axis + x.ndim * (axis < 0) for axis in chosen}) if chosen else None)

    return squeeze


def _unsqueeze(node: Node) -> Function:
    def unsqueeze(x: Array, axes: Array | None = None) -> Array:
        chosen = node.attrs["axes"] if axes is None else axes.ravel().tolist()
        return x[np.newaxis] if chosen == [0] else np.expand_dims(x, chosen)

    return unsqueeze


def _slice(node: Node) -> Function:
    written = [node.attrs.get(name) for name in ("starts", "ends", "axes")]

    def take(x: Array, *operands: Array | None) -> Array:
        given = [None if operand is None else operand.tolist() for operand in operands] or written
        bounds: list[Any] = [*given, None, None]
        starts, ends, axes, steps = bounds[:4]
        index = [slice(None)] * x.ndim
        count = len(starts)
        for start, end, axis, step in zip(
            starts, ends, axes or range(count), steps or [1] * count, strict=True
        ):
            index[axis] = clamped_slice(start, end, step, x.shape[axis])
        return x[tuple(index)]

    return take


def _expand(x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, shape.ravel().tolist())).copy()


def _range(node: Node) -> Function | None:
    def count(start: Array, limit: Array, delta: Array) -> Array:
        return np.arange(start.item(), limit.item(), delta.item(), dtype=start.dtype)

    return count if "int" in str(node.tensors[0].dtype) else None


def _constant_of_shape(node: Node) -> Function:
    dtype = numpy_dtype(node.tensors[-1].dtype or "float32")
    value = node.attrs.get("value", [0])[0]
    return lambda shape: np.full(shape.tolist(), value, dtype)


_MAKERS: dict[str, Callable[[Node], Function | None]] = {
    "Shape": _shape,
    "Size": lambda _: lambda x: np.array(x.size, np.int64),
    "Identity": lambda _: lambda x: x,
    "Gather": lambda node: functools.partial(np.ndarray.take, axis=node.attrs["axis"]),
    "Concat": _concat,
    "Transpose": lambda node: lambda x: x.transpose(node.attrs.get("perm")),
    "Div": lambda _: _divide,
    "Mod": _mod,
    "Cast": _cast,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Slice": _slice,
    "Expand": lambda _: _expand,
    "Range": _range,
    "ConstantOfShape": _constant_of_shape,
}
