"""Writes bodies into a copy of the model, and reads that as a new graph."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Iterator, Sequence

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from gepass.ir import Graph, Node, Tensor
from gepass.ir.record import Rewrite
from gepass.support.diagnostics import InputError, PlanError
from gepass.targets.onnx.editing import (
    Names,
    editable_copy,
    graphs_in,
    inherit_metadata,
    read_edited,
    value_names,
)
from gepass.targets.onnx.protos import (
    graphs_of,
    nested_nodes,
    renamed,
    set_nodes,
)
from gepass.targets.onnx.rewriting.bodies import body_of, operands_of
from gepass.targets.onnx.rewriting.body import Body
from gepass.targets.onnx.types import value_info, without_symbols


def splice(
    graph: Graph, rewrites: Sequence[Rewrite], taken: set[str], most_nodes: int
) -> tuple[Graph, dict[Rewrite, list[str]]]:
    """The new graph, and the names of each rewrite's nodes. Those are added to `taken`."""
    bodies = {each: body_of(each).with_weights_reshaped(operands_of(each)) for each in rewrites}
    sizes = Counter[object]()
    for rewrite, body in bodies.items():
        sizes[rewrite.origin.span] += len(body.nodes)
    if sizes.total() + len(taken) > most_nodes:
        span = max(rewrites, key=lambda rewrite: sizes[rewrite.origin.span]).origin.span
        message = f"rewriting is over the limit of {most_nodes:,} nodes"
        raise InputError(message, *filter(None, [span]))

    edited = editable_copy(graph)
    splicer = _Splicer(edited.model, bodies, taken)
    splicer.rewrite(edited.model.graph, ChainMap())
    result = read_edited(
        graph, edited, [x for body in bodies.values() for x in body.opsets.items()]
    )
    if result.warnings and not graph.warnings:
        complaint = result.warnings[0]
        spans = dict.fromkeys(rewrite.origin.span for rewrite in rewrites if rewrite.function)
        message = f"after rewriting, {complaint.message}"
        raise PlanError(message, *filter(None, spans), notes=complaint.notes)
    return result, splicer.made


class _Splicer:
    def __init__(self, model: ModelProto, bodies: dict[Rewrite, Body], taken: set[str]) -> None:
        self.made: dict[Rewrite, list[str]] = {}
        self._bodies = bodies
        self._by_last = {rewrite.last.name: rewrite for rewrite in bodies}
        self._gone = {node.name for rewrite in bodies for node in rewrite.replaced}
        self._declared = {value.name for g in graphs_in(model.graph) for value in g.value_info}
        self._node_names = Names(taken)
        self._value_names = Names(set(value_names(model.graph)))

    def rewrite(self, graph: GraphProto, forwarded: ChainMap[str, str]) -> None:
        """`forwarded` has the outputs that turned out to be values which were there already."""
        constants: dict[bytes, str] = {}
        nodes = []
        for node in graph.node:
            if node.op_type == "Constant" or node.name not in self._gone:
                if forwarded:
                    node.input[:] = [forwarded.get(name, name) for name in node.input]
                for body in graphs_of(node):
                    self.rewrite(body, forwarded.new_child())
                nodes.append(node)
            elif rewrite := self._by_last.get(node.name):
                nodes += self._instance(rewrite, graph, constants, forwarded)
        for output in graph.output:
            output.name = forwarded.get(output.name, output.name)
        set_nodes(graph, nodes)

    def _instance(
        self,
        rewrite: Rewrite,
        graph: GraphProto,
        constants: dict[bytes, str],
        forwarded: ChainMap[str, str],
    ) -> list[NodeProto]:
        last, body = rewrite.last, self._bodies[rewrite]
        operands = (tensor.name for tensor in operands_of(rewrite))
        names = {f"%{at}": forwarded.get(name, name) for at, name in enumerate(operands)}
        for local, value in body.constants.items():
            content = value.SerializeToString()
            if content not in constants:
                constants[content] = self._add_constant(graph, value, f"{last.name}.{local}")
            names[local] = constants[content]
        copies = []
        for tensor, dtype in zip(last.outputs, body.dtypes, strict=False):
            # Nothing here may know a vendor's op, but its result has the type of what it replaces.
            if tensor and tensor.dtype and dtype is None and not tensor.is_output:
                self._declare(graph, tensor)
        for tensor, result in zip(last.outputs, body.results, strict=False):
            if tensor is None or names.setdefault(result, tensor.name) == tensor.name:
                continue
            if tensor.is_output:
                copies.append(helper.make_node("Identity", [names[result]], [tensor.name]))
            else:
                forwarded[tensor.name] = names[result]

        def new_name(local: str) -> str:
            if local not in names:
                names[local] = self._value_names.fresh(f"{last.name}.{local}")
            return names[local]

        nodes = [*(renamed(node, new_name) for node in body.nodes), *copies]
        self.made[rewrite] = list(self._label(nodes, last))
        return nodes

    def _declare(self, graph: GraphProto, tensor: Tensor) -> None:
        if tensor.name not in self._declared:
            graph.value_info.append(value_info(tensor.name, without_symbols(tensor)))

    def _add_constant(self, graph: GraphProto, value: TensorProto, wish: str) -> str:
        weight = graph.initializer.add()
        weight.CopyFrom(value)
        weight.name = self._value_names.fresh(wish)
        return weight.name

    def _label(self, nodes: list[NodeProto], last: Node) -> Iterator[str]:
        """A new node is named after the one that it came from."""
        for node in nested_nodes(nodes):
            if node.op_type != "Constant":
                node.name = self._node_names.fresh(f"{last.name}.{node.op_type}")
                inherit_metadata(node, last)
                yield node.name
