"""What the check needs to know about the two models of an excerpt, and changes in them."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import numpy as np
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from gepass.targets.onnx.protos import nested_nodes, set_nodes
from gepass.targets.onnx.source import plain_domain

_FIRST_SIZE_OPERAND = {
    **dict.fromkeys(("ConstantOfShape", "Range", "MelWeightMatrix"), 0),
    **dict.fromkeys(("BlackmanWindow", "HammingWindow", "HannWindow"), 0),
    **dict.fromkeys(("Expand", "Tile", "Pad", "OneHot", "Resize", "Upsample", "DFT", "STFT"), 1),
    **dict.fromkeys(("CenterCropPad", "Col2Im", "AffineGrid", "MaxUnpool"), 1),
    **dict.fromkeys(("RoiAlign", "MaxRoiPool"), 1),
    "Attention": 6,
}
_NUMERIC = (AttributeProto.FLOAT, AttributeProto.FLOATS, AttributeProto.INT, AttributeProto.INTS)
_MOST_LISTED = 32
"""Of a larger constant, only the extremes are taken."""


def size_operands(model: ModelProto) -> set[str]:
    """The values that may decide how much is allocated, so that no sample may make them huge."""
    integers = {
        value.name
        for value in model.graph.input
        if value.type.tensor_type.elem_type in (TensorProto.INT32, TensorProto.INT64)
    }
    found: set[str] = set()
    for node in reversed(list(nested_nodes(model.graph.node))):
        if plain_domain(node.domain):
            found |= integers.intersection(node.input)
        found.update(node.input[_FIRST_SIZE_OPERAND.get(node.op_type, len(node.input)) :])
        reads_values = node.op_type not in ("Shape", "Size")
        if reads_values and not found.isdisjoint(filter(None, node.output)):
            found.update(node.input)
    return found


def attention_masks(model: ModelProto) -> set[str]:
    attentions = (node for node in model.graph.node if node.op_type == "Attention")
    return {name for node in attentions for name in node.input[3:4]}


def numbers_in(model: ModelProto) -> set[float]:
    """The finite magnitudes of its small constants and its attributes."""
    found: set[float] = set()
    for values in _constants(model):
        sizes = np.abs(np.asarray(values, np.float64)).ravel()
        sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
        found.update(sizes.tolist() if sizes.size <= _MOST_LISTED else [float(sizes.max())])
    return found


def _constants(model: ModelProto) -> Iterator[object]:
    tensors = list(model.graph.initializer)
    inner = (node for function in model.functions for node in function.node)
    for node in nested_nodes([*model.graph.node, *inner]):
        for attribute in node.attribute:
            if attribute.HasField("t"):
                tensors.append(attribute.t)
            elif attribute.type in _NUMERIC and not attribute.ref_attr_name:
                yield helper.get_attribute_value(attribute)
    for tensor in tensors:
        if tensor.data_location != TensorProto.EXTERNAL and tensor.data_type != TensorProto.STRING:
            yield numpy_helper.to_array(tensor).real


def force_rounding(model: ModelProto, halves: Collection[str]) -> None:
    """Makes the float16 values of these names really float16.

    ONNX Runtime computes most float16 ops in float32, and drops the casts between them, the
    model's own included. It keeps those around two Identity nodes in a row.
    """
    nodes: list[NodeProto] = []
    for node in model.graph.node:
        nodes.append(node)
        for at, name in enumerate(node.output):
            if name in halves:
                node.output[at] = exact = f"{name}%exact"
                nodes.append(helper.make_node("Identity", [exact], [f"{name}%rounded"]))
                nodes.append(helper.make_node("Identity", [f"{name}%rounded"], [name]))
    set_nodes(model.graph, nodes)
