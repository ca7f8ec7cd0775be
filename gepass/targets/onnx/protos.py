"""Walks and edits of ONNX's protobuf messages, which reach into bodies."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from typing import Any

from google.protobuf.internal.containers import RepeatedCompositeFieldContainer
from onnx import GraphProto, NodeProto


def graphs_of(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def nested_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, each followed by those of its bodies."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nested_nodes(attribute.g.node)


def renamed(node: NodeProto, new_name: Callable[[str], str]) -> NodeProto:
    """A copy. An absent operand stays absent."""
    copy = deepcopy(node)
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


def set_nodes(graph: GraphProto, nodes: list[NodeProto]) -> None:
    staged = GraphProto(node=nodes)  # The list may refer to what is about to be deleted.
    del graph.node[:]
    graph.node.extend(staged.node)


def remove(items: RepeatedCompositeFieldContainer[Any], unwanted: Callable[[Any], bool]) -> None:
    """One deletion at a time would move all later items each time."""
    if count := sum(map(unwanted, items)):
        items.sort(key=unwanted)
        del items[-count:]
