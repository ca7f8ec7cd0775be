"""A GE file as a `Graph`."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any

from gepass.ir import Graph, Node, Tensor
from gepass.ir.orderings import Cycle
from gepass.support.diagnostics import Diagnostic, InputError, PlanError, counted, did_you_mean
from gepass.targets.ge import vocabulary
from gepass.targets.ge.attributes import Attributes, changes_of, encode
from gepass.targets.ge.built import read_built_kernels
from gepass.targets.ge.encoding import load_model
from gepass.targets.ge.root import GeRoot, root_of
from gepass.targets.ge.schedule import all_nodes, pair_events, producers_first, running_order
from gepass.targets.ge.schema import Message, ModelDef, OpDef, op_def
from gepass.targets.ge.tensors import Weight, describe_output
from gepass.targets.ge.vocabulary import (
    CONSTANTS,
    CORE_LIMITS,
    ELIGIBLE,
    NOT_COMPUTE,
    SENDS,
    number_of,
    text_of,
)

MAX_SUBGRAPH_DEPTH = 64
MAX_UNDESCRIBED_OUTPUTS = 1024

_INPUT = re.compile(r"(.*):(-1|[0-9]{1,9})", re.DOTALL)
_CONTROL = -1


def read_ge(path: Path) -> GeRoot:
    model, warnings = load_model(path)
    if not model.ByteSize():
        cause = "is no GE dump: it has none of its fields" if warnings else "is empty"
        raise InputError(f"{path} {cause}")
    if not model.graph:
        raise InputError(f"{path} holds no GE graph")
    try:
        root = _Reader(model, warnings).read()
        root.path = path
        _read_stage(root, path)
        _check_order(root)
    except InputError as error:
        (problem,) = error.diagnostics
        raise InputError(f"{path}: {problem.message}", hint=problem.hint) from None
    return root


def _read_stage(root: GeRoot, path: Path) -> None:
    read_built_kernels(root, path)
    nodes = all_nodes(root)
    root.shows_eligibility = any(ELIGIBLE in op_def(node).attr for node in nodes)
    root.is_final = bool(root.built) or path.stem.endswith("_Build")
    root.is_compiled = (
        root.is_final or root.shows_eligibility or any(node.op in SENDS for node in nodes)
    )


def apply_attributes(changes: Mapping[Node, Mapping[str, object]]) -> None:
    """What `set` does. The file's own message stays as it was read."""
    scratch = ModelDef().attr["scratch"]
    for node, values in changes.items():
        checked = {}
        for name, value in values.items():
            try:
                checked[name] = _core_limit(value) if name in CORE_LIMITS.values() else value
                scratch.Clear()
                encode(checked[name], scratch)
            except ValueError as error:
                raise PlanError(f'cannot set `{name}` of node "{node.name}": {error}') from None
        node.attrs = Attributes(op_def(node), {**changes_of(node), **checked})
        _read_placement(node)


def _core_limit(value: object) -> str:
    """GE reads it as text, and would ignore a number."""
    if not re.fullmatch("[0-9]{1,9}", str(value)):
        raise ValueError("a limit on cores is a whole number")
    return str(value)


def _read_placement(node: Node) -> None:
    node.recorded_engine = vocabulary.recorded_engine(node.op, node.attrs)
    node.pinned_engine = vocabulary.pinned_engine(node.attrs)


class _Reader:
    def __init__(self, model: Message, warnings: list[Diagnostic]) -> None:
        self.model = model
        self.warnings = warnings
        self.names: set[str] = set()
        self.first_index = [0, *accumulate(len(graph.op) for graph in model.graph)]
        self.position_of: dict[str, int] = {}
        for position, graph in enumerate(model.graph):
            if self.position_of.setdefault(graph.name, position) != position:
                raise InputError(f'two graphs are named "{graph.name}"')
        self.graphs: dict[int, Graph] = {}

    def read(self) -> GeRoot:
        root = root_of(self.read_graph(0, None))
        root.source, root.warnings = self.model, self.warnings
        pending: list[tuple[Graph, int]] = [(root, 1)]
        for graph, depth in pending:
            for node in graph.nodes:
                if names := [name for name in op_def(node).subgraph_name if name]:
                    node.bodies = {name: self.read_body(name, node, depth) for name in names}
                    pending += [(body, depth + 1) for body in node.bodies.values()]
        unowned = [name for name, at in self.position_of.items() if at not in self.graphs]
        if unowned:
            self.warn(
                f'no node owns {counted(len(unowned), "subgraph")}, such as "{unowned[0]}": '
                "rules do not reach there"
            )
        self.warn_of_ignored_pins(root)
        return root

    def read_body(self, name: str, owner: Node, depth: int) -> Graph:
        subject = f'node "{owner.name}" names the subgraph "{name}"'
        if name not in self.position_of:
            hint = did_you_mean(name, self.position_of)
            raise InputError(f"{subject}, which is not in the file", hint=hint)
        if not owner.compute:
            raise InputError(f"{subject}, but a {owner.op} node can own none")
        if depth > MAX_SUBGRAPH_DEPTH:
            raise InputError(f"{subject}, deeper than the limit of {MAX_SUBGRAPH_DEPTH} levels")
        earlier = self.graphs.get(self.position_of[name])
        if earlier is None:
            return self.read_graph(self.position_of[name], owner)
        around = owner.graph
        while around is not earlier and around.owner is not None:
            around = around.owner.graph
        if around is earlier or earlier.owner is None:
            raise InputError(f"{subject}, which it lies in: the subgraphs form a loop")
        raise InputError(f'{subject}, which node "{earlier.owner.name}" owns already')

    def read_graph(self, position: int, owner: Node | None) -> Graph:
        message = self.model.graph[position]
        flags = Attributes(message)
        kind = GeRoot if owner is None else Graph
        graph = self.graphs[position] = kind(message.name, "ge", owner=owner, source=message)
        graph.static = not (
            number_of(flags, "_graph_unknown_flag")
            or number_of(flags, "_dynamic_shape_partitioned")
        )
        by_name: dict[str, Node] = {}
        for index, op in enumerate(message.op, self.first_index[position]):
            node = self.read_node(op, graph, index)
            graph.nodes.append(node)
            if op.name and by_name.setdefault(op.name, node) is not node:
                raise InputError(f'two nodes of graph "{graph.name}" are named "{op.name}"')
        for node in graph.nodes:
            _connect(node, by_name)
        _find_ports(graph, by_name, message)
        return graph

    def read_node(self, op: OpDef, graph: Graph, index: int) -> Node:
        name = op.name or f"{op.type}_{index}"
        if not op.type:
            raise InputError(f'node "{name}" has no type')
        if op.stream_id < vocabulary.NO_STREAM:
            raise InputError(f'node "{name}" is on stream {op.stream_id}, which cannot exist')
        if name in self.names:
            name = f"{graph.name}/{name}"
        while name in self.names:
            name += f"_{index}"
        self.names.add(name)
        node = Node(name, op.type, graph, index, attrs=Attributes(op), source=op)
        node.stream = op.stream_id
        node.compute = node.op not in NOT_COMPUTE
        node.outputs = [describe_output(node, *output) for output in enumerate(op.output_desc)]
        if node.compute:
            _read_placement(node)
        return node

    def warn_of_ignored_pins(self, root: Graph) -> None:
        ignored = [
            node
            for node in all_nodes(root)
            if node.compute
            and node.pinned_engine is None
            and text_of(node.attrs, vocabulary.PINNED_ENGINE)
        ]
        if ignored:
            self.warn(
                f'the pin of {counted(len(ignored), "node")}, such as "{ignored[0].name}", is '
                f"ignored: it names an engine that gepass does not know, or lacks "
                f"`{vocabulary.PINNED_LIBRARY}`"
            )

    def warn(self, message: str) -> None:
        self.warnings.append(Diagnostic("warning", message, code="graph"))


def _connect(node: Node, by_name: Mapping[str, Node]) -> None:
    controls: dict[Node, None] = {}
    for reference in op_def(node).input:
        if not reference:
            node.inputs.append(None)
            continue
        subject = f'the input "{reference}" of node "{node.name}"'
        source, index = _resolve(reference, by_name, subject)
        if index == _CONTROL:
            controls[source] = None
            continue
        tensor = _output(source, index, subject)
        node.inputs.append(tensor)
        if not tensor.consumers or tensor.consumers[-1] is not node:
            tensor.consumers.append(node)
    if controls:
        node.control_inputs = list(controls)


def _resolve(reference: str, by_name: Mapping[str, Node], subject: str) -> tuple[Node, int]:
    parts = _INPUT.fullmatch(reference)
    if parts is None:
        raise InputError(f"{subject} is not of the form name:index")
    if parts[1] not in by_name:
        raise InputError(f"{subject} names no node", hint=did_you_mean(parts[1], by_name))
    return by_name[parts[1]], int(parts[2])


def _output(source: Node, index: int, subject: str) -> Tensor:
    # The leanest dumps hold no descriptors, so there the readers tell what outputs a node has.
    if index >= len(source.outputs):
        if op_def(source).output_desc or index >= MAX_UNDESCRIBED_OUTPUTS:
            has = counted(len(source.outputs), "output")
            raise InputError(f'{subject} names no output: node "{source.name}" has {has}')
        source.outputs += [None] * (index + 1 - len(source.outputs))
    tensor = source.outputs[index]
    if tensor is None:
        tensor = Tensor(f"{source.name}:{index}", source.graph, producer=source)
        source.outputs[index] = tensor
    return tensor


def _find_ports(graph: Graph, by_name: Mapping[str, Node], message: Message) -> None:
    results: list[Tensor | None] = []
    for node in graph.nodes:
        if node.op == "NetOutput":
            results += node.inputs
        elif node.op in CONSTANTS:
            for tensor in filter(None, node.outputs):
                tensor.constant = Weight(op_def(node))
        elif node.op == "Data":
            for tensor in filter(None, node.outputs):
                _make_input(tensor, node)
    if not results:  # Early dumps have no NetOutput yet.
        for reference in message.output:
            subject = f'the output "{reference}" of graph "{graph.name}"'
            source, index = _resolve(reference, by_name, subject)
            if index != _CONTROL:
                results.append(_output(source, index, subject))
    graph.outputs = list(filter(None, results))
    for tensor in graph.outputs:
        tensor.is_output = True


def _make_input(tensor: Tensor, data: Node) -> None:
    tensor.is_input = True
    layers: list[Any] = [tensor.attrs, data.attrs]
    tensor.attrs = ChainMap(*layers)
    data.graph.inputs.append(tensor)
    owner, port = data.graph.owner, data.attrs.get("_parent_node_index")
    if owner is not None and isinstance(port, int):
        if not 0 <= port < len(owner.inputs):
            raise InputError(
                f'node "{data.name}" stands for input {port} of node "{owner.name}", '
                f"which has {counted(len(owner.inputs), 'input')}"
            )
        tensor.outer = owner.inputs[port]


def _check_order(root: Graph) -> None:
    """Make sure that the file can run in its order, or else sort it, as GE does on loading."""
    nodes = all_nodes(root)
    send_of = pair_events(nodes)
    try:
        running_order(nodes, send_of)
    except Cycle:
        try:
            for graph in root.graphs():
                graph.nodes = producers_first(graph.nodes)
        except Cycle as cycle:
            raise InputError(f"the edges form a cycle: {cycle}") from None
        try:
            running_order(all_nodes(root), send_of)
        except Cycle as cycle:
            raise InputError(f"its own streams and events deadlock: {cycle}") from None
        message = "the file lists nodes before their inputs, so the plan takes them in sorted order"
        root.warnings.append(Diagnostic("warning", message, code="graph"))
