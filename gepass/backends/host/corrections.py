"""Ops that `onnx.reference` gets wrong for some inputs, which a node's types do not tell apart."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gepass.backends.host.pooling import average_pool, max_pool
from gepass.backends.host.quick import Array, Function
from gepass.ir import Node


def corrected_function(node: Node) -> Function | None:
    maker = None if node.domain else _MAKERS.get(node.op)
    return maker(node) if maker else None


def _widened(function: Function) -> Function:
    """Sums of half-precision values are taken in float32, as ONNX Runtime takes them."""

    def wide(x: Array, *others: Array) -> Any:
        working = np.float32 if x.itemsize < 4 else x.dtype
        return function(*(v.astype(working, copy=False) for v in (x, *others))).astype(x.dtype)

    return wide


def _along_axis(function: Callable[[Array, int], Array]) -> Callable[[Node], Function]:
    """Before operator set 13 these ops work on all the axes from `axis` on, taken as one."""

    def make(node: Node) -> Function:
        axis = node.attrs["axis"]

        def apply(x: Array) -> Array:
            if not x.size:
                return x
            if node.version >= 13:
                return function(x, axis)
            return function(x.reshape(math.prod(x.shape[:axis]), -1), 1).reshape(x.shape)

        return _widened(apply)

    return make


def _softmax(x: Array, axis: int) -> Any:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def _log_softmax(x: Array, axis: int) -> Any:
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _hardmax(x: Array, axis: int) -> Array:
    result = np.zeros_like(x)
    np.put_along_axis(result, x.argmax(axis, keepdims=True), 1, axis)
    return result


def _batch_normalization(node: Node) -> Function | None:
    """In older operator sets the reference takes the default `momentum` for a sign of training."""
    if any(node.outputs[1:]) or node.attrs.get("training_mode"):
        return None

    def normalise(x: Array, *statistics: Array) -> Any:
        scale, bias, mean, variance = (
            values.reshape(values.shape + (1,) * (x.ndim - 1 - values.ndim))
            for values in statistics
        )
        return (x - mean) * (scale / np.sqrt(variance + node.attrs["epsilon"])) + bias

    return _widened(normalise)


def _lrn(node: Node) -> Function:
    """The reference counts the channels by the size of the batch."""
    size, alpha, beta, bias = (node.attrs[name] for name in ("size", "alpha", "beta", "bias"))

    def normalise(x: Array) -> Any:
        widths = [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)]
        squares = np.pad(x * x, widths)
        total = sum(squares[:, start : start + x.shape[1]] for start in range(size))
        return x / (bias + alpha / size * total) ** beta

    return _widened(normalise)


def _cumulative_sum(node: Node) -> Function:
    """The reference takes no axis of shape [1]."""

    def accumulate(x: Array, axis: Array) -> Array:
        order = slice(None, None, -1 if node.attrs["reverse"] else 1)
        rows = np.moveaxis(x, axis.item(), 0)[order]
        if node.attrs["exclusive"]:
            rows = np.concatenate([np.zeros_like(rows[:1]), rows[:-1]])
        return np.moveaxis(rows.cumsum(0, x.dtype)[order], 0, axis.item())

    return accumulate


def _global_max_pool(x: Array) -> Any:
    return x.max(tuple(range(2, x.ndim)), keepdims=True)


def _power(x: Array, y: Array) -> Any:
    if x.dtype.kind in "iu" and y.dtype.kind == "i" and (y < 0).any():
        y = y.astype(np.float64)  # NumPy refuses these, and ONNX Runtime truncates.
    return np.power(x, y).astype(x.dtype, copy=False)


def _element(optional: Any) -> Any:
    if optional is None:
        raise ValueError("the optional is empty")
    return optional


def _nonzero(x: Array) -> Array:
    return np.array(np.atleast_1d(x).nonzero(), np.int64)


def _quantise(node: Node) -> Function | None:
    """The reference rounds to int32 before it saturates, so large values wrap round."""
    dtype = node.tensors[-1].dtype
    if dtype not in ("int8", "uint8", "int16", "uint16") or node.attrs.get("block_size"):
        return None
    limits = np.iinfo(dtype)

    def quantise(x: Array, scale: Array, zero: Array | None = None) -> Any:
        shape = [1] * x.ndim
        if scale.size > 1:
            shape[node.attrs.get("axis", 1)] = -1
        steps = np.rint(x.astype(np.float32) / scale.astype(np.float32).reshape(shape))
        if zero is not None:
            steps = steps + zero.reshape(shape)
        return np.fmin(np.fmax(steps, limits.min), limits.max).astype(dtype)

    return quantise


def _integer_reduction(node: Node) -> Function | None:
    """ONNX Runtime saturates where NumPy wraps round, so an overflow is left to it."""
    if "int" not in str(node.tensors[0].dtype):
        return None
    reduce, attrs = _REDUCTIONS[node.op], node.attrs

    def apply(x: Array, axes: Array | None = None) -> Any:
        chosen = tuple(attrs.get("axes", ()) if axes is None else axes.ravel().tolist())
        over = chosen if chosen or attrs.get("noop_with_empty_axes") else None
        wide, settings = x.astype(np.float64), {"axis": over, "keepdims": bool(attrs["keepdims"])}
        if not np.all(reduce(abs(wide), **settings) <= min(np.iinfo(x.dtype).max, 2**52)):
            raise OverflowError(f"the result may not fit {x.dtype}")
        return reduce(wide, **settings).astype(x.dtype)

    return apply


_REDUCTIONS: dict[str, Function] = {
    "ReduceSum": np.sum,
    "ReduceProd": np.prod,
    "ReduceMean": np.mean,
    "ReduceL1": lambda x, **settings: np.sum(abs(x), **settings),
    "ReduceL2": lambda x, **settings: np.sqrt(np.sum(x * x, **settings)),
    "ReduceSumSquare": lambda x, **settings: np.sum(x * x, **settings),
}
_MAKERS: dict[str, Callable[[Node], Function | None]] = {
    **dict.fromkeys(_REDUCTIONS, _integer_reduction),
    "CumSum": _cumulative_sum,
    "Softmax": _along_axis(_softmax),
    "LogSoftmax": _along_axis(_log_softmax),
    "Hardmax": _along_axis(_hardmax),
    "BatchNormalization": _batch_normalization,
    "LRN": _lrn,
    # It wraps an optional in a list.
    "Optional": lambda _: lambda value=None: value,
    "OptionalHasElement": lambda _: lambda value=None: np.array(value is not None),
    "OptionalGetElement": lambda _: _element,
    "Pow": lambda _: _power,
    "NonZero": lambda _: _nonzero,
    "Softsign": lambda _: lambda x: x / (1 + abs(x)),
    "QuantizeLinear": _quantise,
    "GlobalMaxPool": lambda _: _global_max_pool,
    "MaxPool": lambda node: partial(max_pool, node),
    "AveragePool": lambda node: _widened(partial(average_pool, node)),
}
