"""What a `replace` takes out and what it puts in, as two models with the same inputs."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable

from onnx import ModelProto, helper

from gepass.ir import Node, Tensor
from gepass.ir.orderings import topological_order
from gepass.ir.record import Rewrite
from gepass.targets.onnx.constants import StoredConstant
from gepass.targets.onnx.pieces import called_functions, extract_model, nested_nodes
from gepass.targets.onnx.rewriting.bodies import body_of, call_types
from gepass.targets.onnx.rewriting.renaming import renamed
from gepass.targets.onnx.source import model_source, node_source
from gepass.targets.onnx.traits import is_random, may_never_end

_REACH = 64
"""The nodes that are searched for what ties an argument to the group's own inputs."""
_MOST_TOLD_APART = 4096
"""Elements of a constant. A rule cannot read a larger one, so it cannot depend on its values."""


class Excerpt:
    def __init__(self, rewrite: Rewrite) -> None:
        self._rewrite, self._body = rewrite, body_of(rewrite)
        self.source = model_source(rewrite.last.graph)
        members = dict.fromkeys([*_context(rewrite), *rewrite.replaced])
        self._nodes = topological_order(
            {node: [n for n in node.consumers if n in members] for node in members}
        )
        read = [*(tensor for node in self._nodes for tensor in node.inputs), *rewrite.tensors]
        self._read = [t for t in dict.fromkeys(read) if t and t.producer not in members]
        self.inputs = [tensor for tensor in self._read if not tensor.is_const]
        self.constants = [tensor for tensor in self._read if tensor.is_const]
        self._results = {
            tensor: result
            for tensor, result in zip(rewrite.last.outputs, self._body.results, strict=False)
            if tensor
        }
        self.outputs = list(self._results)
        protos = [*(node_source(node).proto for node in self._nodes), *self._body.nodes]
        called = (node for f in called_functions(self.source, protos) for node in f.node)
        self._ops = {node.op_type for node in nested_nodes([*protos, *called])}
        self.divides = not self._ops.isdisjoint(("Div", "Mod"))

    def key(self) -> Hashable:
        """Equal for replacements that would be run on the same two models."""
        tensors = [*self._read, *(tensor for node in self._nodes for tensor in node.outputs)]
        number = {tensor: at for at, tensor in enumerate(tensors)}.get
        wiring = (
            (node_source(node).operation, *map(number, node.inputs), len(node.outputs))
            for node in self._nodes
        )
        return (
            id(self._body),
            self._rewrite.tolerance,
            tuple(map(number, [*self._rewrite.tensors, *self.outputs])),
            *wiring,
            *call_types(self._read),
            *map(_content, self._read),
        )

    def why_not_comparable(self) -> str | None:
        for tensor in (*self.inputs, *self.outputs):
            if tensor.containers or (tensor in self.inputs and tensor.dtype in (None, "string")):
                return f'no samples can be made of "{tensor.name}"'
        if any(map(is_random, self._nodes)):
            return "the original draws random numbers"
        if "Loop" in self._ops or any(map(may_never_end, self._nodes)):
            return "a Loop might never end on samples"
        return None

    def original(self) -> ModelProto:
        return extract_model(self._nodes, self.inputs, self.outputs, shapes=False)

    def replacement(self) -> ModelProto:
        model, body = self.original(), self._body
        graph, gone = model.graph, {node.name for node in self._rewrite.replaced}
        stored = {weight.name for weight in graph.initializer} | {t.name for t in self.inputs}
        for tensor in self._read:
            if isinstance(tensor.constant, StoredConstant) and tensor.name not in stored:
                tensor.constant.write(graph.initializer.add(), tensor.name)
        operands = {f"%{at}": tensor.name for at, tensor in enumerate(self._rewrite.tensors)}

        def name_of(local: str) -> str:
            return operands.get(local) or f"{self._rewrite.last.name}%{local}"

        del graph.node[:]
        graph.node.extend(node_source(n).proto for n in self._nodes if n.name not in gone)
        for node in body.nodes:
            graph.node.append(renamed(node, name_of))
            graph.node[-1].name = ""
        for tensor, result in self._results.items():
            graph.node.append(helper.make_node("Identity", [name_of(result)], [tensor.name]))
        for local, value in body.constants.items():
            graph.initializer.append(value)
            graph.initializer[-1].name = name_of(local)
        imported = {entry.domain for entry in model.opset_import}
        model.opset_import.extend(
            helper.make_opsetid(*entry) for entry in body.opsets.items() if entry[0] not in imported
        )
        del model.functions[:]
        model.functions.extend(called_functions(self.source, graph.node))
        return model


def _content(tensor: Tensor) -> Hashable:
    if not (tensor.constant and tensor.is_const):
        return None
    array = tensor.constant.array() if (tensor.elements or 0) <= _MOST_TOLD_APART else None
    return b"" if array is None else array.tobytes()


def _context(rewrite: Rewrite) -> list[Node]:
    """If an argument is not among the group's inputs, the nodes that lead from one to the other."""
    group = set(rewrite.replaced)
    own = {
        t: None for node in rewrite.replaced for t in node.inputs if t and t.producer not in group
    }
    if all(tensor in own or tensor.is_const for tensor in rewrite.tensors):
        return []
    ends = [tensor for tensor in (*own, *rewrite.tensors) if not tensor.is_const]
    near: dict[Node, None] = {}
    pending = deque(tensor.producer for tensor in ends)
    while pending and len(near) < _REACH:
        node = pending.popleft()
        if node and node.graph is rewrite.last.graph and node not in near and node not in group:
            near[node] = None
            pending += node.producers
    reached, between = set(ends), []
    for node in topological_order({n: [c for c in n.consumers if c in near] for n in near}):
        if not reached.isdisjoint(node.inputs):
            between.append(node)
            reached.update(filter(None, node.outputs))
    return between
