"""What rewriting, folding and conversion share: each edits a copy of the model, and reads that."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from copy import deepcopy

from attrs import evolve
from onnx import GraphProto, ModelProto, NodeProto

from gepass.ir import Graph, Node
from gepass.targets.onnx.pieces import FIRST_IR_WITH_CONSTANTS, called_functions
from gepass.targets.onnx.protos import graphs_of, names_read, nested_nodes, remove
from gepass.targets.onnx.reader import read_source
from gepass.targets.onnx.source import ModelSource, model_source, node_source
from gepass.targets.onnx.types import type_of, value_info
from gepass.targets.sizes import Sizes


class Names:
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


def graphs_in(root: GraphProto) -> list[GraphProto]:
    return [root, *(body for node in nested_nodes(root.node) for body in graphs_of(node))]


def value_names(root: GraphProto) -> Iterator[str]:
    for graph in graphs_in(root):
        yield from (value.name for value in (*graph.input, *graph.value_info))
        yield from (
            w.name for w in (*graph.initializer, *(s.values for s in graph.sparse_initializer))
        )
        yield from (name for node in graph.node for name in node.output)


def editable_copy(graph: Graph) -> ModelSource:
    """It can take new initializers, which before IR 4 would have to be inputs too."""
    source = model_source(graph)
    model = deepcopy(source.model)
    if model.ir_version < FIRST_IR_WITH_CONSTANTS:
        model.ir_version = FIRST_IR_WITH_CONSTANTS
        for each in graphs_in(model.graph):
            _drop_inputs_of_weights(each)
    as_read, weights = source.as_read or source.model, source.weights.fork()
    return evolve(
        source, model=model, weights=weights, stamp=None, operations={}, bodies={}, as_read=as_read
    )


def _drop_inputs_of_weights(graph: GraphProto) -> None:
    weights = {weight.name for weight in graph.initializer}
    remove(graph.input, lambda value: value.name in weights)


def read_edited(
    graph: Graph, edited: ModelSource, domains: Iterable[tuple[str, int]] = ()
) -> Graph:
    """Whatever the edit has left without a reader is dropped."""
    model, before = edited.model, model_source(graph).model.graph
    read = {*names_read(before.node), *(value.name for value in before.output)}
    idle = {
        name
        for node in nested_nodes(before.node)
        if read.isdisjoint(node.output)
        for name in node.output
    }
    prune(model.graph, idle - {""})
    for domain, version in sorted(set(domains)):
        if edited.opsets.setdefault(domain, 0) == 0:
            edited.opsets[domain] = version
            model.opset_import.add(domain=domain, version=version)
    if model.functions:
        called = called_functions(model_source(graph), model.graph.node)
        del model.functions[:]
        model.functions.extend(called)
    if edited.sizes.static:
        _fix_input_sizes(graph, model)
    result = read_source(evolve(edited, sizes=Sizes()) if edited.sizes.static else evolve(edited))
    result.path = graph.path
    return result


def prune(graph: GraphProto, idle: set[str]) -> set[str]:
    """Returns the names that are still read. `idle` were not read before, either, and stay."""
    needed = {value.name for value in graph.output}
    # A Constant may stand after its readers.
    for node in reversed(sorted(graph.node, key=lambda node: node.op_type != "Constant")):  # noqa: C413
        if needed.isdisjoint(node.output) and idle.isdisjoint(node.output):
            node.ClearField("output")
        else:
            needed.update(filter(None, node.input), *[prune(x, idle) for x in graphs_of(node)])
    inputs = {value.name for value in graph.input}
    remove(graph.node, lambda node: not node.output)
    remove(graph.initializer, lambda weight: not (weight.name in needed or weight.name in inputs))
    left = inputs.union((w.name for w in graph.initializer), *(node.output for node in graph.node))
    remove(graph.value_info, lambda value: value.name not in left)
    return needed


def _fix_input_sizes(graph: Graph, model: ModelProto) -> None:
    """The edit may rest on the given sizes, so the model may no longer promise others."""
    tensors = {tensor.name: tensor for tensor in graph.inputs if not tensor.containers}
    for declared in model.graph.input:
        if declared.name in tensors:
            declared.type.CopyFrom(value_info("", type_of(tensors[declared.name])).type)


def inherit_metadata(proto: NodeProto, origin: Node) -> None:
    """So that a new node lies in the module of the one that it came from."""
    own = {entry.key for entry in proto.metadata_props}
    inherited = node_source(origin).proto.metadata_props
    proto.metadata_props.extend(entry for entry in inherited if entry.key not in own)
