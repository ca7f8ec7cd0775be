"""Differences from ONNX Runtime whose cause is known. They hold whatever the table covers."""

from __future__ import annotations

from collections.abc import Callable

from gepass.ir import Node
from gepass.targets.onnx.source import node_source

_BELOW_A_BYTE = ("int4", "uint4", "int2", "uint2")


def known_fault(node: Node) -> str | None:
    if "seed" in node.attrs and node.op != "Dropout":
        return _SEEDED
    check = _CHECKS.get(node.op)
    return (check(node) or None) if check else None


def _has(node: Node, position: int) -> bool:
    return any(node.inputs[position : position + 1])


def _dtype(node: Node, position: int) -> str:
    tensor = node.inputs[position]
    return (tensor and tensor.dtype) or ""


def _ignores(node: Node, *attributes: str) -> str:
    written = {attribute.name for attribute in node_source(node).proto.attribute}
    ignored = [name for name in attributes if name in written and node.attrs.get(name)]
    return f"onnx.reference mishandles `{ignored[0]}` of {node.op}" if ignored else ""


def _cast(node: Node) -> str:
    source, target = _dtype(node, 0), node.tensors[-1].dtype
    if target in _BELOW_A_BYTE and "float" in source:
        return f"onnx.reference truncates to {target}, where ONNX Runtime rounds"
    if "string" in (source, target) and source != target:
        return "onnx.reference spells numbers otherwise than ONNX Runtime"
    return ""


def _pool(node: Node) -> str:
    if any(node.outputs[1:]):
        return "onnx.reference miscounts the indices of MaxPool"
    if node.attrs["auto_pad"].startswith("SAME") and max(node.attrs.get("dilations", [1])) > 1:
        return "runtimes disagree on the padding of a dilated window"
    return ""


def _recurrent(node: Node) -> str:
    if _has(node, 4):
        return f"onnx.reference ignores the sequence lengths of {node.op}"
    if node.attrs["direction"] != "forward":
        return f"onnx.reference runs {node.op} forwards only"
    return _ignores(node, "activations", "clip", "input_forget")


def _conv_transpose(node: Node) -> str:
    if node.attrs["group"] > 1 and node.attrs["auto_pad"] != "NOTSET":
        return "onnx.reference mixes up the groups of ConvTranspose"
    return _ignores(node, "output_shape")


def _attention(node: Node) -> str:
    if _dtype(node, 0) == "float16":
        return "onnx.reference rounds to float16 inside Attention"
    changes_scores = ("softcap", "is_causal", "left_window_size", "right_window_size")
    if any(node.outputs[3:]) and any(
        node.attrs.get(name, -1) > (-1 if "window" in name else 0) for name in changes_scores
    ):
        return "runtimes disagree on which step's scores are the fourth output"
    causal_with_past = node.attrs["is_causal"] and _has(node, 4)
    return "runtimes align a causal mask with the past differently" if causal_with_past else ""


def _cross_entropy(node: Node) -> str:
    weighs_images = (
        _has(node, 2) and node.attrs["reduction"] == "mean" and node.tensors[0].rank != 2
    )
    return "onnx.reference misplaces the weights along an axis of size 1" if weighs_images else ""


def _one_hot(node: Node) -> str:
    return "onnx.reference does not truncate float indices" if "float" in _dtype(node, 0) else ""


def _resize(node: Node) -> str:
    if node.op == "Upsample" or node.version < 11:
        return "onnx.reference does not resize as operator sets before 11 did"
    if node.attrs["coordinate_transformation_mode"] == "tf_crop_and_resize":
        return "onnx.reference crops otherwise than ONNX Runtime"
    if "int" in _dtype(node, 0) and node.attrs["mode"] != "nearest":
        return "onnx.reference rounds interpolated integers otherwise than ONNX Runtime"
    return ""


def _dropout(node: Node) -> str:
    if node.version < 12 and any(node.outputs[1:]):
        return "runtimes disagree on the mask before operator set 12"
    return _SEEDED if "seed" in node.attrs and _has(node, 2) else ""


_SEEDED = "a seed gives other numbers in NumPy than in ONNX Runtime"
_CHECKS: dict[str, Callable[[Node], str]] = {
    **dict.fromkeys(("Cast", "CastLike"), _cast),
    **dict.fromkeys(("MaxPool", "AveragePool"), _pool),
    **dict.fromkeys(("RNN", "GRU", "LSTM"), _recurrent),
    "ConvTranspose": _conv_transpose,
    "Attention": _attention,
    "SoftmaxCrossEntropyLoss": _cross_entropy,
    "OneHot": _one_hot,
    "Dropout": _dropout,
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    "Normalizer": lambda node: (
        "onnx.reference takes the largest magnitude for the maximum"
        if node.attrs["norm"] == "MAX"
        else ""
    ),
    "MeanVarianceNormalization": lambda _: "runtimes disagree on it where the variance is zero",
}
