"""From float32 to float16, and back. Casts stand only at the borders of a region."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, helper, numpy_helper

from gepass.ir import Node, Tensor
from gepass.targets.onnx.precision.editor import Editor, Emitter, array_of
from gepass.targets.onnx.source import node_source
from gepass.targets.onnx.types import DTYPE_CODES

_OTHER = {"float16": "float32", "float32": "float16"}
_BOTH = {"tensor(float)", "tensor(float16)"}
_TYPED_BY_ATTRIBUTE = ("Cast", "ConstantOfShape")
_HALF = np.finfo(np.float16)

Ports = list[tuple[int, Tensor]]


def why_not(node: Node, dtype: str) -> str | None:
    dtypes = {tensor.dtype for tensor in node.tensors}
    if _OTHER[dtype] not in dtypes:
        if node.op in ("MatMulNBits", "MatMulInteger", "GatherBlockQuantized"):
            return "its weights are quantised in the file"
        return None if dtype in dtypes else "it has no float16 or float32 tensor"
    inputs, outputs = _ports(node, _OTHER[dtype])
    if not (inputs or outputs):
        return f"{node.op} takes no {dtype}"
    is_typed = any(name.endswith(("dtype", "datatype")) and node.attrs[name] for name in node.attrs)
    if is_typed or node.op == "BitCast" or not (inputs or node.op in _TYPED_BY_ATTRIBUTE):
        return "its type does not follow from its inputs"
    return None


def differs(node: Node, dtype: str) -> bool:
    return any(tensor.dtype == _OTHER[dtype] for tensor in node.tensors)


def retyping(dtype: str) -> Emitter:
    def emit(editor: Editor, node: Node, proto: NodeProto) -> None:
        inputs, outputs = _ports(node, _OTHER[dtype])
        for at, tensor in inputs:
            proto.input[at] = _read(editor, tensor, dtype)
        for at, tensor in outputs:
            proto.output[at] = editor.once(
                (tensor, dtype), partial(editor.fresh, f"{tensor.name}:{dtype}")
            )
        if outputs and node.op in _TYPED_BY_ATTRIBUTE:
            _set_type(proto, dtype)
        editor.keep(proto)
        for at, tensor in outputs:
            editor.add("Cast", [proto.output[at]], tensor.name, to=DTYPE_CODES[_OTHER[dtype]])
            if dtype == "float32":
                editor.exact[tensor] = proto.output[at]

    return emit


def _read(editor: Editor, tensor: Tensor, dtype: str) -> str:
    maker, wish = tensor.producer, f"{tensor.name}:{dtype}"
    if tensor.is_const and dtype == "float16":
        return editor.once(
            (tensor, dtype), lambda: editor.constant(_halves(array_of(tensor)), wish), constant=True
        )
    if maker is not None and maker.op == "Cast" and maker.tensors[0].dtype == dtype:
        return maker.tensors[0].name
    code = DTYPE_CODES[dtype]
    return editor.once(
        (tensor, dtype), lambda: editor.add("Cast", [tensor.name], editor.fresh(wish), to=code)
    )


def _halves(array: NDArray[Any]) -> NDArray[Any]:
    """A mask's huge number stays finite, and a lone epsilon above 0."""
    bounded = np.where(np.isinf(array), array, array.clip(_HALF.min, _HALF.max))
    if array.size == 1 and 0 < abs(array.item()) < float(_HALF.smallest_subnormal):
        bounded = np.copysign(_HALF.smallest_subnormal, array)
    return np.asarray(bounded, np.float16)


def _set_type(proto: NodeProto, dtype: str) -> None:
    named = {attribute.name: attribute for attribute in proto.attribute}
    if proto.op_type == "Cast":
        named["to"].i = DTYPE_CODES[dtype]
        return
    value = numpy_helper.to_array(named["value"].t) if "value" in named else np.zeros(1)
    converted = _halves(value) if dtype == "float16" else value.astype(dtype)
    del proto.attribute[:]
    proto.attribute.append(helper.make_attribute("value", numpy_helper.from_array(converted)))


def _ports(node: Node, dtype: str) -> tuple[Ports, Ports]:
    """The inputs and outputs of that type, where the op's schema takes both kinds of float."""
    schema = node_source(node).operation.schema or _runtime_schemas().get((node.domain, node.op))
    if schema is None:
        return [], []

    def convertible(tensors: list[Tensor | None], formal: Sequence[Any]) -> Ports:
        return [
            (at, tensor)
            for at, tensor in enumerate(tensors)
            if tensor and tensor.dtype == dtype and formal[min(at, len(formal) - 1)].types >= _BOTH
        ]

    return convertible(node.inputs, schema.inputs), convertible(node.outputs, schema.outputs)


@cache
def _runtime_schemas() -> dict[tuple[str, str], Any]:
    from onnxruntime.capi._pybind_state import get_all_operator_schema

    return {(schema.domain, schema.name): schema for schema in get_all_operator_schema()}
