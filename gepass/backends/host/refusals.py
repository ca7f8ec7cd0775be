"""Where `onnx.reference` is known to compute wrong values."""

from __future__ import annotations

from collections.abc import Callable

from gepass.ir import Node
from gepass.targets.onnx.source import node_source
from gepass.targets.onnx.traits import is_random


def reference_fault(node: Node) -> str | None:
    """What it does wrong, as a clause."""
    if node.attrs.get("broadcast"):
        return f"does not broadcast as operator set {node.version} did"
    if "seed" in node.attrs and is_random(node):
        return "draws other numbers from a seed"
    for ops, fault, applies in _FAULTS:
        if node.op in ops.split() and applies(node):
            return fault
    return None


def _always(_: Node) -> bool:
    return True


def _before(version: int) -> Callable[[Node], bool]:
    return lambda node: node.version < version


def _sets(*attributes: str) -> Callable[[Node], bool]:
    """Whether the node has one of them, with a value other than 0."""
    return lambda node: any(
        written.name in attributes and node.attrs.get(written.name)
        for written in node_source(node).proto.attribute
    )


def _pools_wrongly(node: Node) -> bool:
    return any(node.outputs[1:]) or _sets("ceil_mode")(node) or "SAME" in node.attrs["auto_pad"]


def _casts_wrongly(node: Node) -> bool:
    source, target = str(node.tensors[0].dtype), node.tensors[-1].dtype
    truncates = "float" in source and target in ("int4", "uint4", "int2", "uint2")
    return truncates or (source == "string") != (target == "string")


def _resizes_wrongly(node: Node) -> bool:
    return (
        node.version < 11
        or node.attrs["coordinate_transformation_mode"] == "tf_crop_and_resize"
        or ("int" in str(node.tensors[0].dtype) and node.attrs["mode"] != "nearest")
    )


_PAD_MODES = ("constant", "edge", "reflect", "wrap")
_FAULTS: list[tuple[str, str, Callable[[Node], bool]]] = [
    ("BatchNormalization", "takes the default `momentum` for a sign of training", _before(14)),
    ("Cast CastLike", "rounds or spells these numbers wrongly", _casts_wrongly),
    ("ConvTranspose", "mixes up its groups", lambda node: node.attrs["group"] > 1),
    ("ConvTranspose", "mishandles `output_shape`", _sets("output_shape")),
    ("MaxPool AveragePool", "misplaces the windows or indices of this form", _pools_wrongly),
    ("OneHot", "does not truncate indices", lambda node: "float" in str(node.tensors[0].dtype)),
    ("Optional OptionalHasElement OptionalGetElement", "wraps an optional in a list", _always),
    ("Pad", "takes any mode that NumPy has", lambda node: node.attrs["mode"] not in _PAD_MODES),
    ("QuantizeLinear", "overflows on large values", lambda n: "int" in str(n.tensors[-1].dtype)),
    ("Resize Upsample", "samples or rounds this form wrongly", _resizes_wrongly),
    ("RNN GRU LSTM", "ignores sequence lengths", lambda node: any(node.inputs[4:5])),
    ("RNN GRU LSTM", "ignores some attributes", _sets("activations", "clip", "input_forget")),
    ("RoiAlign", "shifts the regions before operator set 16", _before(16)),
    ("Softmax LogSoftmax Hardmax", "ignores the older meaning of `axis`", _before(13)),
    ("SoftmaxCrossEntropyLoss", "misplaces its weights", lambda node: any(node.inputs[2:])),
]
