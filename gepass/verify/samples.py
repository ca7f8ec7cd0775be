"""Inputs to try a model on, where the user gave none."""

from __future__ import annotations

import zlib
from collections.abc import Mapping

import numpy as np

from gepass.diagnostics import InputError
from gepass.engines.executable import Sizes, Value
from gepass.ir import NOTHING, Graph, Node, Tensor
from gepass.runtime.containers import Array, numpy_dtype

_LENGTH = 24
"""Of a sequence: no multiple of the widest vector, so that kernels' tails are tried too."""
_SIDE = 64
"""Of an image: it can be halved as often as most networks ask."""
_SMALL = 8
"""The most elements of a float input that is taken for settings, such as a speed or a scale."""
_KEEP_VALUES = frozenset({"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"})


def sample_inputs(
    graph: Graph, dims: Mapping[str, int] = NOTHING, given: Mapping[str, Value] = NOTHING
) -> dict[str, Value]:
    """`given`, and a seeded value for each other input that has no default."""
    sizes = dict(dims)
    for tensor in graph.inputs:
        shape = getattr(given.get(tensor.name), "shape", ())
        pairs = zip(tensor.shape or (), shape, strict=False)
        sizes |= {dim: size for dim, size in pairs if isinstance(dim, str)}
    missing = [t for t in graph.inputs if t.name not in given and t.constant is None]
    shapes = {tensor: _shape(tensor, sizes) for tensor in missing}
    all_shapes = [*shapes.values(), *(getattr(value, "shape", ()) for value in given.values())]
    length = min((shape[1] for shape in all_shapes if len(shape) > 1), default=1)
    return {**given, **{t.name: _value(t, shape, length) for t, shape in shapes.items()}}


def _shape(tensor: Tensor, sizes: dict[str, int]) -> Sizes:
    if tensor.shape is None:
        return (_LENGTH,)
    shape = []
    for axis, dim in enumerate(tensor.shape):
        typical = tensor.typical_shape[axis] if tensor.typical_shape else dim
        size = typical if isinstance(typical, int) else _guess(dim, axis, len(tensor.shape))
        shape.append(sizes.setdefault(dim, size) if isinstance(dim, str) else size)
    return tuple(shape)


def _guess(dim: int | str | None, axis: int, rank: int) -> int:
    if "batch" in str(dim).lower() or (axis == 0 and rank > 1):
        return 1
    if rank == 4 and "channel" in str(dim).lower():
        return 3
    return _SIDE if rank == 4 and "seq" not in str(dim).lower() else _LENGTH


def _value(tensor: Tensor, shape: Sizes, length: int) -> Value:
    if tensor.dtype is None or not {"sequence", "optional"}.issuperset(tensor.containers):
        raise InputError(
            f'no sample can be made for input "{tensor.name}"',
            hint="give its value to `plan.run`, in Python",
        )
    try:
        value: Value = _array(tensor, shape, length).astype(numpy_dtype(tensor.dtype))
    except (ValueError, MemoryError):
        raise InputError(
            f'there is no memory for input "{tensor.name}" with the shape {list(shape)}'
        ) from None
    for _ in range(tensor.containers.count("sequence")):
        value = [value, value]
    return value


def _array(tensor: Tensor, shape: Sizes, length: int) -> Array:
    name, dtype = tensor.name.lower(), str(tensor.dtype)
    random = np.random.default_rng(zlib.crc32(name.encode()))
    if dtype == "string":
        return random.choice(["alpha", "beta", "gamma", "delta"], shape)
    if "mask" in name:
        return np.ones(shape)
    if dtype == "bool":
        return np.asarray(random.random(shape) < 0.5) if np.prod(shape) > 1 else np.ones(shape)
    if "int" not in dtype:
        if np.prod(shape) <= _SMALL:
            return random.uniform(0.75, 1.25, shape)
        return (
            random.uniform(0, 1, shape) if _needs_positive(tensor) else random.normal(0, 0.5, shape)
        )
    if "len" in name and len(shape) < 2:
        return np.full(shape, length)
    rows = min(filter(None, map(_table_rows, _readers(tensor))), default=None)
    if rows is not None:
        return random.integers(0, rows, shape)
    return random.integers(1, 4, shape) if len(shape) < 2 else random.integers(0, 2, shape)


def _readers(tensor: Tensor) -> list[tuple[Node, Tensor]]:
    """The nodes that use its values, past those that only reshape or cast them."""
    readers, pending = [], [tensor]
    while pending:
        current = pending.pop()
        for node in current.consumers:
            if node.op in _KEEP_VALUES and node.inputs[0] is current:
                pending += filter(None, node.outputs)
            else:
                readers.append((node, current))
    return readers


def _table_rows(reader: tuple[Node, Tensor]) -> int | None:
    """The number of rows, if the tensor is used to look up a table."""
    node, tensor = reader
    if node.op != "Gather" or node.inputs[1] is not tensor:
        return None
    table, axis = node.inputs[0], node.attrs.get("axis", 0)
    shape = (table and table.shape) or ()
    rows = shape[axis] if -len(shape) <= axis < len(shape) else None
    return rows if isinstance(rows, int) else None


def _needs_positive(tensor: Tensor) -> bool:
    return any(node.op in ("Log", "Sqrt") for node, _ in _readers(tensor))
