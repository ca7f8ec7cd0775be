"""Facts about a node that every engine for ONNX graphs asks for."""

from __future__ import annotations

from collections.abc import Iterator

from onnx import NodeProto

from gepass.ir import Node
from gepass.ir.reasons import Reason, Refused
from gepass.targets.onnx.inference.backends import REFUSALS, ask_schema
from gepass.targets.onnx.pieces import called_functions
from gepass.targets.onnx.protos import nested_nodes
from gepass.targets.onnx.source import model_source, node_source
from gepass.targets.onnx.types import ValueType, describe_type

_RANDOM_OPS = frozenset(
    {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
    | {"Multinomial", "Bernoulli", "Sampling", "BiasDropout", "BitmaskDropout"}
)


def is_control_flow(node: Node) -> bool:
    return bool(node.bodies) and not node.domain and node.op in ("If", "Loop", "Scan")


def is_random(node: Node) -> bool:
    """Whether it may draw random numbers, itself or in a body or function."""
    return any(
        inner.op_type in _RANDOM_OPS or (inner.op_type == "Dropout" and any(inner.input[2:]))
        for inner in _all_within(node)
    )


def may_never_end(node: Node) -> bool:
    """Whether it is a Loop, or has one in a body or function."""
    return any(inner.op_type == "Loop" for inner in _all_within(node))


def _all_within(node: Node) -> Iterator[NodeProto]:
    proto = node_source(node).proto
    yield from nested_nodes([proto])
    for function in called_functions(model_source(node.graph), [proto]):
        yield from nested_nodes(function.node)


def full_name(node: Node) -> str:
    return f"{node.domain}::{node.op}" if node.domain else node.op


def operand_types(node: Node) -> str:
    """Such as `float16 and int64`."""
    tensors = [tensor for tensor in node.operands if tensor] or node.tensors
    return " and ".join(dict.fromkeys(map(describe_type, tensors)))


def untyped(node: Node) -> Reason | None:
    """Why no model can be made of the node alone, if the type of an input is unknown."""
    for tensor in node.inputs:
        if tensor is not None and tensor.dtype is None:
            maker = f", from {full_name(tensor.producer)}," if tensor.producer else ""
            text = f'the type of its input "{tensor.name}"{maker} is unknown'
            return Reason(text, Refused.TYPE, like=maker)
    return None


def invalid(node: Node) -> str | None:
    """How a standard op's operands, types or attributes break its schema, if they do."""
    try:
        ask_schema(
            node, [ValueType(t.dtype, None, t.containers) if t else None for t in node.inputs]
        )
    except REFUSALS as refusal:
        return f"the node is not valid ONNX: {' '.join(str(refusal).split())}"
    return None
