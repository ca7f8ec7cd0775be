"""Static int8: an op between DequantizeLinear and QuantizeLinear nodes, and how that is undone."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto

from gepass.ir import Node, Tensor
from gepass.ir.precision import Ranges
from gepass.ir.quantised import DEQUANTISE, QUANTISE
from gepass.targets.onnx.ports import data_tensors
from gepass.targets.onnx.precision.editor import Editor, array_of
from gepass.targets.onnx.precision.weights import matrix_of, symmetric
from gepass.targets.onnx.source import model_source

_FIRST_OPSET, _FIRST_BY_CHANNEL = 10, 13
_LARGEST = 1e30
"""A range beyond this is a mask's, which would leave no code for the other values."""
_MOVES = frozenset(
    {"Expand", "Flatten", "Gather", "Identity", "MaxPool", "Reshape", "Slice", "Split"}
    | {"Squeeze", "Tile", "Transpose", "Unsqueeze"}
)
"""Their results keep their operand's scale, so that they only move its codes."""


def _data(node: Node) -> list[Tensor]:
    tensors = data_tensors(node) or (*node.operands, *node.outputs)
    return [tensor for tensor in tensors if tensor is not None and tensor.dtype == "float32"]


def why_not(node: Node, ranges: Ranges) -> str | None:
    if node.op in (QUANTISE, DEQUANTISE) or is_unit(node):
        return "it is quantised in the file"
    data = _data(node)
    if node.op in ("Shape", "Size") or set(data).isdisjoint(node.inputs):
        return "it reads no float32 data"
    if model_source(node.graph).opsets.get("", 0) < _FIRST_OPSET:
        return f"{QUANTISE} needs operator set {_FIRST_OPSET}"
    for tensor in data:
        if (seen := ranges(tensor)) is None:
            return f'calibration saw no values of "{tensor.name}"'
        if not max(map(abs, seen)) < _LARGEST:
            return f'"{tensor.name}" reaches from {seen[0]:.3g} to {seen[1]:.3g}'
    return None


class _Scale(NamedTuple):
    value: NDArray[Any]
    operands: tuple[str, str]
    """The names of the scale and of the zero point."""


class StaticUnits:
    """Activations are asymmetric by tensor, and the weights of matmuls symmetric by channel."""

    def __init__(self, ranges: Ranges | None) -> None:
        self._ranges = ranges
        self._scales: dict[Tensor, _Scale] = {}

    def quantise(self, editor: Editor, node: Node, proto: NodeProto) -> None:
        data, done = set(_data(node)), self._weights(editor, node, proto)
        for at, tensor in enumerate(node.inputs):
            if tensor is not None and tensor in data and at not in done:
                proto.input[at] = editor.once((tensor, "int8"), partial(self._read, editor, tensor))
        outputs = [
            (at, tensor) for at, tensor in enumerate(node.outputs) if tensor and tensor in data
        ]
        for at, tensor in outputs:
            proto.output[at] = editor.fresh(f"{tensor.name}:unrounded")
            if node.op in _MOVES and node.tensors[0] in self._scales:
                self._scales[tensor] = self._scales[node.tensors[0]]
        editor.keep(proto)
        for at, tensor in outputs:
            editor.once(
                (tensor, "int8"),
                partial(self._round, editor, tensor, proto.output[at], tensor.name),
            )

    def _scale(self, editor: Editor, tensor: Tensor) -> _Scale:
        from onnxruntime.quantization.quant_utils import compute_scale_zp

        if tensor not in self._scales:
            seen = self._ranges(tensor) if self._ranges else None
            assert seen is not None
            limits = *(np.array(end, np.float32) for end in seen), np.int8(-128), np.int8(127)
            zero, scale = compute_scale_zp(*limits)
            self._scales[tensor] = _stored(editor, tensor, np.float32(scale), np.int8(zero))
        return self._scales[tensor]

    def _round(self, editor: Editor, tensor: Tensor, source: str, target: str) -> str:
        operands = self._scale(editor, tensor).operands
        codes = editor.add(QUANTISE, [source, *operands], editor.fresh(f"{tensor.name}:int8"))
        return editor.add(DEQUANTISE, [codes, *operands], target)

    def _read(self, editor: Editor, tensor: Tensor) -> str:
        if not tensor.is_const:
            return self._round(editor, tensor, tensor.name, editor.fresh(f"{tensor.name}:rounded"))
        codes, self._scales[tensor] = _codes(editor, tensor, None)
        return editor.add(DEQUANTISE, [codes, *self._scales[tensor].operands])

    def _weights(self, editor: Editor, node: Node, proto: NodeProto) -> set[int]:
        """Converts a matmul's or a convolution's weights and bias. Returns their positions."""
        matrix = matrix_of(node) if node.op != "Gather" else None
        if matrix is not None:
            stored, axis = matrix.stored, int(not matrix.by_rows)
        elif node.op == "Conv" and node.tensors[1].is_const:
            stored, axis = node.tensors[1], 0
        else:
            return set()
        # A table that is also looked up is stored once, with one scale.
        by_channel = editor.opset >= _FIRST_BY_CHANNEL and all(
            n.op != "Gather" for n in stored.consumers
        )
        codes, scale = _codes(editor, stored, axis if by_channel else None)
        if stored is not node.inputs[1]:
            codes, axis = editor.add("Transpose", [codes]), 1 - axis
        proto.input[1] = editor.add(
            DEQUANTISE, [codes, *scale.operands], axis=axis if by_channel else None
        )
        bias, x = node.inputs[2] if len(node.inputs) > 2 else None, node.tensors[0]
        if not (bias and bias.is_const and bias.rank == 1) or x.is_const:
            return {1}
        scales = self._scale(editor, x).value * scale.value
        with np.errstate(all="ignore"):
            sums = np.rint(array_of(bias) / scales)
        if sums.shape == bias.shape and np.abs(sums).max() < 2**30:  # Else it stays a float.
            own = _stored(editor, bias, scales, np.zeros_like(scales, np.int32))
            codes = editor.constant(sums.astype(np.int32), f"{bias.name}:int32")
            proto.input[2] = editor.add(
                DEQUANTISE, [codes, *own.operands], axis=0 if by_channel else None
            )
        return {1, 2}


def _stored(editor: Editor, tensor: Tensor, scale: Any, zero: Any) -> _Scale:
    names = (
        editor.constant(scale, f"{tensor.name}:scale"),
        editor.constant(zero, f"{tensor.name}:zero"),
    )
    return _Scale(scale, names)


def _codes(editor: Editor, tensor: Tensor, axis: int | None) -> tuple[str, _Scale]:
    def store() -> tuple[str, _Scale]:
        codes, scales = symmetric(array_of(tensor), axis)
        scale = _stored(editor, tensor, scales, np.zeros_like(scales, np.int8))
        return editor.constant(codes, f"{tensor.name}:int8"), scale

    return editor.once((tensor, "codes", axis), store, constant=True)


def _quantiser(tensor: Tensor | None) -> Node | None:
    """The QuantizeLinear of the pair that a tensor comes from."""
    last = tensor.producer if tensor else None
    first = last.tensors[0].producer if last and last.op == DEQUANTISE else None
    return first if first and first.op == QUANTISE else None


def is_unit(node: Node) -> bool:
    return node.op not in (QUANTISE, DEQUANTISE) and any(map(_quantiser, node.inputs))


def undo(editor: Editor, node: Node, proto: NodeProto) -> None:
    """It reads what was quantised for it. Its weights stay as they were stored."""
    for at, tensor in enumerate(node.inputs):
        if first := _quantiser(tensor):
            proto.input[at] = editor.once((first, "exact"), partial(_unrounded, editor, first))
    editor.keep(proto)
    for reader in node.consumers:
        if reader.op == QUANTISE and reader.tensors[0].producer is node:
            exact = editor.once((reader, "exact"), partial(_unrounded, editor, reader))
            editor.exact[reader.tensors[-1]] = exact


def _unrounded(editor: Editor, quantiser: Node) -> str:
    """Quantisers drop a Relu or a Relu6, and leave its work to a range that starts at 0."""
    source, scale, zero = (*quantiser.inputs, None)[:3]
    assert source is not None and scale is not None
    if not (
        source.producer and scale.is_const and scale.elements == 1 and (not zero or zero.is_const)
    ):
        return source.name
    limits = ml_dtypes.iinfo(np.dtype(quantiser.tensors[-1].dtype))  # type: ignore[no-untyped-call]
    if (array_of(zero).item() if zero else 0) != limits.min:
        return source.name
    raised = editor.add("Relu", [source.name])
    if abs(array_of(scale).item() * (limits.max - limits.min) - 6) > 1e-4:
        return raised
    return editor.add("Min", [raised, editor.constant(np.array(6, source.dtype), "six")])
