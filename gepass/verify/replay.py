"""The model itself, cut open at the edges of a plan's kernels.

Each kernel's nodes read the values that the plan's other kernels really gave, so rounding cannot
build up from one to the next. The cut is made on the whole model and by tensor name. It shares
nothing with how kernels are extracted or wired, so a fault in either shows as a difference.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from onnx import ModelProto, NodeProto

from gepass.ir import Kernel, Plan, Tensor
from gepass.targets.onnx.pieces import weightless_model
from gepass.targets.onnx.protos import graphs_of
from gepass.targets.onnx.source import node_source
from gepass.targets.onnx.types import type_of, value_info


def fed_name(tensor: Tensor) -> str:
    return f"gepass.fed/{tensor.name}"


def cut_open(plan: Plan, cuts: Collection[Tensor], shown: Iterable[Tensor] = ()) -> ModelProto:
    """Each of `cuts` becomes an output, and other kernels read the input `fed_name` instead.

    `shown` become outputs too.
    """
    model = weightless_model(plan.graph)
    graph = model.graph
    protos = {proto.name: proto for proto in graph.node}
    for kernel in plan.kernels:
        if kernel.graph is plan.graph:
            renamed = _renamed(plan, kernel, cuts)
            for node in kernel.members:
                proto = protos[node.name]
                if plan.kernel_of[node] is not kernel:
                    proto = graph.node.add()
                    proto.CopyFrom(node_source(node).proto)
                    proto.name = f"{kernel.name}/{node.name}"
                    proto.output[:] = [renamed.get(name, name) for name in proto.output]
                _redirect(proto, renamed, shadowed=())
    graph.input.extend(value_info(fed_name(tensor), type_of(tensor)) for tensor in cuts)
    for tensor in dict.fromkeys([*cuts, *shown]):
        if not tensor.is_output:
            graph.output.add(name=tensor.name)
    return model


def _renamed(plan: Plan, kernel: Kernel, cuts: Collection[Tensor]) -> dict[str, str]:
    """What the kernel is fed, and what it computes a copy of."""
    return {
        tensor.name: fed_name(tensor)
        for node in kernel.members
        for tensor in node.inputs
        if tensor and tensor in cuts and tensor.producer
        if plan.kernel_of[tensor.producer] is not kernel
    } | {
        tensor.name: f"gepass.{kernel.name}/{tensor.name}"
        for node in kernel.members
        if plan.kernel_of[node] is not kernel
        for tensor in filter(None, node.outputs)
    }


def _redirect(node: NodeProto, renamed: Mapping[str, str], shadowed: Collection[str]) -> None:
    node.input[:] = [name if name in shadowed else renamed.get(name, name) for name in node.input]
    for body in graphs_of(node):
        own = {*shadowed, *(v.name for v in body.input), *(v.name for v in body.initializer)}
        for inner in body.node:
            _redirect(inner, renamed, own)
            own.update(inner.output)
