"""Traces a kernel's nodes into primitives, on symbols for the sizes of its feeds."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from attrs import define, field
from numpy.typing import NDArray

from gepass.backends.native.cpu import Cpu
from gepass.backends.native.guards import Guards
from gepass.backends.native.trace.arithmetic import SizeArithmetic
from gepass.backends.native.trace.ops import OPS, Call
from gepass.backends.native.trace.ops.table import NIBBLES, read_constant
from gepass.backends.native.trace.primitives import (
    HALVES,
    Feed,
    Literal,
    ShapeError,
    Update,
    Value,
    View,
    Weight,
    ancestry,
    cast,
    crop,
    next_serial,
    reduce,
    resized,
)
from gepass.engines.executable import Extension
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

    updates: dict[int, Update] = field(factory=dict)
    """By position, the outputs that are not written, since they lie in the memory of a feed."""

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


def extensions(kernel: Kernel) -> list[Extension]:
    """The outputs that may only extend a feed, each feed at most once."""
    feeds, outputs = ({x: at for at, x in enumerate(xs)} for xs in (kernel.feeds, kernel.outputs))
    found: dict[Tensor, Extension] = {}
    for node in kernel.members:
        op = OPS[node.domain, node.op]
        for source, target, axis in op.extends(node) if op.extends else ():
            past = node.inputs[source] if source < len(node.inputs) else None
            present = node.outputs[target] if target < len(node.outputs) else None
            if past in feeds and present in outputs and not (op.widens and past.dtype in HALVES):
                found.setdefault(past, Extension(feeds[past], outputs[present], axis))
    return list(found.values())


class Tracer:
    def __init__(
        self,
        kernel: Kernel,
        feeds: Sequence[NDArray[Any]],
        symbols: Guards,
        compute: Compute,
        cpu: Cpu,
    ) -> None:
        self._kernel, self._cpu = kernel, cpu
        self._shared: dict[Hashable, Any] = {}
        self._rooms: dict[Tensor | None, tuple[Tensor, Feed]] = {}
        """By the output that lies in it, with the feed that it extends."""
        self._feeds = feeds
        self._symbols = symbols
        self._compute = compute
        self._arithmetic = SizeArithmetic(symbols, feeds)
        self._named: dict[tuple[str, int], Size] = {}
        self._values: dict[Tensor, Value] = {}

    def trace(self, extended: Sequence[Extension] = (), *, exact: bool) -> Trace:
        """With `exact`, for these shapes alone. The feeds end with the rooms of `extended`."""
        tensors = self._kernel.feeds
        caches = {each.feed for each in extensions(self._kernel)}
        for position, tensor in enumerate(tensors):
            is_token = bool(caches) and position not in caches
            self._values[tensor] = self._feed(tensor, position, exact, is_token)
        for position, (feed, output, axis) in enumerate(extended, len(tensors)):
            self._add_room(tensors[feed], self._kernel.outputs[output], position, axis)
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
        for _, output, _ in extended:
            present = trace.outputs[output]
            if not (isinstance(present, View) and isinstance(present.source, Update)):
                raise LaunchError("an output does not extend its input")
            trace.updates[output] = present.source
        return trace

    def _add_room(self, tensor: Tensor, present: Tensor, position: int, axis: int) -> None:
        """From here on, the feed itself gives only its shape."""
        past, array = self._values[tensor], self._feeds[position]
        self._symbols.require_rank(position, array.ndim)
        # One variable for all rooms of one size keeps the table's formulas few.
        key = ("room", array.shape[axis])
        if key not in self._shared:
            self._shared[key] = self._symbols.dimension(position, axis, array.shape[axis])
        room = Feed(past.dtype, resized(past.shape, axis, self._shared[key]), position)
        self._symbols.require_shape(position, room.shape)
        self._rooms[present] = tensor, room
        self._values[tensor] = crop(room, {axis: (0, 1, past.shape[axis])})

    def _feed(self, tensor: Tensor, position: int, exact: bool, is_token: bool) -> Value:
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
            # So they are for a decoder's single token.
            is_lone = size == 1 and axis > 0 and (is_token or axis == array.ndim - 1)
            if exact or size in (0, dim) or is_lone:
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
        if op.widens:
            operands = [self._widened(x) if x and x.dtype == "float16" else x for x in operands]
        rooms = [self._rooms[tensor] for tensor in node.outputs if tensor in self._rooms]
        by_position = {node.inputs.index(past): room for past, room in rooms}
        call = Call(node, operands, {}, self._cpu, self._shared, by_position)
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
                if (value.dtype, tensor.dtype) == ("float32", "float16"):
                    value = cast(value, "float16")
                if value.dtype != tensor.dtype:
                    raise ShapeError(f"it gives {value.dtype} where the graph says {tensor.dtype}")
                self._values[tensor] = value
        return call

    def _widened(self, value: Value) -> Value:
        if value not in self._shared:
            self._shared[value] = cast(value, "float32")
        wide: Value = self._shared[value]
        return wide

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
    dtype = NIBBLES.get(tensor.dtype, tensor.dtype)
    if tensor.elements == 1:
        return Literal(dtype, shape, read_constant(tensor).item())
    return Weight(dtype, shape, tensor)
