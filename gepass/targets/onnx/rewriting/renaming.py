"""The names of values in a node, those within its graphs included."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from onnx import GraphProto, NodeProto

from gepass.targets.onnx.pieces import nested_nodes


def graphs_of(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def renamed(node: NodeProto, new_name: Callable[[str], str]) -> NodeProto:
    """A copy. An absent operand stays absent."""
    copy = NodeProto()
    copy.CopyFrom(node)
    for inner in nested_nodes([copy]):
        inner.input[:] = [name and new_name(name) for name in inner.input]
        inner.output[:] = [name and new_name(name) for name in inner.output]
        for graph in graphs_of(inner):
            for value in (*graph.input, *graph.output, *graph.value_info):
                value.name = new_name(value.name)
            for weight in (*graph.initializer, *(s.values for s in graph.sparse_initializer)):
                weight.name = new_name(weight.name)
    return copy


def names_read(nodes: Iterable[NodeProto]) -> Iterator[str]:
    for node in nested_nodes(nodes):
        yield from node.input
        for graph in graphs_of(node):
            yield from (value.name for value in graph.output)
