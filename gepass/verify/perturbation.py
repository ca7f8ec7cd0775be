"""Moves a model's numbers by rounding errors, to learn how far that alone moves its results."""

from __future__ import annotations

import random
from collections.abc import Iterator, Mapping

import ml_dtypes
import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper

from gepass.ir import Graph
from gepass.runtime.containers import Array
from gepass.targets.onnx.protos import graphs_of, set_nodes

_STEPS = {"float64": 8, "float32": 8, "float16": 1, "bfloat16": 1}
"""A kernel's usual rounding error, in steps of the type. The short types are summed in float32."""
_SATURATING = frozenset({
    "BiasGelu", "Celu", "Elu", "FastGelu", "Gelu", "HardSigmoid", "HardSwish", "LogSoftmax", "Mish",
    "QuickGelu", "Selu", "Sigmoid", "Softplus", "Swish",
})  # fmt: skip
"""Runtimes add a 1 inside these, so even a result near 0 is only as exact as a step at 1."""


def perturbed(array: Array, trial: int) -> Array:
    """Each number a rounding error up or down. Equal ones stay equal, and round ones exact."""
    steps = _STEPS.get(array.dtype.name)
    if steps is None:
        return array
    with np.errstate(all="ignore"):
        exact = array.astype(np.float64).ravel()
        hashed = exact.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        up = (hashed >> np.uint64(63 - trial)) & np.uint64(1)
        size = steps * _epsilon(array.dtype.name)
        moved = np.where(exact * 16 % 1 > 0, exact * np.where(up, 1 + size, 1 - size), exact)
        return moved.astype(array.dtype).reshape(array.shape)


def perturb_results(model: ModelProto, graph: Graph, trial: int) -> None:
    """Gives each node's float results a rounding error of their own. `graph` knows their types."""
    dtypes = {
        tensor.name: str(tensor.dtype)
        for node in graph.compute_nodes()
        for tensor in node.outputs
        if tensor and tensor.dtype in ("float64", "float32", "float16") and not tensor.containers
    }
    _insert_errors(model.graph, dtypes, random.Random(trial))


def _insert_errors(graph: GraphProto, dtypes: Mapping[str, str], draw: random.Random) -> None:
    nodes = []
    for node in graph.node:
        for body in graphs_of(node):
            _insert_errors(body, dtypes, draw)
        nodes.append(node)
        for position, name in enumerate(node.output):
            if dtype := dtypes.get(name):
                node.output[position] = f"gepass.exact/{name}"
                nodes += _error_nodes(node, position, name, dtype, draw)
    set_nodes(graph, nodes)


def _error_nodes(
    node: NodeProto, position: int, name: str, dtype: str, draw: random.Random
) -> Iterator[NodeProto]:
    step = draw.choice((-1, 1)) * _epsilon(dtype)
    op, operand = "Mul", 1 + step * draw.randint(1, _STEPS[dtype])
    if node.op_type in _SATURATING:
        op, operand = "Add", step
    error, value = f"gepass.error/{name}", numpy_helper.from_array(np.array(operand, dtype))
    yield helper.make_node("Constant", [], [error], value=value)
    yield helper.make_node(op, [node.output[position], error], [name])


def _epsilon(dtype: str) -> float:
    return float(ml_dtypes.finfo(dtype).eps)  # type: ignore[no-untyped-call]
