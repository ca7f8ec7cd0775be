"""The table of ops, and what an entry is given when it is traced."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np
from attrs import define, field, frozen
from numpy.typing import NDArray

from gepass.backends.native.cpu import Cpu
from gepass.backends.native.trace.primitives import (
    Feed,
    ShapeError,
    Update,
    Value,
    concat,
    crop,
    not_finite,
    resized,
)
from gepass.ir import Node, Tensor
from gepass.ir.sizes import Size, agree, fixed, greatest
from gepass.support.diagnostics import LaunchError

CONTRIB = "com.microsoft"
"""The domain of ONNX Runtime's own ops."""
FLOAT32 = ("float32",)
NIBBLES = {"int4": "int8", "uint4": "uint8"}
"""Types that only constants may have, each with the type that they are traced in."""

_Made = TypeVar("_Made")


@define
class Call:
    """One node, with its operands."""

    node: Node
    operands: list[Value | None]
    """None for an absent one."""
    numbers: dict[int, list[Size]]
    """The elements of the operands that decide shapes, by position."""
    cpu: Cpu
    shared: dict[Hashable, Any]
    """What `once` has made, for all nodes of the kernel."""
    rooms: dict[int, Feed]
    """By position, the memory that an operand lies at the start of, and may be extended in."""
    faults: list[tuple[Value, str]] = field(factory=list)
    """Conditions that fail the launch if they hold for any element, each with its message."""
    doubts: list[tuple[Value, str]] = field(factory=list)
    """Conditions under which the values may not be ONNX Runtime's, which then takes the launch."""

    def __getitem__(self, position: int) -> Value:
        value = self.optional(position)
        if value is None:
            raise ShapeError(f"input {position} is missing")
        return value

    def optional(self, position: int) -> Value | None:
        return self.operands[position] if position < len(self.operands) else None

    @property
    def present(self) -> list[Value]:
        return [value for value in self.operands if value is not None]

    def attr(self, name: str, default: Any = None) -> Any:
        return self.node.attrs.get(name, default)

    def constant(self, position: int) -> NDArray[Any] | None:
        tensor = self.node.inputs[position] if position < len(self.operands) else None
        return read_constant(tensor) if tensor and tensor.is_const else None

    def once(self, key: Hashable, make: Callable[[], _Made]) -> _Made:
        """Nodes that ask under one key share the result, as layers share their mask."""
        if key not in self.shared:
            self.shared[key] = make()
        made: _Made = self.shared[key]
        return made

    def extended(self, position: int, new: Value, axis: int, start: Size | None = None) -> Value:
        """An operand with `new` written along an axis, after its end or at `start`."""
        past, room = self[position], self.rooms.get(position)
        if room is None:
            return concat([past, new], axis)
        start = past.shape[axis] if start is None else start
        end = start + new.shape[axis]
        end = end if start == past.shape[axis] or end > past.shape[axis] else past.shape[axis]
        # The caller learns from the output's shape how much room a launch needs.
        whole = resized(new.shape, axis, greatest(room.shape[axis], end))
        return crop(Update(new.dtype, whole, new, room.position, axis, start), {axis: (0, 1, end)})

    def expect_finite(self, position: int) -> None:
        """Leave the launch to ONNX Runtime if that operand holds an infinity or a NaN."""
        array, reason = self.constant(position), f"input {position} is not finite"
        if array is None:
            self.doubts.append((not_finite(self[position]), reason))
        elif not np.isfinite(array).all():
            raise ShapeError(reason)

    def listed(self, position: int, name: str) -> list[Size] | None:
        """An operand that was an attribute in earlier opsets."""
        found: list[Size] | None = self.numbers.get(position, self.attr(name))
        return found

    def settled(self, shape: Sequence[Size], output: int = 0) -> list[Size]:
        """`shape`, with a constant wherever the graph says that the output's size is fixed."""
        tensor = self.node.outputs[output]
        known = tensor.shape if tensor is not None else None
        if known is None or len(known) != len(shape):
            return list(shape)
        pairs = zip(shape, known, strict=True)
        return [dim if isinstance(dim, int) and agree(size, dim) else size for size, dim in pairs]


def read_constant(tensor: Tensor) -> NDArray[Any]:
    array = None if tensor.constant is None else tensor.constant.array()
    if array is None:
        raise LaunchError(f'the constant "{tensor.name}" has no value')
    return array.astype(NIBBLES.get(array.dtype.name, array.dtype), copy=False)


def axis_within(axis: Size, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of range for rank {rank}")
    return fixed(axis) % rank


Trace = Callable[[Call], Value | Sequence[Value]]
UnsupportedReason = Callable[[Node], str | None]
Extends = Callable[[Node], Sequence[tuple[int, int, int]]]
_Trace = TypeVar("_Trace", bound=Trace)


@frozen
class Op:
    trace: Trace
    dtypes: tuple[str, ...]
    """The types of its first operand."""
    since: int
    """The first opset in which it has the meaning that is traced."""
    shape_operands: tuple[int, ...]
    unsupported_reason: UnsupportedReason | None
    """Why a node of it is declined, if it is."""
    reads_data: bool
    """False if it looks only at its operands' shapes."""
    extends: Extends | None
    """Each input that an output may only extend, with that output and the axis."""

    @property
    def widens(self) -> bool:
        """Whether it is given float16 as float32, and its results are rounded again."""
        return "bfloat16" not in self.dtypes


OPS: dict[tuple[str, str], Op] = {}
"""By domain and name. The standard domain is the empty string."""


def op(
    names: str,
    dtypes: tuple[str, ...],
    *,
    domain: str = "",
    since: int = 1,
    shape_operands: tuple[int, ...] = (),
    unsupported_reason: UnsupportedReason | None = None,
    reads_data: bool = True,
    extends: Extends | None = None,
    float16: bool = True,
) -> Callable[[_Trace], _Trace]:
    """What takes float32 takes `float16` too, unless ONNX does not allow that."""
    if float16 and "float32" in dtypes and "float16" not in dtypes:
        dtypes = (*dtypes, "float16")

    def register(trace: _Trace) -> _Trace:
        for name in names.split():
            OPS[domain, name] = Op(
                trace, dtypes, since, shape_operands, unsupported_reason, reads_data, extends
            )
        return trace

    return register
