"""Changes nodes' attributes, for the `set` action."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from onnx import AttributeProto, helper, numpy_helper

from gepass.ir import Graph, Node
from gepass.support.diagnostics import PlanError, did_you_mean
from gepass.targets.onnx.inference import infer_types
from gepass.targets.onnx.operations import attribute_kind, operation_of
from gepass.targets.onnx.protos import remove
from gepass.targets.onnx.source import NodeSource, graph_source, model_source, node_source
from gepass.targets.onnx.types import type_of, value_info

_KINDS: dict[int, tuple[str, tuple[type, ...]]] = {
    AttributeProto.INT: ("an integer", (int,)),
    AttributeProto.FLOAT: ("a number", (int, float)),
    AttributeProto.STRING: ("a string", (str,)),
    AttributeProto.INTS: ("a list of integers", (int,)),
    AttributeProto.FLOATS: ("a list of numbers", (int, float)),
    AttributeProto.STRINGS: ("a list of strings", (str,)),
}
_LISTS = (AttributeProto.INTS, AttributeProto.FLOATS, AttributeProto.STRINGS)


def apply_attributes(graph: Graph, changes: Mapping[Node, Mapping[str, object]]) -> None:
    made = {
        node: [_attribute(node, name, value) for name, value in sorted(values.items())]
        for node, values in changes.items()
    }
    source = model_source(graph)
    source.before_edit()
    for node, attributes in made.items():
        proto = node_source(node).proto
        for attribute in attributes:
            written = next((a for a in proto.attribute if a.name == attribute.name), None)
            (written or proto.attribute.add()).CopyFrom(attribute)
        operation = operation_of(proto, source)
        node.source, node.attrs = NodeSource(proto, operation), operation.attrs
    complaints_before = list(graph.warnings)
    infer_types(graph)
    for complaint in graph.warnings:
        if complaint not in complaints_before:
            raise PlanError(f"after `set`, {complaint.message}", notes=complaint.notes)
    for inner in graph.graphs():
        _declare_anew(inner)


def _declare_anew(graph: Graph) -> None:
    """What the file says of computed values may no longer hold."""
    proto = graph_source(graph).proto
    opaque = (node for node in graph.nodes if node_source(node).operation.schema is None)
    kept = {tensor.name for node in opaque for tensor in node.outputs if tensor}
    remove(proto.value_info, lambda value: value.name not in kept)
    for declared, tensor in zip(proto.output, graph.outputs, strict=True):
        if tensor.dtype is not None and not tensor.containers:
            declared.CopyFrom(value_info(tensor.name, type_of(tensor)))


def _attribute(node: Node, name: str, value: object) -> AttributeProto:
    kind = _kind(node, name)
    items = list(value) if isinstance(value, list | tuple) else [value]
    is_list = isinstance(value, list | tuple)
    refusal = f'cannot set `{name}` of node "{node.name}" to {value!r}'
    try:
        if kind is None:
            return helper.make_attribute(name, items if is_list else value)
        if kind == AttributeProto.TENSOR and name in node.attrs:
            tensor = next(a.t for a in node_source(node).proto.attribute if a.name == name)
            array = np.array(items, helper.tensor_dtype_to_np_dtype(tensor.data_type))
            return helper.make_attribute(name, numpy_helper.from_array(array.reshape(tensor.dims)))
        if kind not in _KINDS:
            raise PlanError(f"{refusal}: a rule cannot write an attribute of that kind")
        wanted, types = _KINDS[kind]
        if is_list != (kind in _LISTS) or not all(isinstance(item, types) for item in items):
            raise PlanError(f"{refusal}: {node.op} takes {wanted} there")
        items = [types[-1](item) for item in items]
        return helper.make_attribute(name, items if is_list else items[0], attr_type=kind)
    except (ValueError, TypeError, OverflowError) as error:
        raise PlanError(f"{refusal}: {error}") from error


def _kind(node: Node, name: str) -> int | None:
    """The attribute's type, or None if nothing says what it should be."""
    proto, operation = node_source(node)
    kinds: dict[str, int | None] = {}
    if operation.function is not None:
        kinds |= dict.fromkeys(operation.function.attribute)
        kinds |= {default.name: default.type for default in operation.function.attribute_proto}
    if operation.schema is not None:
        kinds |= {key: attribute_kind(entry) for key, entry in operation.schema.attributes.items()}
    kinds |= {attribute.name: attribute.type for attribute in proto.attribute}
    if name not in kinds and (operation.schema or operation.function):
        raise PlanError(
            f'cannot set `{name}` of node "{node.name}": {node.op} has no such attribute',
            hint=did_you_mean(name, kinds),
        )
    return kinds.get(name)
