"""A node's op and attributes as rules read them, with the schema's defaults filled in."""

from __future__ import annotations

import math
from types import MappingProxyType
from typing import Any, cast

from onnx import AttributeProto, FunctionProto, NodeProto, defs

from gepass.support.diagnostics import InputError
from gepass.targets.onnx.protos import graphs_of
from gepass.targets.onnx.source import ModelSource, Operation, plain_domain
from gepass.targets.onnx.weights import stored_tensors

SMALL_TENSOR = 64
"""The most elements of a tensor attribute that rules can read."""


def operation_of(node: NodeProto, source: ModelSource) -> Operation:
    written = [a.SerializeToString() for a in node.attribute] if node.attribute else ()
    if written and graphs_of(node):
        return _make(node, source)  # Two nodes never share a body.
    key = (node.op_type, node.domain, node.overload, *written)
    operation = source.operations.get(key)
    if operation is None:
        operation = source.operations[key] = _make(node, source)
    return operation


def _make(node: NodeProto, source: ModelSource) -> Operation:
    names = [node.op_type, node.domain, *(attribute.name for attribute in node.attribute)]
    if not node.op_type or not all(isinstance(name, str) for name in names):
        raise InputError(f'node "{node.name}" has a missing or garbled op type or attribute name')
    domain = plain_domain(node.domain)
    version = source.opsets.get(domain, 0)
    function = source.function_of(node)
    schema = None
    if function is None and 0 < version < 2**31 and defs.has(node.op_type, version, domain):
        schema = defs.get_schema(node.op_type, version, domain)
        _check_kinds(node, schema)
    if not graphs_of(node):
        for tensor in stored_tensors(node):  # Those in bodies are checked as the bodies are read.
            source.weights.locate(tensor)
    values = {name: _value(a, source) for name, a in attributes_of(node, schema, function).items()}
    attrs = MappingProxyType({name: value for name, value in values.items() if value is not None})
    return Operation(node.op_type, domain, version, attrs, schema, function)


def attributes_of(
    node: NodeProto, schema: defs.OpSchema | None, function: FunctionProto | None
) -> dict[str, AttributeProto]:
    """Those that it spells out, over the defaults. One that has no value has no type."""
    found = {a.name: a for a in function.attribute_proto} if function else {}
    if schema is not None:
        found |= {name: a.default_value for name, a in sorted(schema.attributes.items())}
    return found | {attribute.name: attribute for attribute in node.attribute}


def attribute_kind(entry: defs.OpSchema.Attribute) -> int:
    """The `AttributeProto` type that a schema asks for."""
    return cast(int, entry.type.value)  # type: ignore[attr-defined]  # onnx's stub omits it


def _check_kinds(node: NodeProto, schema: defs.OpSchema) -> None:
    for attribute in node.attribute:
        entry = schema.attributes.get(attribute.name)
        if entry is not None and attribute.type != attribute_kind(entry):
            wanted = AttributeProto.AttributeType.Name(attribute_kind(entry))
            raise InputError(
                f'the attribute `{attribute.name}` of the {node.op_type} node "{node.name}" '
                f"must be of type {wanted}"
            )


def _value(attribute: AttributeProto, source: ModelSource) -> Any:
    match attribute.type:
        case AttributeProto.INT:
            return attribute.i
        case AttributeProto.FLOAT:
            return attribute.f
        case AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        case AttributeProto.INTS:
            return list(attribute.ints)
        case AttributeProto.FLOATS:
            return list(attribute.floats)
        case AttributeProto.STRINGS:
            return [text.decode(errors="replace") for text in attribute.strings]
        case AttributeProto.TENSOR if math.prod(attribute.t.dims) <= SMALL_TENSOR:
            return source.weights.array(attribute.t).ravel().tolist()
    return None
