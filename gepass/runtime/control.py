"""If, Loop and Scan over lowered bodies. Where ONNX leaves a choice, ONNX Runtime decides."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from gepass.engines.executable import Value
from gepass.ir import Node, Tensor
from gepass.runtime.containers import Array, numpy_dtype
from gepass.targets.onnx.inference.control import shapes_without_a_turn

Body = Callable[[Sequence[Value]], list[Value]]
Bodies = Mapping[str, Body]
_T = TypeVar("_T")


class Malformed(Exception):
    """The operands of the node itself are wrong, as opposed to a kernel in its body failing."""


def run_control(node: Node, bodies: Bodies, operands: list[Value]) -> list[Value]:
    if node.op == "If":
        return bodies["then_branch" if _single(operands[0], "condition") else "else_branch"](())
    if node.op == "Loop":
        return _loop(node, bodies["body"], operands)
    return (_scan if node.version >= 9 else _batched_scan)(node, bodies["body"], operands)


def _loop(node: Node, body: Body, operands: list[Value]) -> list[Value]:
    graph = node.bodies["body"]
    limit, condition, *carried = operands + [None] * (2 - len(operands))
    trips = np.iinfo(np.int64).max if limit is None else _single(limit, "trip count")
    going = condition is None or _single(condition, "condition")
    # The body gets these two as scalars, or as vectors of one element if it declares them so.
    counter_shape, condition_shape = ((1,) if t.rank else () for t in graph.inputs[:2])
    condition = np.full(condition_shape, going, np.bool_)
    count = len(carried)
    scanned = graph.outputs[1 + count :]
    rows: list[list[Value]] = []
    while going and len(rows) < trips:
        condition, *results = body(
            [np.full(counter_shape, len(rows), np.int64), condition, *carried]
        )
        carried = results[:count]
        rows.append(results[count:])
        going = _single(condition, "body's condition")
    if not rows:
        return carried + _never_scanned(node, count)
    return carried + [_stack([row[i] for row in rows], t) for i, t in enumerate(scanned)]


def _never_scanned(node: Node, first: int) -> list[Value]:
    """The scan outputs of a Loop that made no iteration."""
    scanned = node.bodies["body"].outputs[1 + first :]
    return [
        _stack([], tensor) if shape is None else np.empty(shape, numpy_dtype(tensor.dtype))
        for tensor, shape in zip(scanned, shapes_without_a_turn(node)[first:], strict=False)
    ]


def _scan(node: Node, body: Body, operands: list[Value]) -> list[Value]:
    count = len(operands) - node.attrs["num_scan_inputs"]
    scanned = node.bodies["body"].outputs[count:]

    def listed(name: str, length: int) -> Sequence[int]:
        return node.attrs.get(name) or [0] * length

    inputs = operands[count:]
    axes = listed("scan_input_axes", len(inputs))
    inputs = [_move_axis(value, axis, 0) for value, axis in zip(inputs, axes, strict=True)]
    directions = listed("scan_input_directions", len(inputs))
    state, outputs = _iterate(body, operands[:count], inputs, directions, scanned)
    axes = listed("scan_output_axes", len(outputs))
    directions = listed("scan_output_directions", len(outputs))
    return state + [
        np.ascontiguousarray(_move_axis(output[::-1] if backwards else output, 0, axis))
        for output, axis, backwards in zip(outputs, axes, directions, strict=True)
    ]


def _batched_scan(node: Node, body: Body, operands: list[Value]) -> list[Value]:
    """Scan before opset 9: axis 0 is a batch, whose entries may end early and are padded."""
    lengths, *values = operands
    count = len(values) - node.attrs["num_scan_inputs"]
    states, inputs = values[:count], values[count:]
    declared = node.bodies["body"].outputs
    if any(value.ndim < 2 for value in inputs) or any(value.ndim < 1 for value in states):
        raise Malformed("an input lacks the batch axis or the sequence axis")
    batch = _common([len(value) for value in values], "batch size")
    longest = _common([value.shape[1] for value in inputs], "length")
    if lengths is None:
        lengths = np.full(batch, longest)
    elif lengths.shape != (batch,) or not np.all((lengths > 0) & (lengths <= longest)):
        raise Malformed(f"`sequence_lens` must be {batch} lengths from 1 to {longest}")
    directions = node.attrs.get("directions") or [0] * len(inputs)
    rows = []
    for entry, length in enumerate(lengths):
        state, outputs = _iterate(
            body,
            [value[entry, ...] for value in states],
            [value[entry, :length] for value in inputs],
            directions,
            declared[count:],
        )
        rows.append(state + [_padded(output, longest) for output in outputs])
    return [_stack([row[i] for row in rows], tensor) for i, tensor in enumerate(declared)]


def _iterate(
    body: Body,
    state: list[Value],
    inputs: Sequence[Array],
    directions: Sequence[int],
    scanned: Sequence[Tensor],
) -> tuple[list[Value], list[Array]]:
    count = len(state)
    inputs = [v[::-1] if backwards else v for v, backwards in zip(inputs, directions, strict=True)]
    rows = []
    for position in range(_common([len(value) for value in inputs], "length")):
        results = body([*state, *(value[position, ...] for value in inputs)])
        state = results[:count]
        rows.append(results[count:])
    return state, [_stack([row[i] for row in rows], tensor) for i, tensor in enumerate(scanned)]


def _stack(values: Sequence[Array], tensor: Tensor) -> Array:
    if not values:
        dims = [dim if isinstance(dim, int) else 0 for dim in tensor.shape or ()]
        return np.empty((0, *dims), numpy_dtype(tensor.dtype))
    _common([value.shape for value in values], f'shape of "{tensor.name}" between iterations')
    return np.stack(values)


def _padded(output: Array, length: int) -> Array:
    result = np.full((length, *output.shape[1:]), "" if output.dtype == object else 0, output.dtype)
    result[: len(output)] = output
    return result


def _move_axis(value: Array, source: int, target: int) -> Array:
    try:
        return np.moveaxis(value, source, target)
    except np.exceptions.AxisError:
        raise Malformed(f"a value of rank {value.ndim} has no axis {source or target}") from None


def _single(value: Array, what: str) -> int:
    if value.size != 1:
        raise Malformed(f"its {what} has {value.size} elements, not one")
    return int(value.item())


def _common(values: Sequence[_T], what: str) -> _T:
    for value in values:
        if value != values[0]:
            raise Malformed(f"the {what} differs: {values[0]} and {value}")
    return values[0]
