"""What a rewrite takes out and what it puts in, as two models with the same inputs."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Hashable
from functools import cached_property

from onnx import ModelProto, helper

from gepass.ir import Node, Tensor
from gepass.ir.orderings import topological_order
from gepass.ir.record import Rewrite
from gepass.targets.onnx.constants import StoredConstant
from gepass.targets.onnx.inference.contents import INTEGERS, is_small
from gepass.targets.onnx.inference.walk import Walk
from gepass.targets.onnx.pieces import called_functions, extract_model
from gepass.targets.onnx.protos import nested_nodes, renamed
from gepass.targets.onnx.rewriting.bodies import body_of, call_types, operands_of
from gepass.targets.onnx.rewriting.probing import force_rounding
from gepass.targets.onnx.source import model_source, node_source
from gepass.targets.onnx.traits import is_random, may_never_end
from gepass.targets.onnx.types import ValueType, type_of, type_proto, without_symbols

_REACH = 64
"""The nodes that are searched for what ties an argument to the group's own inputs."""
_MOST_TOLD_APART = 4096
"""Elements of a constant. A rule cannot read a larger one, so it cannot depend on its values."""


class Excerpt:
    def __init__(self, rewrite: Rewrite) -> None:
        self._rewrite, self._body = rewrite, body_of(rewrite)
        self._operands, self.is_expansion = operands_of(rewrite), rewrite.function is None
        self.source = model_source(rewrite.last.graph)
        members = dict.fromkeys([*_context(rewrite), *rewrite.replaced])
        self._nodes = _producers_first(members)
        read = [*(tensor for node in self._nodes for tensor in node.inputs), *self._operands]
        self._read = [t for t in dict.fromkeys(read) if t and t.producer not in members]
        self.inputs = _known_types([tensor for tensor in self._read if not tensor.is_const])
        self.constants = [tensor for tensor in self._read if tensor.is_const]
        self._results = {
            tensor: result
            for tensor, result in zip(rewrite.last.outputs, self._body.results, strict=False)
            if tensor
        }
        self.outputs = list(self._results)

    @cached_property
    def _ops(self) -> set[str]:
        protos = [*(node_source(node).proto for node in self._nodes), *self._body.nodes]
        called = (node for f in called_functions(self.source, protos) for node in f.node)
        return {node.op_type for node in nested_nodes([*protos, *called])}

    @property
    def divides(self) -> bool:
        return not self._ops.isdisjoint(("Div", "Mod"))

    @property
    def narrows(self) -> bool:
        """Whether the body takes wider values down to float16."""
        return bool(self._body.halves) and any(
            tensor.dtype in ("float32", "float64") for tensor in self.inputs
        )

    def key(self) -> Hashable:
        """Equal for replacements that would be run on the same two models."""
        tensors = [*self._read, *(tensor for node in self._nodes for tensor in node.outputs)]
        number = {tensor: at for at, tensor in enumerate(tensors)}.get
        wiring = (
            (node_source(node).operation, *map(number, node.inputs), len(node.outputs))
            for node in self._nodes
        )
        # No rule chose an expansion's body, so one layer's scales and biases stand for all.
        most = 1 if self.is_expansion else _MOST_TOLD_APART
        types = list(self.inputs.values())
        return (
            id(self._body),
            self._rewrite.tolerance,
            tuple(map(number, [*self._operands, *self.outputs])),
            *wiring,
            *call_types(self._read),
            *(_content(tensor, most) for tensor in self._read),
            *(types if any(value.items for value in types) else ()),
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
        model = self._extracted()
        force_rounding(model, _at_casts(model, self._halves()))
        return model

    def _extracted(self) -> ModelProto:
        model = extract_model(self._nodes, list(self.inputs), self.outputs, shapes=False)
        # An op that ONNX Runtime runs by its body may have one only for a known rank.
        for declared, tensor in zip(model.graph.input, self.inputs, strict=True):
            if self.is_expansion and tensor.shape is not None:
                declared.type.CopyFrom(type_proto(without_symbols(tensor)))
        return model

    def _halves(self) -> set[str]:
        return {t.name for node in self._nodes for t in node.outputs if t and t.dtype == "float16"}

    def replacement(self) -> ModelProto:
        model, body = self._extracted(), self._body
        graph, gone = model.graph, {node.name for node in self._rewrite.replaced}
        stored = {weight.name for weight in graph.initializer} | {t.name for t in self.inputs}
        for tensor in self._read:
            if isinstance(tensor.constant, StoredConstant) and tensor.name not in stored:
                tensor.constant.write(graph.initializer.add(), tensor.name)
        names = {f"%{at}": tensor.name for at, tensor in enumerate(self._operands)}
        for tensor, result in self._results.items():
            if result not in body.constants:
                names.setdefault(result, tensor.name)

        def name_of(local: str) -> str:
            return names.get(local) or f"{self._rewrite.last.name}%{local}"

        del graph.node[:]
        graph.node.extend(node_source(n).proto for n in self._nodes if n.name not in gone)
        for node in body.nodes:
            graph.node.append(renamed(node, name_of))
            graph.node[-1].name = ""
        for tensor, result in self._results.items():
            if name_of(result) != tensor.name:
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
        halves = self._halves() | set(map(name_of, body.halves))
        # An expansion can fall back on float32, so it must hold where a device rounds every value.
        force_rounding(model, halves if self.is_expansion else _at_casts(model, halves))
        return model


def _producers_first(nodes: Collection[Node]) -> list[Node]:
    return topological_order({n: [c for c in n.consumers if c in nodes] for n in nodes})


def _at_casts(model: ModelProto, names: set[str]) -> set[str]:
    casts = (node for node in model.graph.node if node.op_type in ("Cast", "CastLike"))
    return names & {name for node in casts for name in (node.input[0], *node.output)}


def _known_types(tensors: list[Tensor]) -> dict[Tensor, ValueType]:
    """With what inference knows of the values of shape operands, which the graph does not keep."""
    types = {tensor: type_of(tensor) for tensor in tensors}
    if not any(t.producer and t.dtype in INTEGERS and is_small(v) for t, v in types.items()):
        return types
    root = tensors[0].graph
    while root.owner:
        root = root.owner.graph
    known = model_source(root).bodies
    walk = known.get(Walk)
    if not isinstance(walk, Walk):
        walk = known[Walk] = Walk()
        walk.visit(root, [type_of(tensor) for tensor in root.inputs])
    inferred = {tensor: walk.types.get(tensor, value) for tensor, value in types.items()}
    return inferred if any(value.items for value in inferred.values()) else types


def _content(tensor: Tensor, most: int) -> Hashable:
    if not (tensor.constant and tensor.is_const):
        return None
    array = tensor.constant.array() if (tensor.elements or 0) <= most else None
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
    for node in _producers_first(near):
        if not reached.isdisjoint(node.inputs):
            between.append(node)
            reached.update(filter(None, node.outputs))
    return between
