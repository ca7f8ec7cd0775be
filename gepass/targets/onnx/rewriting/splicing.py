"""Writes bodies into a copy of the model, and reads that as a new graph."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Iterator, Sequence
from copy import deepcopy

from attrs import evolve
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from gepass.ir import Graph, Node, Tensor
from gepass.ir.record import Rewrite
from gepass.support.diagnostics import InputError, PlanError
from gepass.targets.onnx.pieces import FIRST_IR_WITH_CONSTANTS, called_functions
from gepass.targets.onnx.protos import (
    graphs_of,
    names_read,
    nested_nodes,
    remove,
    renamed,
    set_nodes,
)
from gepass.targets.onnx.reader import read_source
from gepass.targets.onnx.rewriting.bodies import body_of, operands_of
from gepass.targets.onnx.rewriting.body import Body
from gepass.targets.onnx.source import ModelSource, model_source, node_source
from gepass.targets.onnx.types import type_of, value_info, without_symbols
from gepass.targets.sizes import Sizes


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

    source = model_source(graph)
    model = deepcopy(source.model)
    splicer = _Splicer(model, bodies, taken)
    splicer.rewrite(model.graph, ChainMap())
    _drop_unread(model, set(names_read(source.model.graph.node)))
    domains = {domain: v for body in bodies.values() for domain, v in body.opsets.items()}
    for domain in sorted(set(domains) - set(source.opsets)):
        model.opset_import.append(helper.make_opsetid(domain, domains[domain]))
    if model.functions:
        called = called_functions(source, model.graph.node)
        del model.functions[:]
        model.functions.extend(called)

    new = evolve(source, model=model, stamp=None, operations={}, bodies={})
    new.as_read = source.as_read or source.model
    if source.sizes.static:
        _fix_input_sizes(graph, new)
    result = read_source(new)
    result.path = graph.path
    if result.warnings and not graph.warnings:
        complaint = result.warnings[0]
        spans = dict.fromkeys(rewrite.origin.span for rewrite in rewrites if rewrite.function)
        message = f"after rewriting, {complaint.message}"
        raise PlanError(message, *filter(None, spans), notes=complaint.notes)
    return result, splicer.made


def _fix_input_sizes(graph: Graph, new: ModelSource) -> None:
    """The bodies are folded for the given sizes, so the model may no longer promise others."""
    tensors = {tensor.name: tensor for tensor in graph.inputs if not tensor.containers}
    for declared in new.model.graph.input:
        if declared.name in tensors:
            declared.type.CopyFrom(value_info("", type_of(tensors[declared.name])).type)
    new.sizes = Sizes()


class _Splicer:
    def __init__(self, model: ModelProto, bodies: dict[Rewrite, Body], taken: set[str]) -> None:
        self.made: dict[Rewrite, list[str]] = {}
        self._model, self._bodies = model, bodies
        self._by_last = {rewrite.last.name: rewrite for rewrite in bodies}
        self._gone = {node.name for rewrite in bodies for node in rewrite.replaced}
        self._declared = {value.name for g in _graphs_in(model.graph) for value in g.value_info}
        self._node_names = _Names(taken)
        self._value_names = _Names(set(_values_in(model.graph)))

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
        is_input_too = self._model.ir_version < FIRST_IR_WITH_CONSTANTS
        graph = self._model.graph if is_input_too else graph
        weight = graph.initializer.add()
        weight.CopyFrom(value)
        weight.name = self._value_names.fresh(wish)
        if is_input_too:
            graph.input.append(
                helper.make_tensor_value_info(weight.name, value.data_type, value.dims)
            )
        return weight.name

    def _label(self, nodes: list[NodeProto], last: Node) -> Iterator[str]:
        """A new node is named after the one it came from, and has its metadata, so its module."""
        inherited = node_source(last).proto.metadata_props
        for node in nested_nodes(nodes):
            if node.op_type != "Constant":
                node.name = self._node_names.fresh(f"{last.name}.{node.op_type}")
                if inherited:
                    own = {entry.key for entry in node.metadata_props}
                    node.metadata_props.extend(e for e in inherited if e.key not in own)
                yield node.name


class _Names:
    def __init__(self, taken: set[str]) -> None:
        self._taken = taken
        self._tries = Counter[str]()

    def fresh(self, wish: str) -> str:
        name = wish
        while name in self._taken:
            self._tries[wish] += 1
            name = f"{wish}_{self._tries[wish]}"
        self._taken.add(name)
        return name


def _graphs_in(root: GraphProto) -> list[GraphProto]:
    return [root, *(body for node in nested_nodes(root.node) for body in graphs_of(node))]


def _values_in(root: GraphProto) -> Iterator[str]:
    for graph in _graphs_in(root):
        yield from (value.name for value in (*graph.input, *graph.value_info))
        yield from (
            w.name for w in (*graph.initializer, *(s.values for s in graph.sparse_initializer))
        )
        yield from (name for node in graph.node for name in node.output)


def _drop_unread(model: ModelProto, read_before: set[str]) -> None:
    """Remove the constants that only the replaced nodes read, and the types of what is gone."""
    root = model.graph
    unread = read_before - {*names_read(root.node), *(value.name for value in root.output)}
    for graph in _graphs_in(root):
        _prune(graph, unread)


def _prune(graph: GraphProto, unread: set[str]) -> None:
    inputs = {value.name for value in graph.input}
    remove(graph.initializer, lambda weight: weight.name in unread and weight.name not in inputs)
    remove(graph.node, lambda node: node.op_type == "Constant" and node.output[0] in unread)
    left = inputs.union((w.name for w in graph.initializer), *(node.output for node in graph.node))
    remove(graph.value_info, lambda value: value.name not in left)
