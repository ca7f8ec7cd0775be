"""The model itself, cut open at the edges of a plan's kernels.

Each kernel's nodes read the values that the plan's other kernels really gave, so rounding cannot
build up from one to the next. The cut is made on the whole model and by tensor name. It shares
nothing with how kernels are extracted or wired, so a fault in either shows as a difference.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

from onnx import ModelProto, NodeProto

from gepass.ir import Kernel, Plan, Tensor
from gepass.targets.onnx.pieces import weightless_model
from gepass.targets.onnx.types import type_of, value_info

_FED = "gepass.fed/"


def fed_name(tensor: Tensor) -> str:
    return _FED + tensor.name


def cut_open(plan: Plan, cuts: Collection[Tensor]) -> ModelProto:
    """Each of `cuts` becomes an output, and other kernels read the input `fed_name` instead."""
    model = weightless_model(plan.graph)
    graph = model.graph
    kernel_of = {
        tensor.name: plan.kernel_of[node]
        for node in plan.graph.nodes
        for tensor in filter(None, node.outputs)
    }
    makers = {tensor.name: kernel_of[tensor.name] for tensor in cuts}
    for node in graph.node:
        kernel = next((kernel_of[name] for name in node.output if name in kernel_of), None)
        _redirect(node, makers, kernel, shadowed=())
    returned = {output.name for output in graph.output}
    for tensor in cuts:
        graph.input.append(value_info(fed_name(tensor), type_of(tensor)))
        if tensor.name not in returned:
            graph.output.add(name=tensor.name)
    return model


def _redirect(
    node: NodeProto, makers: Mapping[str, Kernel], kernel: Kernel | None, shadowed: Collection[str]
) -> None:
    for position, name in enumerate(node.input):
        if makers.get(name, kernel) is not kernel and name not in shadowed:
            node.input[position] = _FED + name
    for attribute in node.attribute:
        if attribute.HasField("g"):
            body = attribute.g
            own = {*shadowed, *(v.name for v in body.input), *(v.name for v in body.initializer)}
            for inner in body.node:
                _redirect(inner, makers, kernel, own)
                own.update(inner.output)
