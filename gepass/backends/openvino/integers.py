"""OpenVINO computes 64-bit integers in 32 bits. That is exact for sizes and indices only."""

from __future__ import annotations

from gepass.ir import Graph, Node, Tensor
from gepass.targets.onnx.wire import LARGE

_WIDE = ("int64", "uint64", "uint32")
_ONLY_FIRST_IS_DATA = (
    *("Gather", "GatherElements", "GatherND", "Slice", "Reshape", "Expand", "Tile"),
    *("Squeeze", "Unsqueeze", "Split", "TopK", "Resize"),
)


def nodes_with_wide_integers(graph: Graph) -> set[Node]:
    """The nodes that may meet an integer that does not fit in 32 bits."""
    wide: set[Tensor] = set()
    found = set()
    for inner in graph.graphs():
        wide.update(tensor for tensor in inner.inputs if tensor.dtype in _WIDE)
        for node in inner.nodes:
            data = node.inputs[:1] if node.op in _ONLY_FIRST_IS_DATA else node.inputs
            if node.op not in ("Shape", "Size") and any(
                tensor in wide or _is_wide_constant(tensor) for tensor in data if tensor
            ):
                found.add(node)
                wide.update(t for t in node.outputs if t and t.dtype in _WIDE)
    return found


def _is_wide_constant(tensor: Tensor) -> bool:
    if not tensor.is_const or tensor.constant is None or tensor.dtype not in _WIDE:
        return False
    if (tensor.bytes or 0) > 16 * LARGE:
        return True  # Planning reads no large weight.
    array = tensor.constant.array()
    return array is None or bool(((array >= 2**31) | (array < -(2**31))).any())
