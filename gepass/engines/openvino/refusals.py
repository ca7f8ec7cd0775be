"""Nodes that OpenVINO says it runs, and for which it gives other values than ONNX Runtime."""

from __future__ import annotations

from collections.abc import Callable

from gepass.ir import Node


def known_fault(node: Node) -> str | None:
    if "seed" in node.attrs and node.op != "Dropout":
        return "a seed gives other numbers in OpenVINO than in ONNX Runtime"
    if node.op.startswith("Reduce") and node.attrs.get("noop_with_empty_axes"):
        return _differs(node, "with `noop_with_empty_axes`")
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


def _sets(attribute: str) -> Callable[[Node], bool]:
    return lambda node: bool(node.attrs.get(attribute))


def _dilated_same(node: Node) -> bool:
    dilated: bool = max(node.attrs.get("dilations", [1])) > 1
    return dilated and node.attrs["auto_pad"].startswith("SAME")


def _interpolates_integers(node: Node) -> bool:
    return "int" in str(node.tensors[0].dtype) and node.attrs["mode"] != "nearest"


def _steps_backwards(node: Node) -> bool:
    steps = node.inputs[4] if len(node.inputs) > 4 else None
    array = steps.constant.array() if steps and steps.constant else None
    return array is not None and bool((array < 0).any())


_FAULTS: list[tuple[str, str, Callable[[Node], bool]]] = [
    ("AveragePool", "with a dilated window and `auto_pad`", _dilated_same),
    ("BitShift", "for a shift past the type's width", _always),
    ("Dropout", "in its mask", lambda node: any(node.outputs[1:])),
    ("DynamicQuantizeLinear", "in rounding, and for an input of zeros", _always),
    ("LSTM", "with peepholes", lambda node: any(node.inputs[7:])),
    ("Resize", "with `antialias`", _sets("antialias")),
    ("Resize", "with `exclude_outside`", _sets("exclude_outside")),
    ("Resize", "for interpolated integers", _interpolates_integers),
    ("Slice", "for a backward step", _steps_backwards),
    ("SpaceToDepth", "in mode CRD", lambda node: node.attrs.get("mode") == "CRD"),
    ("Tile", "for repeats that are computed", lambda node: not node.tensors[1].is_const),
    ("Unique", "when it is not sorted", lambda node: not node.attrs["sorted"]),
]
