"""The model of a bundle: each compiled kernel is one custom node, and the rest stands as it is."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from onnx import GraphProto, ModelProto, NodeProto, helper

from gepass.bundle.kernels import Compiled
from gepass.bundle.tables import op_name
from gepass.ir import Graph, Kernel, Plan
from gepass.support.collections import grouped, unique_name
from gepass.targets.onnx.editing import editable_copy, prune
from gepass.targets.onnx.protos import set_nodes
from gepass.targets.onnx.types import value_info, without_symbols


def bundled_model(plan: Plan, compiled: Sequence[Compiled], domain: str) -> ModelProto:
    """Its large weights are still references."""
    model = editable_copy(plan.graph).model
    _Replacer(plan, compiled, domain).replace(plan.graph, model.graph)
    prune(model.graph, set())
    model.opset_import.add(domain=domain, version=1)
    return model


class _Replacer:
    def __init__(self, plan: Plan, compiled: Sequence[Compiled], domain: str) -> None:
        self._kernels = grouped((kernel.graph, kernel) for kernel in plan.kernels)
        self._numbers = {each.kernel: number for number, each in enumerate(compiled)}
        self._domain = domain
        self._names = {node.name for node in plan.graph.compute_nodes()}

    def replace(self, graph: Graph, proto: GraphProto) -> None:
        kernels = self._kernels.get(graph, [])
        own = {node.name: node for node in proto.node if node.op_type != "Constant"}
        for kernel in kernels:
            for label, body in kernel.members[0].bodies.items() if kernel.runs_bodies else ():
                attributes = own[kernel.members[0].name].attribute
                self.replace(body, next(each.g for each in attributes if each.name == label))
        results = [t for kernel in kernels if kernel in self._numbers for t in kernel.outputs]
        if not results:
            return
        for tensor in results:
            own.pop(tensor.producer.name if tensor.producer else "", None)
        constants = [node for node in proto.node if node.op_type == "Constant"]
        set_nodes(proto, [*constants, *(n for kernel in kernels for n in self._nodes(kernel, own))])
        declared = {value.name for value in (*proto.value_info, *proto.output)}
        proto.value_info.extend(
            value_info(t.name, without_symbols(t)) for t in results if t.name not in declared
        )

    def _nodes(self, kernel: Kernel, own: dict[str, NodeProto]) -> Iterator[NodeProto]:
        """A node that several kernels repeat is written once."""
        if kernel in self._numbers:
            inputs, outputs = ([t.name for t in ts] for ts in (kernel.feeds, kernel.outputs))
            name, op = unique_name(kernel.name, self._names), op_name(self._numbers[kernel])
            yield helper.make_node(op, inputs, outputs, name, domain=self._domain)
        else:
            yield from (own.pop(node.name) for node in kernel.members if node.name in own)
