"""A kernel's nodes, traced with the shapes of one launch."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from attrs import evolve
from numpy.typing import NDArray

from gepass.diagnostics import LaunchError
from gepass.engines.native.runtime.launches import Specialisation, evaluate
from gepass.engines.native.schedule.stages import schedule
from gepass.engines.native.trace.ops import OPS, Call
from gepass.engines.native.trace.primitives import ONE, Input, Literal, ShapeError, Value, reduce
from gepass.ir import Kernel, Node, Tensor

# Far above any memory, and low enough that no offset overflows 64 bits.
MAX_ELEMENTS = 1 << 40


class Tracer:
    def __init__(self, kernel: Kernel, *, exact: bool = False) -> None:
        self._kernel = kernel
        self._exact = exact

    @cached_property
    def value_feeds(self) -> tuple[int, ...]:
        shaping: set[Tensor | None] = set()
        for node in reversed(self._kernel.members):
            if not shaping.isdisjoint([tensor for tensor in node.outputs if tensor is not None]):
                shaping.update(node.inputs)
            positions = OPS[node.op].shape_operands
            shaping.update(x for position, x in enumerate(node.inputs) if position in positions)
        return tuple(at for at, feed in enumerate(self._kernel.feeds) if feed in shaping)

    def __call__(self, feeds: Sequence[NDArray[Any]]) -> Specialisation:
        constant_values, constants = self._constants
        values = dict(constant_values)
        for slot, (tensor, array) in enumerate(zip(self._kernel.feeds, feeds, strict=True)):
            values[tensor] = _feed(tensor, array, slot)
        inputs = [*feeds, *constants]
        faults: list[tuple[Value, str]] = []
        for node in self._kernel.members:
            try:
                call = _trace(node, values, inputs)
            except ShapeError as error:
                raise LaunchError(f"{_named(node)}: {error}") from None
            for condition, message in call.faults:
                if condition.size:
                    anywhere = reduce("max", condition, range(len(condition.shape)))
                    faults.append((anywhere, f"{_named(node)}: {message}"))
        outputs = [(values[tensor], kind) for tensor, kind in self._kinds.items()]
        planned = schedule([*outputs, *faults], len(inputs))
        if self._exact:
            program = planned.program._replace(table=tuple(planned.table.tolist()))
            planned = evolve(planned, program=program)
        shapes = tuple([tuple(map(int, value.shape)) for value, _ in outputs])
        return Specialisation(planned, shapes, constants, tuple([text for _, text in faults]))

    @cached_property
    def _kinds(self) -> dict[Tensor, Hashable]:
        """Outputs may share a nest if their nodes are connected and their fixed sizes agree."""
        members, outputs = self._kernel.members, self._kernel.outputs
        if len(outputs) == 1:
            return dict.fromkeys(outputs)
        import networkx

        edges = networkx.from_dict_of_lists({node: node.producers for node in members})
        parts = networkx.connected_components(edges.subgraph(members))
        connected = {node: number for number, part in enumerate(parts) for node in part}
        fixed = {t: [d if isinstance(d, int) else None for d in t.shape or ()] for t in outputs}
        return {t: (t.producer and connected[t.producer], *sizes) for t, sizes in fixed.items()}

    @cached_property
    def _constants(self) -> tuple[dict[Tensor, Value], tuple[NDArray[Any], ...]]:
        """Their values, and the arrays of those that are too large to go into the code."""
        values: dict[Tensor, Value] = {}
        arrays: list[NDArray[Any]] = []
        first_slot = len(self._kernel.feeds)
        for tensor in self._kernel.inputs:
            if tensor.is_const:
                array = _constant(tensor)
                shape = tuple([ONE if size == 1 else size for size in array.shape])
                if array.size == 1:
                    values[tensor] = Literal(array.dtype.name, shape, array.item())
                else:
                    values[tensor] = Input(array.dtype.name, shape, first_slot + len(arrays))
                    arrays.append(array)
        return values, tuple(arrays)


def _trace(node: Node, values: dict[Tensor, Value], inputs: list[NDArray[Any]]) -> Call:
    op = OPS[node.op]
    call = Call(node, [None if tensor is None else values[tensor] for tensor in node.inputs], {})
    for position in op.shape_operands:
        operand = call.optional(position)
        if operand is not None:
            call.integers[position] = _integers(operand, inputs)
            call.operands[position] = None
    results = op.trace(call)
    for tensor, value in zip(
        node.outputs, [results] if isinstance(results, Value) else results, strict=False
    ):
        if tensor is not None:
            if max(value.size, *value.shape, 0) > MAX_ELEMENTS:
                raise ShapeError(f"the shape {list(value.shape)} is too large")
            if value.dtype != tensor.dtype:
                raise ShapeError(f"it gives {value.dtype} where the graph says {tensor.dtype}")
            values[tensor] = value
    return call


def _integers(value: Value, inputs: list[NDArray[Any]]) -> list[int]:
    if len(value.shape) > 1:
        raise ShapeError(f"a list of integers has the shape {list(value.shape)}")
    if isinstance(value, Literal):
        return [int(value.number)] * value.size
    array = inputs[value.slot] if isinstance(value, Input) else evaluate(value, inputs)
    return [int(number) for number in array.reshape(-1).tolist()]


def _feed(tensor: Tensor, array: NDArray[Any], slot: int) -> Value:
    assert tensor.dtype is not None, "`supports` has declined unknown types"
    if array.dtype != tensor.dtype:
        raise LaunchError(f'"{tensor.name}" is {array.dtype} where the graph says {tensor.dtype}')
    shape = array.shape
    if tensor.shape is not None and len(tensor.shape) == len(shape):
        pairs = zip(shape, tensor.shape, strict=True)
        shape = tuple([ONE if size == dim == 1 else size for size, dim in pairs])
    return Input(tensor.dtype, shape, slot)


def _constant(tensor: Tensor) -> NDArray[Any]:
    array = None if tensor.constant is None else tensor.constant.array()
    if array is None:
        raise LaunchError(f'the constant "{tensor.name}" has no value')
    return np.require(array, tensor.dtype, ["C", "A"])


def _named(node: Node) -> str:
    return f'node "{node.name}" ({node.op})'
