"""Differences from ONNX Runtime whose cause is known. They hold whatever the table covers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from gepass.ir import Node, Tensor
from gepass.targets.onnx.types import describe_type

_ACCUMULATING = {f"Reduce{name}" for name in ("Sum", "Prod", "Mean", "L1", "L2", "SumSquare")}
_TAKEN = {"bool", "float16", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def known_fault(node: Node) -> str | None:
    for tensor in node.tensors:
        if tensor.containers or tensor.dtype not in _TAKEN:
            return f"it takes no {describe_type(tensor)}"
        if tensor.shape is None:
            return f'it needs ranks, and that of "{tensor.name}" is unknown'
    if "seed" in node.attrs and node.op != "Dropout":
        return "a seed gives other numbers in OpenVINO than in ONNX Runtime"
    if node.op.startswith("Reduce") and node.attrs.get("noop_with_empty_axes"):
        return _differs(node, "with `noop_with_empty_axes`")
    if node.op in _ACCUMULATING and node.tensors[0].dtype in ("int32", "uint32"):
        return _differs(node, "when 32-bit integers overflow")
    if any(tensor.elements == 0 for tensor in node.tensors if not tensor.is_const):
        return "it loses the shapes of empty tensors"
    for op, form, applies in _FAULTS:
        if node.op == op and applies(node):
            return _differs(node, form)
    return None


def _differs(node: Node, form: str) -> str:
    return f"its {node.op} differs from ONNX Runtime's {form}"


def _always(_: Node) -> bool:
    return True


def _causal_with_past(node: Node) -> bool:
    return bool(node.attrs.get("is_causal")) and any(node.inputs[4:])


def _may_overhang(node: Node) -> bool:
    attrs = node.attrs
    padding = max(attrs.get("pads", [0]))
    overhang = padding + max(attrs.get("strides", [1])) - min(attrs.get("kernel_shape", [1]))
    return bool(attrs.get("ceil_mode")) and overhang > 0


def _dilated_same(node: Node) -> bool:
    dilated: bool = max(node.attrs.get("dilations", [1])) > 1
    return dilated and node.attrs["auto_pad"].startswith("SAME")


def _interpolates_integers(node: Node) -> bool:
    return "int" in str(node.tensors[0].dtype) and node.attrs["mode"] != "nearest"


def _fixed_value(tensor: Tensor) -> NDArray[Any] | None:
    return tensor.constant.array() if tensor.is_const and tensor.constant else None


def _may_crop(node: Node) -> bool:
    pads = node.attrs.get("pads")
    if pads is None and len(node.tensors) > 2:
        pads = _fixed_value(node.tensors[1])
    return pads is None or any(size < 0 for size in pads)


def _shifts_activations(node: Node) -> bool:
    """It scales the zero point apart, so a value that should be 0 is a rounding error instead."""
    zero_point = node.inputs[2] if len(node.inputs) > 2 else None
    if zero_point is None or node.tensors[0].is_const:
        return False
    array = _fixed_value(zero_point)
    return array is None or bool(array.any())


def _steps_backwards(node: Node) -> bool:
    steps = node.inputs[4] if len(node.inputs) > 4 else None
    array = steps.constant.array() if steps and steps.constant else None
    return array is not None and bool((array < 0).any())


_FAULTS: list[tuple[str, str, Callable[[Node], bool]]] = [
    ("AveragePool", "with a dilated window and `auto_pad`", _dilated_same),
    ("Attention", "with a causal mask and a past", _causal_with_past),
    ("BitShift", "for a shift past the type's width", _always),
    ("DequantizeLinear", "at a zero point other than 0", _shifts_activations),
    ("Dropout", "in its mask", lambda node: any(node.outputs[1:])),
    ("DynamicQuantizeLinear", "in rounding, and for an input of zeros", _always),
    ("LSTM", "with peepholes", lambda node: any(node.inputs[7:])),
    ("MaxPool", "in its indices", lambda node: any(node.outputs[1:])),
    ("MaxPool", "with a dilated window and `auto_pad`", _dilated_same),
    ("MaxPool", "with `ceil_mode`, where the last window may start outside", _may_overhang),
    ("MultiHeadAttention", "with a bias", lambda node: any(node.inputs[3:4])),
    ("NonMaxSuppression", "in which boxes it keeps", _always),
    ("Pad", "with pads that may be negative", _may_crop),
    *((op, "in rounding", _always) for op in ("QuantizeLinear", "QLinearConv", "QLinearMatMul")),
    ("Range", "in floats, when it is empty", lambda node: "float" in str(node.tensors[0].dtype)),
    ("Resize", "for interpolated integers", _interpolates_integers),
    ("Slice", "for a backward step", _steps_backwards),
    ("Tile", "for repeats that are computed", lambda node: not node.tensors[1].is_const),
    ("TopK", "in the order of equal values", _always),
    ("Unique", "when it is not sorted", lambda node: not node.attrs["sorted"]),
]
