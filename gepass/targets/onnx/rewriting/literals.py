"""Values from a rule, as ONNX's constants and attributes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import AttributeProto, helper, numpy_helper
from onnx.defs import OpSchema

from gepass.targets.onnx.operations import attribute_kind
from gepass.targets.onnx.rewriting.functions import Unfit
from gepass.targets.onnx.types import numpy_dtype, parse_type

_NATURAL = {"b": "bool", "i": "int64", "U": "string"}


def literal_array(value: object, real: str, dtype: str | None = None) -> NDArray[Any]:
    """Without a `dtype`, whole numbers are int64 and the others are `real`."""
    try:
        array = np.array(value, np.int64 if value == [] else None)
        if array.dtype.kind not in "bifU":
            raise ValueError
        with np.errstate(all="ignore"):
            return array.astype(numpy_dtype(dtype or _NATURAL.get(array.dtype.kind, real)))
    except ValueError:
        raise Unfit(f"{value!r} makes no tensor{f' of {dtype}' if dtype else ''}") from None


def formal_input(schema: OpSchema, position: int) -> OpSchema.FormalParameter:
    """The last one stands for all of a variadic op's."""
    return schema.inputs[min(position, len(schema.inputs) - 1)]


def allowed_dtypes(formal: OpSchema.FormalParameter) -> set[str | None]:
    return {parse_type(name).dtype for name in formal.types}


def literal_attribute(name: str, value: Any, schema: OpSchema | None, real: str) -> AttributeProto:
    entry = schema.attributes.get(name) if schema else None
    kind = attribute_kind(entry) if entry else None
    try:
        if kind == AttributeProto.TENSOR:
            value = numpy_helper.from_array(literal_array(value, real))
        elif kind in (AttributeProto.FLOAT, AttributeProto.FLOATS):
            value = np.array(value, np.float64).tolist()
        return helper.make_attribute(name, value, attr_type=kind)
    except (ValueError, TypeError, OverflowError, AssertionError):
        raise Unfit(f"the attribute `{name}` cannot be {value!r}") from None
