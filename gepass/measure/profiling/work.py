"""How much work a node does, judged by its shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from gepass.ir import Node, Tensor

_MATMULS = {"MatMul", "MatMulInteger", "QLinearMatMul", "MatMulNBits", "Gemm"}
_WEIGHT_OF_CONVOLUTION = {"Conv": 1, "ConvInteger": 1, "ConvTranspose": 1, "QLinearConv": 3}
_VIEWS = {"Flatten", "Identity", "Reshape", "Shape", "Size", "Squeeze", "Unsqueeze"}
_FLOPS_PER_ELEMENT = 32
"""A matmul does about this many operations in the time that another op makes one element."""
_ASSUMED_SIZE = 16


def flops(node: Node, unknown: float = math.nan) -> float | None:
    """Of a matmul or a convolution. `unknown` stands for a size that is not known."""
    if node.op in _MATMULS:
        left = _sizes(node.inputs[0], unknown)
        depth = left[0] if node.attrs.get("transA") else left[-1]
        count = math.prod(_sizes(node.outputs[0], unknown)) * depth
    elif node.op in _WEIGHT_OF_CONVOLUTION:
        positions = node.inputs[0] if node.op == "ConvTranspose" else node.outputs[0]
        window = _sizes(node.inputs[_WEIGHT_OF_CONVOLUTION[node.op]], unknown)[1:]
        count = math.prod(_sizes(positions, unknown)) * math.prod(window)
    else:
        return None
    return None if math.isnan(count) else 2 * count


def effort(node: Node) -> float:
    """An estimate, by which fused nodes share their time."""
    if node.op in _VIEWS:
        return 1
    elements = sum(math.prod(_sizes(t, _ASSUMED_SIZE)) for t in node.outputs if t)
    return 1 + elements + (flops(node, _ASSUMED_SIZE) or 0) / _FLOPS_PER_ELEMENT


def _sizes(tensor: Tensor | None, unknown: float) -> Sequence[float]:
    shape = (tensor.typical_shape or tensor.shape) if tensor else None
    if shape is None:
        return [unknown]
    return [size if isinstance(size, int) else unknown for size in shape] or [1]
