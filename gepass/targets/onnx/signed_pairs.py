"""The int8 QuantizeLinear and DequantizeLinear pairs that a kernel's edge divides.

On x86, ONNX Runtime fuses a matmul with its conversions only after it has turned their int8 into
uint8, and it does that only to a pair that it sees whole. So it is done here to the kernel's half,
or the ops on both sides of the cut would run in float.
"""

from __future__ import annotations

import platform
from collections.abc import Sequence

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from gepass.engines.executable import Value
from gepass.ir import Kernel, Node, Tensor
from gepass.ir.quantised import DEQUANTISE, QUANTISE
from gepass.targets.onnx.protos import set_nodes

_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")


def divided_pairs(kernel: Kernel) -> set[Tensor]:
    """The feeds and outputs that would be uint8 in the uncut model."""
    ports = [t for t in (*kernel.feeds, *kernel.outputs) if _IS_X86 and _joins_a_pair(t)]
    members = set(kernel.members)
    return {t for t in ports if not members.issuperset([t.producer, *t.consumers])}


def declare_unsigned(model: ModelProto, ports: set[Tensor]) -> None:
    """Have the kernel's model take or make each of `ports` as uint8."""
    graph = model.graph
    protos = {proto.name: proto for proto in graph.node}
    declared = {value.name: value for value in (*graph.input, *graph.output)}
    for port in sorted(ports, key=lambda port: port.name):
        declared[port.name].type.tensor_type.elem_type = TensorProto.UINT8
        half = next(n for n in (port.producer, *port.consumers) if n and n.name in protos)
        zero = half.inputs[2]
        assert zero is not None and zero.constant is not None
        name = protos[half.name].input[2] = f"{port.name}:zero"
        graph.initializer.append(numpy_helper.from_array(_flip(zero.constant.array()), name))


def convert_inside(model: ModelProto, ports: set[Tensor]) -> None:
    """Have the kernel's model work on uint8, and still take or make each of `ports` as int8."""
    declare_unsigned(model, ports)
    graph = model.graph
    inner = {port.name: f"{port.name}:uint8" for port in ports}
    for node in graph.node:
        node.input[:] = [inner.get(name, name) for name in node.input]
        node.output[:] = [inner.get(name, name) for name in node.output]
    before, after = [], []
    for value in (value for value in graph.input if value.name in inner):
        value.type.tensor_type.elem_type = TensorProto.INT8
        before += _shifting(value.name, 128, inner[value.name], TensorProto.UINT8)
    for value in (value for value in graph.output if value.name in inner):
        value.type.tensor_type.elem_type = TensorProto.INT8
        after += _shifting(inner[value.name], -128, value.name, TensorProto.INT8)
    set_nodes(graph, [*before, *graph.node, *after])


def _shifting(source: str, offset: int, target: str, to: int) -> list[NodeProto]:
    wide, step, shifted = (f"{target}:{part}" for part in ("int32", "offset", "shifted"))
    value = numpy_helper.from_array(np.array(offset, "i4"))
    return [
        helper.make_node("Cast", [source], [wide], to=TensorProto.INT32),
        helper.make_node("Constant", [], [step], value=value),
        helper.make_node("Add", [wide, step], [shifted]),
        helper.make_node("Cast", [shifted], [target], to=to),
    ]


def flipped(ports: set[Tensor], tensors: Sequence[Tensor], values: Sequence[Value]) -> list[Value]:
    return [_flip(v) if t in ports else v for t, v in zip(tensors, values, strict=True)]


def _flip(array: Value) -> Value:
    """int8 plus 128 as uint8, or the reverse."""
    bits = np.asarray(array.view(np.uint8) ^ np.uint8(128))
    return bits if array.dtype == np.int8 else bits.view(np.int8)


def _joins_a_pair(tensor: Tensor) -> bool:
    """It leaves alone a value with several readers, each of which it gives a DequantizeLinear."""
    if tensor.dtype != "int8" or tensor.is_output or len(tensor.consumers) != 1:
        return False
    first, second = tensor.producer, tensor.consumers[0]
    return (
        first is not None
        and (first.op, second.op) == (QUANTISE, DEQUANTISE)
        and second.inputs[0] is tensor
        and len(second.consumers) <= 1
        and all(map(_has_one_zero_point, (first, second)))
    )


def _has_one_zero_point(node: Node) -> bool:
    zero = node.inputs[2] if len(node.inputs) == 3 else None
    return bool(zero and zero.is_const and zero.elements == 1) and not node.attrs.get(
        "output_dtype"
    )
