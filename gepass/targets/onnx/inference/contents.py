"""The contents of small tensors, followed through the arithmetic that models do on shapes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gepass.targets.onnx.inference.symbols import SymbolicDims
from gepass.targets.onnx.slicing import clamped_slice
from gepass.targets.onnx.source import Operation
from gepass.targets.onnx.types import ValueType

MOST_ITEMS = 32
INTEGERS = ("int64", "int32")
FOLLOWED_TYPES = (*INTEGERS, "bool", "float32", "float64")

Given = Sequence[ValueType | None]

_KEEP_ORDER = ("Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten")
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Neg": np.negative,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Min": np.minimum,
    "Max": np.maximum,
    "Equal": np.equal,
    "Less": np.less,
    "Greater": np.greater,
    "Not": np.logical_not,
}
FOLLOWED_OPS = frozenset(
    {*_KEEP_ORDER, *_ON_NUMBERS, "Shape", "Size", "Gather", "Concat", "Slice", "Transpose"}
    | {"Expand", "ConstantOfShape", "Cast", "Where", "ReduceProd"}
)


def is_small(value: ValueType) -> bool:
    shape = value.shape
    return (
        value.dtype in FOLLOWED_TYPES
        and not value.containers
        and shape is not None
        and all(isinstance(dim, int) for dim in shape)
        and math.prod(shape) <= MOST_ITEMS  # type: ignore[arg-type]
    )


def items_of(value: ValueType | None) -> list[Any] | None:
    """The flat contents, with None for each unknown one. None if even their number is unknown."""
    if value is None or not is_small(value):
        return None
    return list(value.items or [None] * math.prod(value.shape))  # type: ignore[arg-type]


def argument(operation: Operation, given: Given, name: str, position: int) -> list[Any] | None:
    """A list that older operator sets take as an attribute, and newer ones as an input."""
    if name in operation.attrs:
        return list(operation.attrs[name])
    return items_of(given[position]) if position < len(given) else None


def slice_arguments(operation: Operation, given: Given) -> dict[int, tuple[Any, Any, Any]] | None:
    """The start, end and step of a Slice by axis, or None if the axes are unknown."""
    starts, ends = argument(operation, given, "starts", 1), argument(operation, given, "ends", 2)
    if starts is None or ends is None:
        return None
    axes = argument(operation, given, "axes", 3)
    if axes is None and not any(given[3:4]):
        axes = list(range(len(starts)))
    steps = argument(operation, given, "steps", 4) if any(given[4:]) else [1] * len(starts)
    if axes is None or steps is None or not all(isinstance(axis, int) for axis in axes):
        return None
    return dict(zip(axes, zip(starts, ends, steps, strict=True), strict=True))


def contents(
    operation: Operation, given: Given, result: ValueType, symbols: SymbolicDims
) -> tuple[Any, ...] | None:
    """The items of a node's small first output, if any of them is known."""
    try:
        with np.errstate(all="raise"):
            array = _evaluate(operation, given, result, symbols)
    except (ValueError, TypeError, IndexError, ArithmeticError, RuntimeError):
        return None  # An operand is unknown, or the node would fail.
    items = tuple(np.asarray(array, object).ravel().tolist())
    complete = len(items) == math.prod(result.shape)  # type: ignore[arg-type]
    return items if complete and any(item is not None for item in items) else None


def _array(value: ValueType | None) -> NDArray[Any]:
    items = items_of(value)
    if value is None or items is None:
        raise ValueError("not a small tensor")
    return np.array(items, object).reshape(value.shape)  # type: ignore[arg-type]


def _evaluate(operation: Operation, given: Given, result: ValueType, symbols: SymbolicDims) -> Any:
    op, attrs = operation.op, operation.attrs
    if op in ("Shape", "Size"):
        shape = given[0] and given[0].shape
        if shape is None:
            return None
        return (
            symbols.product(shape) if op == "Size" else shape[attrs.get("start") : attrs.get("end")]
        )
    first = _array(given[0])
    if op in _KEEP_ORDER:
        return first
    match op:
        case "Gather":
            return np.take(first, _array(given[1]).astype(np.int64), attrs.get("axis", 0))
        case "Concat":
            return np.concatenate([_array(value) for value in given], attrs.get("axis", 1))
        case "Transpose":
            return first.transpose(attrs.get("perm"))
        case "Expand":
            return np.broadcast_to(first, result.shape)  # type: ignore[arg-type]
        case "ConstantOfShape":
            return np.full(result.shape, attrs.get("value", [0.0])[0], object)
        case "ReduceProd":
            return symbols.product(first.flat) if result.dtype in INTEGERS else None
        case "Slice":
            index = [slice(None)] * first.ndim
            if (by_axis := slice_arguments(operation, given)) is None:
                return None
            for axis, (start, end, step) in by_axis.items():
                index[axis] = clamped_slice(start + 0, end + 0, step, first.shape[axis])
            return first[tuple(index)]
    if "broadcast" in attrs and "axis" in attrs:
        return None
    columns = np.broadcast(*map(_array, given))
    return [_item(op, column, given, str(result.dtype), symbols) for column in columns]


def _item(
    op: str, operands: tuple[Any, ...], given: Given, dtype: str, symbols: SymbolicDims
) -> Any:
    if op == "Where":
        return None if operands[0] is None else operands[1 if operands[0] else 2]
    if None in operands:
        return None
    if any(isinstance(operand, str) for operand in operands):
        return _symbolic_item(op, operands, dtype, symbols)
    numbers = [np.array(o, value and value.dtype) for o, value in zip(operands, given, strict=True)]
    if op == "Cast":
        return numbers[0].astype(dtype).item()
    if op == "Div" and dtype in INTEGERS:
        return operands[0] // operands[1] if min(operands) >= 0 else None
    function = _ON_NUMBERS[op]
    return function(*numbers).item() if len(numbers) == function.nin else None  # type: ignore[attr-defined]


def _symbolic_item(op: str, operands: tuple[Any, ...], dtype: str, symbols: SymbolicDims) -> Any:
    left, right = operands[0], operands[-1]
    match op:
        case "Cast" if dtype in INTEGERS:
            return left
        case "Add" | "Sub":
            return symbols.add(left, right, 1 if op == "Add" else -1)
        case "Mul":
            return symbols.product(operands)
        case "Div":
            return symbols.quotient([left], [right])
        case "Equal" if left == right:
            return True
        case "Equal" if any(isinstance(operand, int) and operand < 0 for operand in operands):
            return False
    return None
