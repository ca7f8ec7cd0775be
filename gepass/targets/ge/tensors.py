"""Tensors, from GE's descriptors."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from attrs import frozen

from gepass.ir import Node, Tensor
from gepass.targets.ge.attributes import Attributes
from gepass.targets.ge.schema import DATA_TYPES, Message, OpDef

if TYPE_CHECKING:
    from numpy.typing import NDArray

_UNKNOWN_RANK = (-2,)
_NUMPY_SPELLINGS = {
    "float": "float32",
    "double": "float64",
    "bf16": "bfloat16",
    "float8_e8m0": "float8_e8m0fnu",
    "float6_e3m2": "float6_e3m2fn",
    "float6_e2m3": "float6_e2m3fn",
    "float4_e2m1": "float4_e2m1fn",
}


def dtype_name(ge_name: str) -> str:
    """gepass's spelling of a type as GE's enum or its op tables spell it."""
    name = ge_name.lower().removeprefix("dt_")
    return _NUMPY_SPELLINGS.get(name, name)


_DTYPES = {number: dtype_name(name) for number, name in enumerate(DATA_TYPES) if number}


def describe_output(node: Node, index: int, descriptor: Message) -> Tensor:
    tensor = Tensor(f"{node.name}:{index}", node.graph, _DTYPES.get(descriptor.dtype))
    tensor.producer = node
    tensor.format = descriptor.layout or "ND"
    tensor.attrs = Attributes(descriptor)
    dims = tuple(descriptor.shape.dim)
    if dims != _UNKNOWN_RANK:
        tensor.shape = dims
        if min(dims, default=0) < 0:
            tensor.shape = tuple(dim if dim >= 0 else None for dim in dims)
            tensor.ranges = _ranges(dims, tensor.attrs.get("shape_range"))
    return tensor


def _ranges(dims: tuple[int, ...], rows: Any) -> tuple[tuple[int, int | None], ...] | None:
    if not isinstance(rows, list) or len(rows) != len(dims):
        return None
    ranges: list[tuple[int, int | None]] = []
    for dim, row in zip(dims, rows, strict=True):
        match row:
            case _ if dim >= 0:
                ranges.append((dim, dim))
            case [int(least), int(greatest)]:
                ranges.append((max(least, 0), greatest if greatest >= 0 else None))
            case _:
                return None
    return tuple(ranges)


@frozen(eq=False)
class Weight:
    """The `value` of a constant node. Most dumps leave its data out."""

    op: OpDef

    def array(self) -> NDArray[Any] | None:
        import ml_dtypes  # noqa: F401  It teaches NumPy the names of the narrow types.
        import numpy

        if "value" not in self.op.attr:
            return None
        stored = self.op.attr["value"].t
        dims = tuple(stored.desc.shape.dim)
        try:
            dtype = numpy.dtype(_DTYPES.get(stored.desc.dtype, "undefined"))
            values = numpy.frombuffer(stored.data, dtype)
            return values.reshape(dims) if values.size == math.prod(dims) else None
        except (TypeError, ValueError):  # A type that NumPy lacks, or data that does not fill it.
            return None
