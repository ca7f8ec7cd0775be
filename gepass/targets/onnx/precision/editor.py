"""Walks a copy of the model, and lets each node that is converted write what it becomes.

A tensor's name always stands for its value in its own type, so the other nodes stay as they are.
What none of them reads in the end is dropped.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto, helper

from gepass.ir import Graph, Node, Tensor
from gepass.targets.onnx.editing import (
    Names,
    editable_copy,
    inherit_metadata,
    read_edited,
    value_names,
)
from gepass.targets.onnx.protos import graphs_of, set_nodes

Emitter = Callable[["Editor", Node, NodeProto], None]
"""Changes the node's own copy, and emits it, with what must stand before and after it."""
CONTRIB = "com.microsoft"

_Made = TypeVar("_Made")


def array_of(tensor: Tensor) -> NDArray[Any]:
    assert tensor.constant is not None
    return np.asarray(tensor.constant.array())


class Editor:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._source = graph, editable_copy(graph)
        self._nodes = {node.name: node for node in graph.compute_nodes()}
        self._node_names = Names(set(self._nodes))
        self._emitted: list[NodeProto] = []
        self._visible: ChainMap[Hashable, Any] = ChainMap()
        self._domains: set[tuple[str, int]] = set()
        self.opset = self._source.opsets.get("", 0)
        self.fresh = Names(set(value_names(self._source.model.graph))).fresh
        self.made: dict[Node, list[str]] = {}
        self.exact: dict[Tensor, str] = {}
        """The float32 values from which tensors are rounded, by nodes that were raised."""

    def run(self, emitters: Mapping[Node, Emitter]) -> Graph:
        self._walk(self._source.model.graph, emitters)
        self._source.is_converted = True
        return read_edited(self._graph, self._source, self._domains)

    def _walk(self, graph: GraphProto, emitters: Mapping[Node, Emitter]) -> None:
        outer = self._emitted, self._visible
        self._emitted, self._visible = [], self._visible.new_child()
        for proto in graph.node:
            for body in graphs_of(proto):
                self._walk(body, emitters)
            node = self._nodes.get(proto.name) if proto.op_type != "Constant" else None
            if node is not None and node in emitters:
                self._node, self.made[node] = node, []
                emitters[node](self, node, proto)
                continue
            if node is not None and self._leaves_for_float32(node):
                proto.CopyFrom(_identity_of(proto, self.exact[node.tensors[0]]))
            self._emitted.append(proto)
        set_nodes(graph, self._emitted)
        self._emitted, self._visible = outer

    def _leaves_for_float32(self, node: Node) -> bool:
        """Whether it would round a raised node's result, only to hand it on as float32."""
        if node.op not in ("Cast", "DequantizeLinear") or node.tensors[0] not in self.exact:
            return False
        result = node.tensors[-1]
        return result.dtype == "float32" and (node.op == "Cast" or result.is_output)

    def keep(self, proto: NodeProto) -> None:
        """Emit the converted node itself."""
        if proto.domain == CONTRIB:
            self._domains.add((CONTRIB, 1))
        self._emitted.append(proto)
        self.made[self._node].append(proto.name)

    def become(self, op: str, inputs: Sequence[str], output: str, **attributes: Any) -> str:
        """Emit another op in its place, under its name."""
        proto = helper.make_node(op, inputs, [output], self._node.name, **attributes)
        inherit_metadata(proto, self._node)
        self.keep(proto)
        return output

    def add(self, op: str, inputs: Sequence[str], *outputs: str, **attributes: Any) -> str:
        """Emit a further node. Returns its first output, which is named here if need be."""
        name = self._node_names.fresh(f"{self._node.name}.{op}")
        proto = helper.make_node(op, inputs, outputs or [self.fresh(name)], name, **attributes)
        inherit_metadata(proto, self._node)
        self.keep(proto)
        return str(proto.output[0])

    def once(self, key: Hashable, make: Callable[[], _Made], *, constant: bool = False) -> _Made:
        """Nodes are shared within a graph and its bodies, and a `constant` everywhere."""
        if key not in self._visible:
            self._visible.maps[-1 if constant else 0][key] = make()
        made: _Made = self._visible[key]
        return made

    def constant(self, array: Any, wish: str) -> str:
        weight = self._source.weights.add(np.asarray(array), self.fresh(wish))
        self._source.model.graph.initializer.append(weight)
        return str(weight.name)


def _identity_of(proto: NodeProto, exact: str) -> NodeProto:
    identity = helper.make_node("Identity", [exact], proto.output, proto.name)
    identity.metadata_props.extend(proto.metadata_props)
    return identity
