"""Results that ONNX leaves open, so that two right runtimes may differ."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import ml_dtypes
import numpy as np

from gepass.ir import Node
from gepass.runtime.containers import Array

Settle = Callable[[Array], Array]
"""Brings an output into a form in which all right results are equal."""


def may_be_open(node: Node) -> bool:
    if node.domain:
        return False
    if node.op in ("Cast", "CastLike"):
        source, target = (str(t and t.dtype) for t in (node.inputs[0], node.outputs[0]))
        return "float" in source and "int" in target
    if node.op in ("Scatter", "ScatterElements", "ScatterND"):
        return bool(node.attrs.get("reduction", "none") == "none")
    return is_unsorted(node)


def is_unsorted(node: Node) -> bool:
    return node.op == "TopK" and not node.attrs.get("sorted", 1)


def settling(node: Node, operands: Sequence[Array]) -> Settle | None:
    """For a node that `may_be_open`. None if ONNX defines its result for these operands."""
    if node.op == "TopK":
        return lambda result: np.sort(result, node.attrs.get("axis", -1))
    open_at = (_out_of_range if "Cast" in node.op else _written_twice)(node, *operands)
    if not open_at.any():
        return None
    return lambda result: np.where(open_at, np.zeros_like(result), result)


def _out_of_range(node: Node, source: Array, *_: Array) -> Array:
    limits = ml_dtypes.iinfo(str(node.tensors[-1].dtype))  # type: ignore[no-untyped-call]
    whole = np.trunc(source.astype(np.float64))
    return np.asarray(~((whole >= limits.min) & (whole < limits.max + 1.0)))


def _written_twice(node: Node, data: Array, indices: Array, *_: Array) -> Array:
    if node.op == "ScatterND":
        places = list(np.moveaxis(indices, -1, 0))
    else:
        places = list(np.indices(indices.shape))
        places[node.attrs.get("axis", 0)] = indices
    writes = np.zeros(data.shape, np.int32)
    np.add.at(writes, tuple(places), 1)
    return writes > 1
