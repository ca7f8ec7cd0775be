"""ONNX models made from the IR: the whole model, or some of its nodes.

In a weightless model the large weights are references, which only `Weights` can follow.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy

from onnx import FunctionProto, ModelProto, NodeProto, TensorProto, helper

from gepass.ir import Graph, Kernel, Node, Tensor
from gepass.targets.onnx.constants import StoredConstant
from gepass.targets.onnx.protos import names_read, nested_nodes, remove
from gepass.targets.onnx.source import ModelSource, model_source, node_source, plain_domain
from gepass.targets.onnx.types import ValueType, type_of, value_info
from gepass.targets.onnx.weights import Extent, Weights, stored_tensors
from gepass.targets.onnx.wire import LARGE

FIRST_IR_WITH_CONSTANTS = 4
_FIRST_IR_WITH_FUNCTIONS = 8


def kernel_model(kernel: Kernel) -> ModelProto:
    """A model from `kernel.feeds` to `kernel.outputs`, with all its weights in it."""
    return with_weights(weightless_kernel(kernel), kernel.graph)


def with_weights(weightless: ModelProto, graph: Graph) -> ModelProto:
    model_source(graph).weights.embed(stored_tensors(weightless))
    return weightless


def weightless_model(graph: Graph) -> ModelProto:
    """The model as it stands after `set`."""
    return deepcopy(model_source(graph).model)


def feed_weights(
    model: ModelProto, weights: Weights, chosen: Callable[[TensorProto, Extent], bool]
) -> None:
    """Turns the chosen weights into inputs, so that a session is made without reading them."""
    graph, inputs = model.graph, {value.name for value in model.graph.input}
    fed = {w.name: w for w in graph.initializer if (at := weights.locate(w)) and chosen(w, at)}
    for name, weight in fed.items():
        if name not in inputs:
            graph.input.append(helper.make_tensor_value_info(name, weight.data_type, weight.dims))
    remove(graph.initializer, lambda weight: weight.name in fed)


def drop_unread_weights(model: ModelProto) -> None:
    """ONNX Runtime drops them itself, and then refuses the arrays that it is lent for them."""
    graph = model.graph
    read = {*names_read(graph.node), *(output.name for output in graph.output)}
    if model.ir_version >= FIRST_IR_WITH_CONSTANTS:
        read.update(value.name for value in graph.input)
    unread = {weight.name for weight in graph.initializer} - read
    remove(graph.initializer, lambda weight: weight.name in unread)
    remove(graph.input, lambda value: value.name in unread)


def weightless_kernel(kernel: Kernel, *, shapes: bool = True) -> ModelProto:
    model = extract_model(kernel.members, kernel.feeds, kernel.outputs, shapes=shapes)
    model.graph.name = kernel.name or model.graph.name
    return model


def weightless_node(node: Node, *, in_context: bool) -> ModelProto:
    """One node alone, with only its operands' types, or also their shapes and small values."""
    inputs = [
        tensor
        for tensor in dict.fromkeys(node.inputs)
        if tensor and not (in_context and tensor.is_const and (tensor.bytes or 0) < LARGE)
    ]
    return extract_model([node], inputs, [t for t in node.outputs if t], shapes=in_context)


def constants_model(tensors: Sequence[Tensor]) -> ModelProto:
    """A model without nodes, whose outputs are the stored values of `tensors`."""
    model = empty_model(model_source(tensors[0].graph), [])
    for tensor in tensors:
        stored = tensor.constant
        assert isinstance(stored, StoredConstant)
        stored.write(model.graph.initializer.add(), tensor.name)
        model.graph.output.append(value_info(tensor.name, ValueType(stored.dtype, stored.shape)))
    return model


def extract_model(
    nodes: Sequence[Node], inputs: Sequence[Tensor], outputs: Sequence[Tensor], *, shapes: bool
) -> ModelProto:
    """The constants that the nodes read become initializers, unless they are among `inputs`."""
    model = empty_model(model_source(nodes[0].graph), [node_source(node).proto for node in nodes])
    graph = model.graph
    for tensors, declarations in ((inputs, graph.input), (outputs, graph.output)):
        for tensor in tensors:
            known = type_of(tensor) if shapes else type_of(tensor)._replace(shape=None)
            declarations.append(value_info(tensor.name, known))
    fed = set(inputs)
    for read in dict.fromkeys(tensor for node in nodes for tensor in node.inputs):
        if read is not None and isinstance(read.constant, StoredConstant) and read not in fed:
            read.constant.write(graph.initializer.add(), read.name)
    return model


def empty_model(source: ModelSource, nodes: Sequence[NodeProto]) -> ModelProto:
    """A model of `nodes`, with the functions and operator sets they use, and nothing declared."""
    model = ModelProto(producer_name="gepass")
    model.graph.name = "piece"
    model.graph.node.extend(nodes)
    functions = called_functions(source, nodes)
    model.functions.extend(functions)
    least = _FIRST_IR_WITH_FUNCTIONS if functions else FIRST_IR_WITH_CONSTANTS
    model.ir_version = max(source.model.ir_version, least)
    versions = {plain_domain(o.domain): o.version for f in functions for o in f.opset_import}
    versions |= source.opsets
    model.opset_import.extend(helper.make_opsetid(*entry) for entry in versions.items())
    return model


def called_functions(source: ModelSource, nodes: Iterable[NodeProto]) -> list[FunctionProto]:
    """The local functions that `nodes` reach, through bodies and other functions, in file order."""
    if not source.functions:
        return []
    reached: set[int] = set()
    pending = [nodes]
    while pending:
        for node in nested_nodes(pending.pop()):
            function = source.function_of(node)
            if function is not None and id(function) not in reached:
                reached.add(id(function))
                pending.append(function.node)
    return [function for function in source.functions.values() if id(function) in reached]
