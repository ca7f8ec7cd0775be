"""The precisions that quantise a matrix of weights, and need no calibration."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto

from gepass.ir import Node, Tensor
from gepass.ir.precision import IN_BLOCKS, Precision
from gepass.support.collections import grouped
from gepass.targets.onnx.precision.editor import CONTRIB, Editor, Emitter, array_of
from gepass.targets.onnx.source import model_source

_FIRST_DYNAMIC_OPSET = 11


class Matrix(NamedTuple):
    stored: Tensor
    by_rows: bool
    """Whether a row of it is one output's weights, or one embedding. Else a column is."""

    @property
    def shape(self) -> tuple[int, int]:
        """N and K."""
        rows, columns = (size for size in self.stored.shape or () if isinstance(size, int))
        return (rows, columns) if self.by_rows else (columns, rows)


def matrix_of(node: Node) -> Matrix | None:
    if node.domain or node.op not in ("MatMul", "Gemm", "Gather"):
        return None
    tensor, by_rows = node.tensors[node.op != "Gather"], bool(node.attrs.get("transB"))
    maker = tensor.producer
    if node.op == "Gather":
        by_rows = True
    elif (
        maker is not None
        and maker.op == "Transpose"
        and list(maker.attrs.get("perm") or [1, 0]) == [1, 0]
    ):
        tensor, by_rows = maker.tensors[0], not by_rows
    return (
        Matrix(tensor, by_rows)
        if tensor.is_const and tensor.rank == 2 and tensor.elements
        else None
    )


def why_not(node: Node, precision: Precision) -> str | None:
    matrix, attrs = matrix_of(node), node.attrs
    if matrix is None:
        return f"{precision.name} is for a MatMul, Gemm or Gather of a constant matrix"
    is_dynamic = precision.name == "int8_dynamic"
    if matrix.stored.dtype != "float32" and (is_dynamic or matrix.stored.dtype != "float16"):
        return f"its weights are {matrix.stored.dtype}"
    if attrs.get("transA") or attrs.get("alpha", 1) != 1 or attrs.get("beta", 1) != 1:
        return "it is a Gemm with `transA`, `alpha` or `beta`"
    if is_dynamic and model_source(node.graph).opsets[""] < _FIRST_DYNAMIC_OPSET:
        return f"DynamicQuantizeLinear needs operator set {_FIRST_DYNAMIC_OPSET}"
    if node.op == "Gather" and attrs.get("axis", 0) not in (0, -2):
        return "it looks up columns"
    if node.op == "Gather" and not is_dynamic and matrix.shape[1] % precision.block:
        return f"its rows of {matrix.shape[1]} are not whole blocks of {precision.block}"
    return None if np.isfinite(array_of(matrix.stored)).all() else "its weights are not all finite"


def tied(wanted: Mapping[Node, Precision]) -> dict[Node, Precision]:
    """A matrix with several readers is stored once, in the finest blocks that one asks for."""
    matrices = {node: matrix_of(node) for node, each in wanted.items() if each.name in IN_BLOCKS}
    asked = grouped((matrix, wanted[node]) for node, matrix in matrices.items())
    finest = {
        matrix: (max(each.bits for each in some), min(each.block for each in some))
        for matrix, some in asked.items()
    }
    result = dict(wanted)
    for node, matrix in matrices.items():
        (bits, block), rounds = finest[matrix], node.op != "Gather" and "a8" in wanted[node].name
        result[node] = Precision(f"w{bits}{'a8' * rounds}", block)
    return result


def in_blocks(precision: Precision) -> Emitter:
    bits, block = precision.bits, precision.block

    def emit(editor: Editor, node: Node, proto: NodeProto) -> None:
        matrix = matrix_of(node)
        assert matrix is not None
        key, (columns, depth) = (matrix, bits, block), matrix.shape
        codes, scales = editor.once(
            key, lambda: _blocks(editor, matrix, bits, block), constant=True
        )
        common = {"domain": CONTRIB, "bits": bits, "block_size": block}
        if node.op == "Gather":
            shape = editor.constant(np.array([columns, -1], np.int64), f"{codes}:shape")
            operands = (
                editor.once((codes, "rows"), lambda: editor.add("Reshape", [codes, shape])),
                proto.input[1],
                scales,
            )
            editor.become(
                "GatherBlockQuantized",
                operands,
                proto.output[0],
                quantize_axis=1,
                gather_axis=0,
                **common,
            )
            return
        common |= {"K": depth, "N": columns, "accuracy_level": 4 * ("a8" in precision.name)}
        editor.become(
            "MatMulNBits", [proto.input[0], codes, scales], _unbiased(editor, proto), **common
        )
        _add_bias(editor, proto)

    return emit


def _unbiased(editor: Editor, proto: NodeProto) -> str:
    """The name for a Gemm's result before its bias."""
    result = str(proto.output[0])
    return (
        editor.once((result, "unbiased"), lambda: editor.fresh(f"{result}:unbiased"))
        if any(proto.input[2:])
        else result
    )


def _add_bias(editor: Editor, proto: NodeProto) -> None:
    if any(proto.input[2:]):
        editor.add("Add", [_unbiased(editor, proto), proto.input[2]], proto.output[0])


def _blocks(editor: Editor, matrix: Matrix, bits: int, block: int) -> tuple[str, str]:
    """Symmetric, by ONNX Runtime's own quantiser."""
    from onnxruntime.capi import _pybind_state

    array, (columns, depth) = array_of(matrix.stored), matrix.shape
    count = -(-depth // block)
    codes = np.zeros((columns, count, block * bits // 8), np.uint8)
    scales, zeros = np.zeros((columns, count), array.dtype), np.zeros((columns, count), np.uint8)
    whole = np.ascontiguousarray(
        np.pad(array.T if matrix.by_rows else array, ((0, -depth % block), (0, 0)))
    )
    quantise = getattr(_pybind_state, f"quantize_matmul_{bits}bits")
    quantise(codes, whole, scales, zeros, block, columns, depth, True)
    name = matrix.stored.name
    return editor.constant(codes, f"{name}:w{bits}"), editor.constant(scales, f"{name}:scales")


def symmetric(array: NDArray[Any], axis: int | None) -> tuple[NDArray[Any], NDArray[Any]]:
    """Codes in int8, and a scale for each position along `axis`, or one for all."""
    others = tuple(each for each in range(array.ndim) if each != axis)
    largest = np.abs(array).max(others, keepdims=True, initial=0)
    scales = np.where(largest > 1e-30, largest / 127, 1).astype(np.float32)
    return np.rint(array / scales).astype(np.int8), scales.reshape(() if axis is None else -1)


def dynamic(editor: Editor, node: Node, proto: NodeProto) -> None:
    """The codes are unsigned, since stock's signed ones saturate on x86 without VNNI."""
    matrix = matrix_of(node)
    assert matrix is not None

    def store() -> list[str]:
        codes, scales = symmetric(array_of(matrix.stored), int(not matrix.by_rows))
        parts = {"uint8": codes.view(np.uint8) ^ 128, "scales": scales, "zero": np.uint8(128)}
        return [editor.constant(part, f"{matrix.stored.name}:{x}") for x, part in parts.items()]

    codes, scales, zero = editor.once((matrix, "dynamic"), store, constant=True)
    if node.op == "Gather":
        rows = editor.become(
            "Gather", [codes, proto.input[1]], editor.fresh(f"{proto.output[0]}:uint8")
        )
        column = editor.add(
            "Reshape", [scales, editor.constant(np.array([-1, 1], np.int64), f"{scales}:shape")]
        )
        centred = editor.add(
            "DequantizeLinear", [rows, editor.constant(np.float32(1), "one"), zero]
        )
        editor.add(
            "Mul", [centred, editor.add("Gather", [column, proto.input[1]])], proto.output[0]
        )
        return

    def rounded() -> list[str]:
        names = [editor.fresh(f"{proto.input[0]}:{part}") for part in ("uint8", "scale", "zero")]
        editor.add("DynamicQuantizeLinear", [proto.input[0]], *names)
        return names

    x, scale, x_zero = editor.once((node.inputs[0], "dynamic"), rounded)
    if matrix.by_rows:
        codes = editor.once((codes, "transposed"), partial(editor.add, "Transpose", [codes]))
    sums = editor.become(
        "MatMulInteger", [x, codes, x_zero, zero], editor.fresh(f"{proto.output[0]}:sums")
    )
    factors = editor.add("Cast", [sums], to=TensorProto.FLOAT), editor.add("Mul", [scale, scales])
    editor.add("Mul", factors, _unbiased(editor, proto))
    _add_bias(editor, proto)
