"""Traces a kernel's nodes into primitives, on symbols for the sizes of its feeds."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Sequence
from typing import Any

from attrs import define, field
from numpy.typing import NDArray

from gepass.backends.native.guards import Guards
from gepass.backends.native.trace.arithmetic import SizeArithmetic
from gepass.backends.native.trace.ops import OPS, Call
from gepass.backends.native.trace.primitives import (
    Feed,
    Literal,
    ShapeError,
    Value,
    Weight,
    ancestry,
    next_serial,
    reduce,
)
from gepass.ir import Kernel, Node, Tensor
from gepass.ir.sizes import Size
from gepass.support.diagnostics import LaunchError

# Far above any memory, and low enough that no offset overflows 64 bits.
MAX_ELEMENTS = 1 << 40

Compute = Callable[[Value], NDArray[Any]]
"""Gives a value's elements in the launch being traced."""


@define
class Trace:
    outputs: list[Value] = field(factory=list)
    faults: list[tuple[Value, str]] = field(factory=list)
    """Flags that fail the launch, each with its message."""
    doubts: set[str] = field(factory=set)
    """The messages of those faults that are no error to ONNX Runtime."""
    nodes: list[Node] = field(factory=list)
    ends: list[int] = field(factory=list)
    """For each node, a serial above those of its values."""
    dims: dict[Size, str] = field(factory=dict)
    """The model's names for the feeds' dimensions."""

    def node_of(self, value: Value) -> Node:
        return self.nodes[min(bisect.bisect(self.ends, value.serial), len(self.nodes) - 1)]


def value_feeds(kernel: Kernel) -> tuple[int, ...]:
    """The positions of the feeds whose values decide shapes."""
    shaping: set[Tensor | None] = set()
    for node in reversed(kernel.members):
        op = OPS[node.domain, node.op]
        if op.reads_data and any(tensor in shaping for tensor in node.outputs if tensor):
            shaping.update(node.inputs)
        shaping.update(x for position, x in enumerate(node.inputs) if position in op.shape_operands)
    return tuple(at for at, feed in enumerate(kernel.feeds) if feed in shaping)


class Tracer:
    def __init__(
        self, kernel: Kernel, feeds: Sequence[NDArray[Any]], symbols: Guards, compute: Compute
    ) -> None:
        self._kernel = kernel
        self._feeds = feeds
        self._symbols = symbols
        self._compute = compute
        self._arithmetic = SizeArithmetic(symbols, feeds)
        self._named: dict[tuple[str, int], Size] = {}
        self._values: dict[Tensor, Value] = {}

    def trace(self, *, exact: bool) -> Trace:
        """With `exact`, for these shapes alone."""
        for position, tensor in enumerate(self._kernel.feeds):
            self._values[tensor] = self._feed(tensor, position, exact)
        dims = {size: dim for (dim, _), size in self._named.items()}
        trace = Trace(nodes=self._kernel.members, dims=dims)
        for node in self._kernel.members:
            named = f'node "{node.name}" ({node.op})'
            try:
                call = self._call(node)
            except ShapeError as error:
                raise LaunchError(f"{named}: {error}") from None
            for condition, message in (*call.faults, *call.doubts):
                if condition.size:
                    anywhere = reduce("max", condition, range(len(condition.shape)))
                    trace.faults.append((anywhere, f"{named}: {message}"))
            trace.doubts.update(f"{named}: {message}" for _, message in call.doubts)
            trace.ends.append(next_serial())
        trace.outputs = [self._values[tensor] for tensor in self._kernel.outputs]
        return trace

    def _feed(self, tensor: Tensor, position: int, exact: bool) -> Value:
        """The graph's shapes are only hints: what is taken from them is checked at each launch."""
        assert tensor.dtype is not None, "`supports` has declined unknown types"
        array = self._feeds[position]
        if array.dtype != tensor.dtype:
            said = f"where the graph says {tensor.dtype}"
            raise LaunchError(f'"{tensor.name}" is {array.dtype} {said}')
        self._symbols.require_rank(position, array.ndim)
        declared = tensor.shape if tensor.rank == array.ndim else None
        shape: list[Size] = []
        for axis, size in enumerate(array.shape):
            dim = declared[axis] if declared else None
            # Vectors run along the last axis, so where that is 1, other loops are worth their code.
            if exact or size in (0, dim) or (size == 1 and 0 < axis == array.ndim - 1):
                shape.append(size)
            elif isinstance(dim, str) and (dim, size) in self._named:
                shape.append(self._named[dim, size])
            else:
                shape.append(self._symbols.dimension(position, axis, size))
                self._symbols.is_zero(shape[-1])
                if isinstance(dim, str):
                    self._named[dim, size] = shape[-1]
        self._symbols.require_shape(position, shape)
        return Feed(tensor.dtype, tuple(shape), position)

    def _value(self, tensor: Tensor) -> Value:
        if tensor not in self._values:
            self._values[tensor] = _constant(tensor)
        return self._values[tensor]

    def _call(self, node: Node) -> Call:
        op = OPS[node.domain, node.op]
        operands = [None if tensor is None else self._value(tensor) for tensor in node.inputs]
        call = Call(node, operands, {})
        for position in op.shape_operands:
            operand = call.optional(position)
            if operand is not None:
                call.numbers[position] = self._numbers(operand)
        results = op.trace(call)
        values = [results] if isinstance(results, Value) else results
        for tensor, value in zip(node.outputs, values, strict=False):
            if tensor is not None:
                if any(size > MAX_ELEMENTS for size in (value.size, *value.shape)):
                    raise ShapeError(f"the shape {list(value.shape)} is too large")
                if value.dtype != tensor.dtype:
                    raise ShapeError(f"it gives {value.dtype} where the graph says {tensor.dtype}")
                self._values[tensor] = value
        return call

    def _numbers(self, value: Value) -> list[Any]:
        if len(value.shape) > 1:
            raise ShapeError(f"a list of integers has the shape {list(value.shape)}")
        elements = self._arithmetic.elements(value)
        if elements is not None:
            return elements
        if isinstance(value, Literal) and not value.shape:
            return [value.number]
        # With no formula for it, the schedule holds only for what it is computed from.
        self._symbols.fix()
        for source in ancestry([value]):
            if isinstance(source, Feed):
                self._symbols.require_bytes(source.position, self._feeds[source.position])
        return list(self._compute(value).reshape(-1).tolist())


def _constant(tensor: Tensor) -> Value:
    assert tensor.dtype is not None and tensor.shape is not None
    shape = tuple([size for size in tensor.shape if isinstance(size, int)])
    if tensor.elements == 1:
        return Literal(tensor.dtype, shape, read_constant(tensor).item())
    return Weight(tensor.dtype, shape, tensor)


def read_constant(tensor: Tensor) -> NDArray[Any]:
    array = None if tensor.constant is None else tensor.constant.array()
    if array is None:
        raise LaunchError(f'the constant "{tensor.name}" has no value')
    return array
