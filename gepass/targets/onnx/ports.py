"""Which of an op's inputs and outputs carry its data, by its schema."""

from __future__ import annotations

from functools import cache

from onnx import defs

from gepass.ir import Node, Tensor
from gepass.targets.onnx.source import node_source

_INDEX_TYPES = frozenset({"tensor(int32)", "tensor(int64)"})
_NOT_DATA = frozenset({"attn_mask", "depth", "indices", "ratio", "roi", "scales", "shape"})
"""Ports that admit types of data, and carry none."""


def data_tensors(node: Node) -> list[Tensor]:
    """Empty if the op has no schema, or if that leaves no choice of type."""
    if node_source(node).operation.schema is None:
        return []
    sides = zip(
        (node.operands, node.outputs), _data_ports(node.op, node.version, node.domain), strict=True
    )
    # The last port may be variadic.
    return [
        tensor
        for tensors, is_data in sides
        for position, tensor in enumerate(tensors)
        if tensor is not None and is_data and is_data[min(position, len(is_data) - 1)]
    ]


@cache
def _data_ports(op: str, version: int, domain: str) -> list[list[bool]]:
    schema = defs.get_schema(op, version, domain)
    return [list(map(_carries_data, ports)) for ports in (schema.inputs, schema.outputs)]


def _carries_data(port: defs.OpSchema.FormalParameter) -> bool:
    return len(port.types) > 1 and not port.types <= _INDEX_TYPES and port.name not in _NOT_DATA
