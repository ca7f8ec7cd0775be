"""MaxPool and AveragePool, one array operation per position of the window."""

from __future__ import annotations

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np

from gepass.backends.host.quick import Array
from gepass.ir import Node


class _Axis(NamedTuple):
    padding: tuple[int, int]
    overhang: int
    """How far the last window reaches past the padding, under `ceil_mode`."""
    taps: list[slice]


def max_pool(node: Node, x: Array) -> Any:
    axes = _axes(node, x)
    lowest = np.finfo(x.dtype).min if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return _over_windows(np.maximum, _padded(x, axes, lowest, lowest), axes)


def average_pool(node: Node, x: Array) -> Any:
    axes = _axes(node, x)
    ones = np.ones((1, 1, *x.shape[2:]), x.dtype)
    counted = _padded(ones, axes, node.attrs.get("count_include_pad", 0), 0)
    total = _over_windows(np.add, _padded(x, axes, 0, 0), axes)
    return total / np.maximum(_over_windows(np.add, counted, axes), 1)


def _axes(node: Node, x: Array) -> list[_Axis]:
    attrs, rank = node.attrs, x.ndim - 2
    pads, axes = attrs.get("pads", [0] * 2 * rank), []
    for at, (size, width) in enumerate(zip(x.shape[2:], attrs["kernel_shape"], strict=True)):
        stride, dilation = (attrs.get(name, [1] * rank)[at] for name in ("strides", "dilations"))
        reach = (width - 1) * dilation + 1
        before, after = (pads[at], pads[at + rank]) if attrs["auto_pad"] == "NOTSET" else (0, 0)
        if attrs["auto_pad"].startswith("SAME"):
            needed = max(0, (-(-size // stride) - 1) * stride + reach - size)
            before = (needed + (attrs["auto_pad"] == "SAME_LOWER")) // 2
            after = needed - before
        room = before + size + after - reach
        count = int(room / stride) + 1
        if attrs.get("ceil_mode") and room % stride > 0 < room and count * stride < before + size:
            count += 1
        span = (count - 1) * stride + 1
        taps = [slice(start, max(0, start + span), stride) for start in range(0, reach, dilation)]
        axes.append(_Axis((before, after), max(0, span - 1 - room), taps))
    return axes


def _padded(x: Array, axes: list[_Axis], padding: Any, overhang: Any) -> Array:
    batch = [(0, 0), (0, 0)]
    x = np.pad(x, batch + [axis.padding for axis in axes], constant_values=padding)
    return np.pad(x, batch + [(0, axis.overhang) for axis in axes], constant_values=overhang)


def _over_windows(combine: np.ufunc, x: Array, axes: list[_Axis]) -> Any:
    positions = itertools.product(*(axis.taps for axis in axes))
    return functools.reduce(
        combine, (x[(slice(None), slice(None), *position)] for position in positions)
    )
