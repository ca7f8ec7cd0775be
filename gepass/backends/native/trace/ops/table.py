"""The table of ops, and what an entry is given when it is traced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from attrs import define, field, frozen

from gepass.backends.native.trace.primitives import ShapeError, Value, not_finite
from gepass.ir import Node
from gepass.ir.sizes import Size, agree, fixed


@define
class Call:
    """One node, with its operands."""

    node: Node
    operands: list[Value | None]
    """None for an absent one."""
    numbers: dict[int, list[Size]]
    """The elements of the operands that decide shapes, by position."""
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

    def expect_finite(self, position: int) -> None:
        """Leave the launch to ONNX Runtime if that operand holds an infinity or a NaN."""
        tensor, reason = self.node.inputs[position], f"input {position} is not finite"
        array = tensor.constant.array() if tensor and tensor.is_const and tensor.constant else None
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


def axis_within(axis: Size, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of range for rank {rank}")
    return fixed(axis) % rank


Trace = Callable[[Call], Value | Sequence[Value]]
UnsupportedReason = Callable[[Node], str | None]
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
) -> Callable[[_Trace], _Trace]:
    def register(trace: _Trace) -> _Trace:
        for name in names.split():
            OPS[domain, name] = Op(
                trace, dtypes, since, shape_operands, unsupported_reason, reads_data
            )
        return trace

    return register
