"""A plan's twin in which some float16 nodes compute in float32, and hand float32 to each other."""

from __future__ import annotations

from collections.abc import Collection

from attrs import evolve
from onnx import GraphProto, NodeProto, TensorProto, helper

from gepass.ir import Event, Node, Plan, Tensor
from gepass.partition.kernels import make_kernel, set_outputs
from gepass.targets.onnx.pieces import weightless_model
from gepass.targets.onnx.protos import graphs_of, set_nodes
from gepass.targets.onnx.reader import read_source
from gepass.targets.onnx.source import model_source, node_source
from gepass.targets.onnx.types import type_of, value_info


def can_widen(node: Node) -> bool:
    """Whether float32 operands give it float32 results."""
    operation = node_source(node).operation
    if node.bodies or operation.function or any(tensor.containers for tensor in node.tensors):
        return False
    is_typed = any(name.endswith("dtype") for name in node.attrs) or node.op == "BitCast"
    return not is_typed and (node.op == "Cast" or any(map(_is_half, node.inputs)))


def widen(plan: Plan, wide: Collection[Node]) -> Plan:
    """The same kernels under the same names, with casts where the type changes."""
    model = weightless_model(plan.graph)
    steps: dict[str, list[str]] = {}
    _rewrite(model.graph, {node.name: node for node in plan.engine_of}, wide, steps)
    graph = read_source(evolve(model_source(plan.graph), model=model, stamp=None, operations={}))
    twins = {node.name: node for node in graph.compute_nodes()}

    def twins_of(nodes: list[Node]) -> list[Node]:
        return [twins[name] for node in nodes for name in steps.get(node.name, [node.name])]

    twin = Plan(graph, plan.engines, stock_options=plan.stock_options)
    for kernel in plan.kernels:
        made = make_kernel(
            twins_of(kernel.members), kernel.engine, kernel.stream, runs_bodies=kernel.runs_bodies
        )
        made.name, made.scope, made.options = kernel.name, kernel.scope, kernel.options
        made.nodes = twins_of(kernel.nodes)
        twin.kernels.append(made)
        twin.kernel_of |= dict.fromkeys(made.nodes, made)
        twin.engine_of |= dict.fromkeys(made.nodes, made.engine)
        twin.stream_of |= dict.fromkeys(made.nodes, made.stream)
    set_outputs(twin.kernels)
    twin.events = [Event(twins[e.after.name], twins[e.before.name]) for e in plan.events]
    return twin


def _rewrite(
    graph: GraphProto, nodes: dict[str, Node], wide: Collection[Node], steps: dict[str, list[str]]
) -> None:
    """Notes in `steps` the names of the nodes that each wide node has become."""
    rewritten = []
    for proto in graph.node:
        for body in graphs_of(proto):
            _rewrite(body, nodes, wide, steps)
        node = nodes.get(proto.name) if proto.op_type != "Constant" else None
        if node is None or node not in wide:
            rewritten.append(proto)
            continue
        protos = _with_casts(node, proto, wide)
        steps[node.name] = [each.name for each in protos]
        rewritten += protos
        graph.value_info.extend(
            value_info(_wide_name(tensor), type_of(tensor)._replace(dtype="float32"))
            for tensor in node.outputs
            if tensor and _is_half(tensor)
        )
    set_nodes(graph, rewritten)


def _with_casts(node: Node, proto: NodeProto, wide: Collection[Node]) -> list[NodeProto]:
    before, after = {}, []
    for at, tensor in enumerate(node.inputs):
        if tensor and _is_half(tensor):
            if tensor.producer in wide and tensor.graph is node.graph:
                proto.input[at] = _wide_name(tensor)
            else:
                proto.input[at] = name = f"{node.name}:{_wide_name(tensor)}"
                before[name] = _cast(tensor.name, name, TensorProto.FLOAT)
    for at, tensor in enumerate(node.outputs):
        if tensor and _is_half(tensor):
            proto.output[at] = _wide_name(tensor)
            if tensor.is_output or any(reader not in wide for reader in tensor.consumers):
                after.append(_cast(proto.output[at], tensor.name, TensorProto.FLOAT16))
    for attribute in proto.attribute:
        if node.op == "Cast" and attribute.name == "to" and attribute.i == TensorProto.FLOAT16:
            attribute.i = TensorProto.FLOAT
    return [*before.values(), proto, *after]


def _is_half(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.dtype == "float16"


def _wide_name(tensor: Tensor) -> str:
    return f"{tensor.name}:float32"


def _cast(source: str, target: str, to: int) -> NodeProto:
    return helper.make_node("Cast", [source], [target], f"{target}:cast", to=to)
