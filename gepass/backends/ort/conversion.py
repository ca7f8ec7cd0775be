"""Values on their way into and out of ONNX Runtime, which knows only NumPy's own types."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, helper, numpy_helper
from onnxruntime import OrtValue

from gepass.support.collections import unique_name
from gepass.targets.onnx.types import DTYPE_CODES, ValueType, value_info

FOREIGN_DTYPES = {
    code: dtype
    for code in DTYPE_CODES.values()
    if (dtype := helper.tensor_dtype_to_np_dtype(code)).type.__module__ != "numpy"
}
"""bfloat16, the 8-bit floats and the types below a byte."""


def is_foreign(dtype: str | None) -> bool:
    return dtype is not None and DTYPE_CODES[dtype] in FOREIGN_DTYPES


def to_ort_value(array: NDArray[Any]) -> OrtValue:
    code = DTYPE_CODES[array.dtype.name]
    if code not in FOREIGN_DTYPES:
        return OrtValue.ortvalue_from_numpy(array)
    # The carrier has the tensor's shape. Packed types fill only the front of it.
    carrier = np.zeros(array.shape, f"u{array.itemsize}")
    packed = np.frombuffer(numpy_helper.from_array(array).raw_data, np.uint8)
    carrier.reshape(-1).view(np.uint8)[: packed.size] = packed
    return OrtValue.ortvalue_from_numpy_with_onnx_type(carrier, code)


def densified(value: Any) -> Any:
    """ONNX Runtime gives a sparse constant in a class of its own, with flat indices."""
    if not hasattr(value, "dense_shape"):
        return value
    dense = np.zeros(value.dense_shape(), value.values().dtype)
    dense.flat[value.get_coo_data().indices()] = value.values()
    return dense


def widen_outputs(model: ModelProto) -> dict[int, np.dtype[Any]]:
    """Has outputs of foreign types leave as float32, which holds each of their values exactly.

    Unlike `run_with_ort_values`, this also serves a model with strings or sequences at its edge.
    Returns the real types by position.
    """
    narrow, graph = {}, model.graph
    taken = {value.name for value in graph.input}
    if any(output.type.tensor_type.elem_type in FOREIGN_DTYPES for output in graph.output):
        taken.update(name for node in graph.node for name in node.output)
    for position, output in enumerate(graph.output):
        dtype = FOREIGN_DTYPES.get(output.type.tensor_type.elem_type)
        if dtype is not None:
            narrow[position] = dtype
            name = unique_name(f"{output.name}/float32/{position}", taken)
            cast = helper.make_node("Cast", [output.name], [name], to=TensorProto.FLOAT)
            graph.node.append(cast)
            output.CopyFrom(value_info(name, ValueType("float32")))
    return narrow
