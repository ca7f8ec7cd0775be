"""ONNX's types, and how the IR spells them."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, TypeProto, ValueInfoProto, helper

from gepass.ir import Dim, Shape, Tensor

DTYPE_NAMES: dict[int, str] = {
    code: "string" if code == TensorProto.STRING else helper.tensor_dtype_to_np_dtype(code).name
    for code in helper.get_all_tensor_dtypes()
}
DTYPE_CODES = {name: code for code, name in DTYPE_NAMES.items()}


class ValueType(NamedTuple):
    """What is known of a value before it is computed."""

    dtype: str | None = None
    shape: Shape | None = None
    """For a container, the shape of its innermost tensors."""
    containers: tuple[str, ...] = ()
    items: tuple[Dim | float, ...] | None = None
    """The contents of a small tensor, flat. A symbol in it is a size, so it is never negative."""


UNKNOWN = ValueType()


def numpy_dtype(dtype: str) -> np.dtype[Any]:
    return helper.tensor_dtype_to_np_dtype(DTYPE_CODES[dtype])


def type_of(tensor: Tensor) -> ValueType:
    return ValueType(tensor.dtype, tensor.shape, tensor.containers)


def without_symbols(tensor: Tensor) -> ValueType:
    """Its type, with no claim that two open sizes are equal."""
    shape = tensor.shape and tuple(dim if isinstance(dim, int) else None for dim in tensor.shape)
    return type_of(tensor)._replace(shape=shape)


def read_type(proto: TypeProto) -> ValueType:
    containers = []
    while True:
        match proto.WhichOneof("value"):
            case "sequence_type":
                containers.append("sequence")
                proto = proto.sequence_type.elem_type
            case "optional_type":
                containers.append("optional")
                proto = proto.optional_type.elem_type
            case "map_type":
                containers.append(f"map:{DTYPE_NAMES.get(proto.map_type.key_type)}")
                proto = proto.map_type.value_type
            case "sparse_tensor_type":
                dtype = DTYPE_NAMES.get(proto.sparse_tensor_type.elem_type)
                return ValueType(dtype, None, (*containers, "sparse"))
            case _:
                break
    tensor = proto.tensor_type
    shape = None
    if tensor.HasField("shape"):
        shape = tuple(
            dim.dim_value
            if dim.HasField("dim_value") and dim.dim_value >= 0
            else _symbol(dim.dim_param)
            for dim in tensor.shape.dim
        )
    return ValueType(DTYPE_NAMES.get(tensor.elem_type), shape, tuple(containers))


def _symbol(name: str | bytes) -> str | None:
    # Exporters write these for "any size", with no claim that two of them are equal.
    return None if isinstance(name, bytes) or name in ("", "?", "*", "-1", "None") else name


def parse_type(text: str) -> ValueType:
    """From ONNX Runtime's spelling, such as `seq(map(int64,tensor(float)))`."""

    def dtype(name: str) -> str | None:
        return DTYPE_NAMES.get(getattr(TensorProto, name.upper(), TensorProto.UNDEFINED))

    words = re.findall(r"\w+", text)
    containers = [
        f"map:{dtype(words[at + 1])}" if word == "map" else word.replace("seq", "sequence")
        for at, word in enumerate(words)
        if word in ("seq", "optional", "map")
    ]
    return ValueType(dtype(words[-1]), None, tuple(containers))


def type_proto(value: ValueType) -> TypeProto:
    if value.dtype is None:
        return TypeProto()
    proto = helper.make_tensor_type_proto(DTYPE_CODES[value.dtype], value.shape)
    for container in reversed(value.containers):
        if container == "sequence":
            proto = helper.make_sequence_type_proto(proto)
        elif container == "optional":
            proto = helper.make_optional_type_proto(proto)
        elif container == "sparse":
            proto = helper.make_sparse_tensor_type_proto(DTYPE_CODES[value.dtype], None)
        else:
            key = DTYPE_CODES.get(container.removeprefix("map:"), TensorProto.UNDEFINED)
            proto = helper.make_map_type_proto(key, proto)
    return proto


def value_info(name: str, value: ValueType) -> ValueInfoProto:
    if value.dtype is None:
        return ValueInfoProto(name=name)
    return ValueInfoProto(name=name, type=type_proto(value))


def describe_type(tensor: Tensor) -> str:
    """Such as `float32` or `sequence of int64`."""
    return " of ".join((*tensor.containers, tensor.dtype or "unknown"))
