"""The pass over a graph that gives every tensor its type."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from gepass.ir import Graph, Node, Tensor
from gepass.support.diagnostics import Diagnostic
from gepass.targets.onnx.inference import backends
from gepass.targets.onnx.inference.contents import (
    FOLLOWED_OPS,
    INTEGERS,
    Given,
    contents,
    is_small,
)
from gepass.targets.onnx.inference.control import ControlFlow
from gepass.targets.onnx.inference.inputs import declared_inputs, loosened, sized_inputs
from gepass.targets.onnx.inference.shapes import refined_shape
from gepass.targets.onnx.inference.symbols import SymbolicDims
from gepass.targets.onnx.source import graph_source, model_source, node_source
from gepass.targets.onnx.types import UNKNOWN, ValueType, read_type, type_of

_SIZED_BY_FLOATS = frozenset({"Resize", "Upsample", "Range", "OneHot"})


def infer_types(graph: Graph) -> None:
    """Sets the types, shapes and typical shapes of all tensors, and `graph.warnings`."""
    sizes = model_source(graph).sizes
    declared = declared_inputs(graph)
    sized = sized_inputs(declared, sizes)
    inputs = sized if sizes.static else declared
    if sizes.loose:
        inputs = loosened(inputs)
    walk = Walk()
    walk.visit(graph, list(inputs.values()))
    for tensor, (dtype, shape, containers, _) in (walk.types | inputs).items():
        tensor.dtype, tensor.containers = dtype, containers
        tensor.shape = None if containers else shape
    graph.warnings = walk.complaints[:1]
    for inner in graph.graphs():
        inner.static = all(tensor.static for tensor in inner.inputs) and all(
            node.static for node in inner.nodes
        )
    if sized != inputs:
        typical = Walk()
        typical.visit(graph, list(sized.values()))
        for tensor, value in typical.types.items():
            tensor.typical_shape = None if value.containers else value.shape


class Walk:
    def __init__(self) -> None:
        self.types: dict[Tensor, ValueType] = {}
        self.complaints: list[Diagnostic] = []
        self._symbols = SymbolicDims()
        self._control = ControlFlow(self.visit, self._symbols)
        self._answers: dict[Hashable, tuple[list[ValueType], bool]] = {}
        self._declarations: dict[Graph, dict[str, ValueType]] = {}

    def visit(self, graph: Graph, inputs: Sequence[ValueType]) -> list[ValueType]:
        types = self.types
        if graph.owner is None:
            self._symbols.declare(dim for value in inputs for dim in value.shape or ())
        types.update(zip(graph.inputs, map(self._with_symbols, inputs), strict=True))
        for node in graph.nodes:
            self.infer(node)
        return list(map(self.type_of, graph.outputs))

    def infer(self, node: Node) -> None:
        types = self.types
        given = [(types.get(t) or self._constant(t)) if t else None for t in node.inputs]
        results, complete = self._outputs(node, given)
        for tensor, value in zip(node.outputs, results, strict=True):
            if tensor is not None:
                types[tensor] = value if complete else self._completed(tensor, value)

    def type_of(self, tensor: Tensor) -> ValueType:
        return self.types.get(tensor) or self._constant(tensor)

    def _constant(self, tensor: Tensor) -> ValueType:
        value = type_of(tensor)
        if value.dtype in INTEGERS or value.dtype == "bool":
            value = _with_items(tensor, value)
        self.types[tensor] = value
        return value

    def _outputs(self, node: Node, given: Given) -> tuple[list[ValueType], bool]:
        """The outputs' types, and whether they can be used as they are."""
        if node.bodies:
            results = self._control.outputs(node, given)
            if results is None:
                results = [value._replace(shape=None) for value in backends.ask_onnx(node, given)]
            return results, False
        # Floats are read only where they can decide a size: they would make every node unlike all
        # the others.
        if node.op in _SIZED_BY_FLOATS or (
            node.op in FOLLOWED_OPS
            and all(
                v.items or t.is_const for t, v in zip(node.inputs, given, strict=True) if t and v
            )
        ):
            given = [
                _with_items(t, v) if t and v else v for t, v in zip(node.inputs, given, strict=True)
            ]
        key = (node_source(node).operation, *given, *map(bool, node.outputs))
        answer = self._answers.get(key)
        if answer is None:
            results = self._work_out(node, given)
            complete = all(value.dtype and None not in (value.shape or ()) for value in results)
            answer = self._answers[key] = results, complete
        return answer

    def _work_out(self, node: Node, given: Given) -> list[ValueType]:
        operation = node_source(node).operation
        results = [UNKNOWN] * len(node.outputs)
        if any(value is not None and value.dtype is None for value in given):
            return results

        def lacks_types() -> bool:
            return any(t and not v.dtype for t, v in zip(node.outputs, results, strict=True))

        if operation.schema is not None:
            try:
                results = backends.ask_schema(node, given)
            except backends.REFUSALS as refusal:
                results = self._fall_back(refusal, node, given)
        if lacks_types() and (operation.schema or operation.function):
            results = backends.ask_onnx(node, given)
        if lacks_types():
            results = backends.ask_runtime(node, given)
        if node.op == "Attention" and not node.domain:
            # Its rule takes a size that it does not know for 0.
            results = [
                v._replace(shape=v.shape and tuple(d or None for d in v.shape)) for v in results
            ]
        first = results[0]
        if operation.schema is not None and not node.domain and not first.containers:
            first = first._replace(
                shape=refined_shape(operation, given, first.shape, self._symbols)
            )
            if node.op in FOLLOWED_OPS and is_small(first):
                first = first._replace(items=contents(operation, given, first, self._symbols))
        if node.op == "MaxPool":
            results = [value._replace(shape=first.shape) for value in results]
        return [first, *results[1:]]

    def _fall_back(self, refusal: Exception, node: Node, given: Given) -> list[ValueType]:
        """The bare types of a node that ONNX finds fault with. A runtime may yet take it."""
        bare = [value and ValueType(value.dtype, None, value.containers) for value in given]
        try:
            results = backends.ask_schema(node, bare)
        except backends.REFUSALS:
            results = backends.ask_runtime(node, bare)
        # In a body it may be a branch that these shapes never take.
        shaped = [value and value._replace(items=None) for value in given]
        if node.graph.owner is None and not any(
            v.dtype for v in backends.ask_runtime(node, shaped)
        ):
            message = f'node "{node.name}" ({node.op}) does not go with its inputs'
            self.complaints.append(
                Diagnostic("warning", message, notes=(str(refusal).strip(),), code="graph")
            )
        return results

    def _completed(self, tensor: Tensor, value: ValueType) -> ValueType:
        if value.dtype is None:
            value = self._declared(tensor)
        return self._with_symbols(value)

    def _declared(self, tensor: Tensor) -> ValueType:
        graph = tensor.graph
        if graph not in self._declarations:
            infos = (*graph_source(graph).proto.value_info, *graph_source(graph).proto.output)
            self._declarations[graph] = {info.name: read_type(info.type) for info in infos}
        value = self._declarations[graph].get(tensor.name, UNKNOWN)
        shape = value.shape and tuple(dim if isinstance(dim, int) else None for dim in value.shape)
        return value._replace(shape=shape)

    def _with_symbols(self, value: ValueType) -> ValueType:
        """A name for each unknown size lets later nodes see that it stays the same.

        The tensors in one sequence may differ, so theirs get none.
        """
        if value.containers or value.shape is None or None not in value.shape:
            return value
        shape = tuple(self._symbols.fresh() if dim is None else dim for dim in value.shape)
        return value._replace(shape=shape)


def _with_items(tensor: Tensor, value: ValueType) -> ValueType:
    if value.items is None and tensor.is_const and is_small(value):
        assert tensor.constant is not None
        array = tensor.constant.array()
        assert array is not None
        return value._replace(items=tuple(array.ravel().tolist()))
    return value
