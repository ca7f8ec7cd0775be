"""Inputs to try a model on, where the user gave none."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from gepass.backends.ort.stock import StockSession
from gepass.engines.executable import Sizes, Value
from gepass.ir import NOTHING, Graph, Node, Tensor
from gepass.runtime.containers import Array, numpy_dtype
from gepass.support.diagnostics import InputError, LaunchError
from gepass.verify.decoders import cache_axis, head_sizes, needs_empty_cache

_LENGTH = 24
"""Of a sequence: no multiple of the widest vector, so that kernels' tails are tried too."""
_SIDE = 64
"""Of an image: it can be halved as often as most networks ask."""
_PAST = 5
"""The tokens that a decoder's cache holds already."""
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
    shapes, past = _decoder_shapes(graph.inputs, sizes)
    shapes = {tensor: shapes.get(tensor) or _shape(tensor, sizes) for tensor in missing}
    all_shapes = [*shapes.values(), *(getattr(value, "shape", ()) for value in given.values())]
    length = min((shape[1] for shape in all_shapes if len(shape) > 1), default=1)
    return {**given, **{t.name: _value(t, shape, length, past) for t, shape in shapes.items()}}


@contextmanager
def blaming_samples(graph: Graph, samples: Mapping[str, Value]) -> Iterator[None]:
    """Turns a failed launch into advice, if stock ONNX Runtime fails on the samples too."""
    try:
        yield
    except LaunchError as failure:
        try:
            stock = StockSession(graph)
        except LaunchError:
            raise failure from None
        try:
            stock.run(samples)
        except LaunchError as refusal:
            shapes = [f"{name} {list(np.shape(value))}" for name, value in samples.items()]
            raise InputError(
                "stock ONNX Runtime itself refuses the made-up inputs",
                notes=[
                    refusal.diagnostics[0].message,
                    f"they were {', '.join(shapes[:6])}{', ...' * (len(shapes) > 6)}",
                ],
                hint="give sizes with --dim NAME=SIZE, or real inputs with --inputs IN.npz",
            ) from None
        raise


def _decoder_shapes(
    inputs: Sequence[Tensor], sizes: dict[str, int]
) -> tuple[dict[Tensor, Sizes], int]:
    """Those of the caches and masks, and the tokens cached. A mask spans old and new tokens."""
    caches = {t: axis for t in inputs if (axis := cache_axis(t)) is not None}
    masks = [t for t in inputs if "mask" in t.name.lower() and t.shape and t not in caches]
    tokens = [t for t in inputs if t not in caches and t not in masks and (t.rank or 0) > 1]
    if not caches or not tokens:
        return {}, 0

    def size(tensor: Tensor, axis: int) -> int | None:
        dim = (tensor.typical_shape or tensor.shape or ())[axis]
        return dim if isinstance(dim, int) else sizes.get(dim or "")

    # A mask that shares its length with another input, such as an encoder's result, is for that.
    foreign = {dim for t in tokens[1:] for dim in t.shape or ()} - {None, *(tokens[0].shape or ())}
    masks = [t for t in masks if t.shape and t.shape[-1] not in foreign]
    first = next(iter(caches))
    past = size(first, caches[first])
    total = size(masks[0], -1) if masks else None
    new = size(tokens[0], 1) or (_LENGTH if total is None else max(total - (past or 0), 1))
    if past is None:
        own = {*(tokens[0].shape or ())} - {None}
        shares_name = any(t.shape and t.shape[-1] in own for t in masks)
        is_empty = shares_name or needs_empty_cache(first, size(tokens[0], 0) or 1, new)
        past = max(total - new, 0) if total else 0 if is_empty else _PAST
    wanted = [(tokens[0], 1, new), *((t, axis, past) for t, axis in caches.items())]
    shapes = {}
    for tensor, axis, length in [*wanted, *((mask, -1, past + new) for mask in masks)]:
        known = size(tensor, axis)
        if isinstance(dim := (tensor.shape or ())[axis], str):
            sizes.setdefault(dim, length)
        heads = head_sizes(tensor) if tensor in caches else {}
        for at, fixed in heads.items():
            if at and isinstance(dim := (tensor.shape or ())[at], str):
                sizes.setdefault(dim, fixed)
        shape = list(_shape(tensor, sizes))
        for at, fixed in heads.items():
            if at and (tensor.shape or ())[at] is None:
                shape[at] = fixed
        shape[axis] = length if known is None else known
        shapes[tensor] = tuple(shape)
    return shapes, past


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


def _value(tensor: Tensor, shape: Sizes, length: int, past: int) -> Value:
    if tensor.dtype is None or not {"sequence", "optional"}.issuperset(tensor.containers):
        raise InputError(
            f'no sample can be made for input "{tensor.name}"',
            hint="give its value to `plan.run`, in Python",
        )
    try:
        value: Value = _array(tensor, shape, length, past).astype(numpy_dtype(tensor.dtype))
    except (ValueError, MemoryError):
        raise InputError(
            f'there is no memory for input "{tensor.name}" with the shape {list(shape)}'
        ) from None
    for _ in range(tensor.containers.count("sequence")):
        value = [value, value]
    return value


def _array(tensor: Tensor, shape: Sizes, length: int, past: int) -> Array:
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
    if past and "position" in name and shape:
        return np.broadcast_to(np.arange(past, past + shape[-1]), shape)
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
    if node.op not in ("Gather", "GatherBlockQuantized") or node.inputs[1] is not tensor:
        return None
    table, axis = node.inputs[0], node.attrs.get("axis", node.attrs.get("gather_axis", 0))
    shape = (table and table.shape) or ()
    rows = shape[axis] if -len(shape) <= axis < len(shape) else None
    return rows if isinstance(rows, int) else None


def _needs_positive(tensor: Tensor) -> bool:
    return any(node.op in ("Log", "Sqrt") for node, _ in _readers(tensor))
