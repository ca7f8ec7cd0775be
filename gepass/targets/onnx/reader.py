"""Builds the IR of an ONNX model."""

from __future__ import annotations

from copy import deepcopy
from pathlib import Path

from attrs import evolve
from onnx import GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto

from gepass.ir import Graph, Node, Tensor
from gepass.ir.orderings import Cycle, topological_order
from gepass.support.collections import unique_name
from gepass.support.diagnostics import InputError, did_you_mean
from gepass.targets.onnx.constants import StoredConstant, constant_value
from gepass.targets.onnx.inference import infer_types
from gepass.targets.onnx.inference.inputs import needs_loosening
from gepass.targets.onnx.loading import load_file, load_proto, parse_text
from gepass.targets.onnx.operations import operation_of
from gepass.targets.onnx.protos import remove
from gepass.targets.onnx.source import (
    GraphSource,
    ModelSource,
    NodeSource,
    model_source,
    node_source,
    plain_domain,
)
from gepass.targets.onnx.weights import stored_tensors
from gepass.targets.sizes import Sizes

_NO_SIZES = Sizes()
_NOT_REACHED = -1


def read_onnx(model: Path | ModelProto, sizes: Sizes = _NO_SIZES) -> Graph:
    source = load_proto(model) if isinstance(model, ModelProto) else load_file(Path(model))
    source.sizes = sizes
    return read_source(source)


def read_source(source: ModelSource) -> Graph:
    for function in source.model.functions:
        for tensor in (tensor for node in function.node for tensor in stored_tensors(node)):
            source.weights.locate(tensor)
    reader = _Reader(source)
    graph = reader.read(source.model.graph, None, [])[0]
    reader.name_nodes()
    if needs_loosening(graph, source.sizes):
        source.sizes = evolve(source.sizes, loose=True)
    infer_types(graph)
    return graph


def read_loosely(graph: Graph) -> Graph:
    """The model as it was read, again, without the hints in its inputs' shapes."""
    source = model_source(graph)
    model, sizes = deepcopy(source.as_read or source.model), evolve(source.sizes, loose=True)
    return read_source(ModelSource(model, source.weights, source.path, sizes=sizes))


def read_onnx_text(text: str, sizes: Sizes = _NO_SIZES) -> Graph:
    return read_onnx(parse_text(text, "onnxtxt", "the graph"), sizes)


class _Reader:
    def __init__(self, source: ModelSource) -> None:
        self._source = source
        self._nodes: list[Node] = []
        self._position = 0

    def read(
        self, proto: GraphProto, owner: Node | None, outer: list[dict[str, Tensor]]
    ) -> tuple[Graph, dict[Tensor, None]]:
        """The graph, and the outer tensors that it reads. Protobuf bounds the depth of bodies."""
        graph = Graph(_text(proto.name), "onnx", owner=owner)
        graph.source = GraphSource(proto, self._source)
        if owner is None:
            _keep_last_constants(proto)
        scope = self._read_inputs_and_weights(proto, graph)
        scopes = [scope, *outer]
        # Every output is defined before any input is looked up, since the nodes may be unsorted.
        entries = [self._define(node, graph, scope) for node in proto.node]
        captured: dict[Tensor, None] = {}
        is_sorted = True
        for node in entries:
            self._position += 1
            if node is None:
                continue
            self._connect(node, scopes)
            for tensor in node.inputs:
                if tensor is None:
                    continue
                if tensor.graph is not graph:
                    captured[tensor] = None
                elif (maker := tensor.producer) and (maker.index == _NOT_REACHED or maker is node):
                    is_sorted = False
            graph.nodes.append(node)
        for output in proto.output:
            tensor = _find(output.name, scopes, "a graph output is")
            graph.outputs.append(tensor)
            if tensor.graph is graph:
                tensor.is_output = True
            else:
                captured[tensor] = None
        if not is_sorted:
            graph.nodes = _producers_first(graph)
            if owner is not None:
                self._source.stamp = None  # ONNX Runtime sorts only the outermost graph.
        if not is_sorted or (owner is not None and None in entries):
            rank = {
                tuple(node_source(node).proto.output): at for at, node in enumerate(graph.nodes)
            }
            proto.node.sort(key=lambda node: rank.get(tuple(node.output), -1))
        return graph, captured

    def _read_inputs_and_weights(self, proto: GraphProto, graph: Graph) -> dict[str, Tensor]:
        scope: dict[str, Tensor] = {}
        weights: dict[str, TensorProto | SparseTensorProto] = {w.name: w for w in proto.initializer}
        weights |= {sparse.values.name: sparse for sparse in proto.sparse_initializer}
        for name, weight in weights.items():
            self._make_constant(_new_tensor(name, graph, scope), weight)
        for declared in proto.input:
            # Before IR 4 every weight had to be listed as an input, and none could be overridden.
            if declared.name in weights and self._source.model.ir_version < 4:
                continue
            name = declared.name
            tensor = scope[name] if name in weights else _new_tensor(name, graph, scope)
            tensor.is_input = True
            graph.inputs.append(tensor)
        return scope

    def _make_constant(self, tensor: Tensor, value: TensorProto | SparseTensorProto) -> None:
        tensor.constant = stored = StoredConstant(value, self._source.weights)
        tensor.dtype, tensor.shape = stored.dtype, stored.shape

    def _define(self, proto: NodeProto, graph: Graph, scope: dict[str, Tensor]) -> Node | None:
        outputs = [_new_tensor(name, graph, scope) if name else None for name in proto.output]
        if not outputs:
            raise InputError(f'the {proto.op_type} node "{proto.name}" has no output')
        if proto.op_type == "Constant" and not plain_domain(proto.domain):
            if outputs[0] is not None:
                self._make_constant(outputs[0], constant_value(proto))
            return None
        operation = operation_of(proto, self._source)
        node = Node(
            proto.name,
            operation.op,
            graph,
            _NOT_REACHED,
            [],
            outputs,
            operation.domain,
            operation.version,
            operation.attrs,
            source=NodeSource(proto, operation),
        )
        if proto.metadata_props:
            node.meta = {_text(entry.key): _text(entry.value) for entry in proto.metadata_props}
        for tensor in outputs:
            if tensor is not None:
                tensor.producer = node
        return node

    def _connect(self, node: Node, scopes: list[dict[str, Tensor]]) -> None:
        proto, scope = node_source(node).proto, scopes[0]
        node.index = self._position - 1
        self._nodes.append(node)
        node.inputs = [
            (scope.get(name) or _find(name, scopes, f'node "{_name(node)}" reads'))
            if name
            else None
            for name in proto.input
        ]
        bodies = {}
        captured: dict[Tensor, None] = {}
        for attribute in proto.attribute:
            if attribute.HasField("g"):
                bodies[attribute.name], read = self.read(attribute.g, node, scopes)
                captured |= read
        if bodies:
            node.bodies, node.captured = bodies, len(captured)
            node.inputs += captured
            _link_body_inputs(node)
        for tensor in node.inputs:
            if tensor is not None and not (tensor.consumers and tensor.consumers[-1] is node):
                tensor.consumers.append(node)

    def name_nodes(self) -> None:
        """The first node of a name keeps it; the others are named after their position."""
        taken = {node.name for node in self._nodes}
        seen = set()
        for node in self._nodes:
            if node.name in seen:
                self._source.stamp = None  # ONNX Runtime refuses the file as it is.
            if node.name in seen or not node.name or isinstance(node.name, bytes):
                name = unique_name(f"{_text(node.name) or node.op}_{node.index}", taken)
                node.name = node_source(node).proto.name = name
            else:
                seen.add(node.name)


def _keep_last_constants(graph: GraphProto) -> None:
    """To ONNX Runtime a Constant is an initializer, and the last one of a name holds everywhere."""
    constants = [
        (at, node)
        for at, node in enumerate(graph.node)
        if node.op_type == "Constant" and not plain_domain(node.domain) and any(node.output[:1])
    ]
    last = {node.output[0]: node for _, node in constants}
    inputs = {declared.name for declared in graph.input}
    dense, sparse = graph.initializer, graph.sparse_initializer
    if last:
        remove(dense, lambda weight: weight.name in last)
        remove(sparse, lambda weight: weight.values.name in last)
    for at, node in reversed(constants):
        name = node.output[0]
        if last[name] is node and name in inputs:  # It is that input's default.
            value = constant_value(node)
            if isinstance(value, TensorProto):
                value.name = name
                dense.append(value)
            else:
                value.values.name = name
                sparse.append(value)
        if last[name] is not node or name in inputs:
            del graph.node[at]


def _text(value: str | bytes) -> str:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    return value if isinstance(value, str) else value.decode(errors="replace")


def _name(node: Node) -> str:
    return _text(node.name) or f"{node.op}_{node.index}"


def _new_tensor(name: str, graph: Graph, scope: dict[str, Tensor]) -> Tensor:
    if name in scope:
        raise InputError(f'the value "{name}" is defined twice')
    if not isinstance(name, str):
        raise InputError(f'the name of the value "{_text(name)}" is not UTF-8')
    tensor = scope[name] = Tensor(name, graph)
    return tensor


def _find(name: str, scopes: list[dict[str, Tensor]], reader: str) -> Tensor:
    for scope in scopes:
        if name in scope:
            return scope[name]
    raise InputError(
        f'{reader} "{_text(name)}", which is no input, weight or output of a node',
        hint=did_you_mean(_text(name), scopes[0]) if len(scopes[0]) < 10_000 else None,
    )


def _link_body_inputs(node: Node) -> None:
    """Loop, Scan and SequenceMap all line their last operands up with their body's last inputs."""
    if "body" in node.bodies and not node.domain:
        pairs = zip(reversed(node.bodies["body"].inputs), reversed(node.operands), strict=False)
        for inner, outer in pairs:
            inner.outer = outer


def _producers_first(graph: Graph) -> list[Node]:
    """The order nearest to the file's in which each node follows those that it reads from."""
    readers = {node: [c for c in node.consumers if c.graph is graph] for node in graph.nodes}
    try:
        return topological_order(readers)
    except Cycle as cycle:
        for node in cycle.vertices:
            node.name = _name(node)
        raise InputError(f"the graph has a cycle: {cycle}") from None
