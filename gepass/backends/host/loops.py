"""Ops that `onnx.reference` computes in Python, element by element."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gepass.backends.host.quick import Array, Function
from gepass.ir import Node

MOST_ELEMENTS = 1024
"""In any tensor of a node that is left to such a loop."""

_LEFT_TO_LOOPS = {
    *("AffineGrid", "Col2Im", "ConvTranspose", "DeformConv", "GridSample", "LpPool", "MaxUnpool"),
    *("MelWeightMatrix", "NonMaxSuppression", "RoiAlign", "TfIdfVectorizer", "OneHotEncoder"),
    *("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss", "SVMClassifier", "SVMRegressor"),
    *("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"),
}
_REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def too_slow(node: Node) -> str | None:
    """For a node that is left to `onnx.reference`."""
    if node.op not in _LEFT_TO_LOOPS:
        return None
    sizes = [tensor.elements for tensor in node.inputs if tensor]
    sizes += (tensor.elements or 0 for tensor in node.outputs if tensor)
    if any(size is None or size > MOST_ELEMENTS for size in sizes):
        return f"its {node.op} is a Python loop, too slow for over {MOST_ELEMENTS:,} elements"
    return None


def vectorised_function(node: Node) -> Function | None:
    maker = None if node.domain else _MAKERS.get(node.op)
    return maker(node) if maker else None


def _scattered(node: Node, data: Array, index: tuple[Array, ...], updates: Array) -> Array:
    result, reduction = data.copy(), node.attrs.get("reduction", "none")
    if reduction == "none":
        result[index] = updates
    else:
        _REDUCTIONS[reduction].at(result, index, updates)
    return result


def _scatter_elements(node: Node) -> Function:
    def scatter(data: Array, indices: Array, updates: Array) -> Array:
        index: list[Array] = list(np.indices(indices.shape, sparse=True))
        index[node.attrs["axis"]] = indices
        return _scattered(node, data, tuple(index), updates)

    return scatter


def _scatter_nd(node: Node) -> Function:
    def scatter(data: Array, indices: Array, updates: Array) -> Array:
        return _scattered(node, data, tuple(np.moveaxis(indices, -1, 0)), updates)

    return scatter


def _gather_nd(node: Node) -> Function:
    def gather(data: Array, indices: Array) -> Any:
        batches = np.indices(indices.shape[:-1], sparse=True)[: node.attrs.get("batch_dims", 0)]
        return data[(*batches, *np.moveaxis(indices, -1, 0))]

    return gather


def _conv_transpose(node: Node) -> Function | None:
    """One matrix product for each position in the window."""
    attrs = node.attrs
    if attrs["auto_pad"] != "NOTSET" or "output_shape" in attrs:
        return None

    def convolve(x: Array, weights: Any, bias: Array | None = None) -> Any:
        rank, groups, sizes = x.ndim - 2, attrs["group"], x.shape[2:]
        strides, dilations = (attrs.get(name, [1] * rank) for name in ("strides", "dilations"))
        pads, extra = attrs.get("pads", [0] * 2 * rank), attrs.get("output_padding", [0] * rank)
        spans = [(size - 1) * stride + 1 for size, stride in zip(sizes, strides, strict=True)]
        whole = [
            spans[at] + (width - 1) * dilations[at] + extra[at]
            for at, width in enumerate(weights.shape[2:])
        ]
        working = np.promote_types(x.dtype, np.float32)
        columns = x.astype(working).reshape(len(x), groups, -1, math.prod(sizes))
        result: Any = np.zeros((len(x), groups * weights.shape[1], *whole), working)
        for tap in itertools.product(*map(range, weights.shape[2:])):
            matrices = weights[(..., *tap)].astype(working).reshape(groups, -1, weights.shape[1])
            starts = np.multiply(tap, dilations)
            reached = map(slice, starts, starts + spans, strides)
            product = matrices.swapaxes(1, 2) @ columns
            result[(..., *reached)] += product.reshape(*result.shape[:2], *sizes)
        if bias is not None:
            result += bias.astype(working).reshape(-1, *[1] * rank)
        kept = map(slice, pads[:rank], np.subtract(whole, pads[rank:]))
        return result[(..., *kept)].astype(x.dtype)

    return convolve


_MAKERS: dict[str, Callable[[Node], Function | None]] = {
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "GatherND": _gather_nd,
    "ConvTranspose": _conv_transpose,
}
