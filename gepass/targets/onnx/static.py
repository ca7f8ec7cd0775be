"""Under fixed sizes, what is computed from shapes and small constants alone is a constant."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gepass.ir import Graph, Node, Tensor
from gepass.ir.quantised import DEQUANTISE, QUANTISE
from gepass.targets.onnx.editing import editable_copy, read_edited
from gepass.targets.onnx.pieces import extract_model, with_weights
from gepass.targets.onnx.protos import remove
from gepass.targets.onnx.source import node_source
from gepass.targets.onnx.traits import is_random

_MOST_READ = 1024
"""Elements of a stored constant. A larger one is a weight, whose readers stay for rules to see."""
_MOST_MADE = 1 << 22
"""Elements of a result, which is stored in the model."""
_SHAPE_OPS = ("Shape", "Size")
_SIZE_TYPES = ("int64", "int32", "bool")
_PLAIN_TYPES = (*_SIZE_TYPES, "float16", "float32", "float64", "int8", "uint8")


def fold_shapes(graph: Graph) -> Graph:
    """A fold can make further shapes known, so it goes on until nothing is left."""
    made: set[str] = set()
    while nodes := list(_foldable(graph, made)):
        try:
            values = _evaluated(nodes)
        except Exception:  # ONNX Runtime's errors share no base class. The run will report this.
            break
        edited, gone = editable_copy(graph), {node.name for node in nodes}
        proto = edited.model.graph
        remove(proto.node, lambda node: node.op_type != "Constant" and node.name in gone)  # noqa: B023
        proto.initializer.extend(edited.weights.add(array, name) for name, array in values.items())
        made.update(values)
        graph = read_edited(graph, edited)
    return graph


def _foldable(graph: Graph, made: set[str]) -> Iterator[Node]:
    """Sizes, and what follows from them, with the constant nodes that they read."""
    constant: dict[Node, bool] = {}  # Whether it depends on a shape.
    declared: set[Node] = set()  # Its shapes rest on what the file says, which may be stale.
    for node in graph.nodes:
        is_known = node_source(node).operation.schema or node.domain == "com.microsoft"
        if not is_known or not declared.isdisjoint(node.producers):
            declared.add(node)
        elif _may_fold(node):
            inputs = [tensor for tensor in node.inputs if tensor]
            if node.op in _SHAPE_OPS and inputs[0].static:
                constant[node] = True
            elif all(t.producer in constant or t.name in made or _is_small(t) for t in inputs):
                constant[node] = all(t.dtype in _SIZE_TYPES for t in node.tensors) or any(
                    t.name in made or (t.producer and constant[t.producer]) for t in inputs
                )
    for node in reversed(constant):
        if constant[node] and node.op not in _SHAPE_OPS:
            constant.update(dict.fromkeys(node.producers, True))
    yield from (node for node, wanted in constant.items() if wanted)


def _is_small(tensor: Tensor) -> bool:
    return tensor.is_const and (tensor.elements or 0) <= _MOST_READ


def _may_fold(node: Node) -> bool:
    if node.domain or node.bodies or node.op in (QUANTISE, DEQUANTISE) or is_random(node):
        return False
    return any(node.inputs) and all(
        t.dtype in _PLAIN_TYPES and t.static and (t.elements or 0) <= _MOST_MADE and not t.is_output
        for t in node.outputs
        if t
    )


def _evaluated(nodes: list[Node]) -> dict[str, np.ndarray]:
    """By stock, the values that other nodes read."""
    import onnxruntime
    from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession

    inside = set(nodes)
    sizes = {node.tensors[-1]: _size(node) for node in nodes if node.op in _SHAPE_OPS}
    values = {tensor.name: array for tensor, array in sizes.items()}
    others = [node for node in nodes if node.op not in _SHAPE_OPS]
    read = [t for n in others for t in n.outputs if t and not inside.issuperset(t.consumers)]
    if read:
        model = with_weights(extract_model(others, [*sizes], read, shapes=True), nodes[0].graph)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        session = InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        values |= zip((tensor.name for tensor in read), session.run(None, values), strict=True)
    return values


def _size(node: Node) -> np.ndarray:
    tensor = node.tensors[0]
    if node.op == "Size":
        return np.array(tensor.elements, np.int64)
    return np.array(tensor.shape, np.int64)[node.attrs.get("start") : node.attrs.get("end")]
