"""Inputs on which two forms of a computation are likely to part, if they differ at all."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gepass.ir import Dim, Tensor
from gepass.targets.onnx.types import numpy_dtype

Sizes = tuple[int, ...]

_SPECIAL = (0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -2.0, 3.0, -3.0, 6.0, 2.5, -2.5, 100.0, -100.0)
_PERIOD = 65_521
"""A large sample repeats itself. A prime, so that no two rows are alike."""
_LEAST_ELEMENTS = 64
"""Small inputs get several samples of each kind, until they have seen this many values."""


class Sample(NamedTuple):
    about: str
    feeds: dict[str, NDArray[Any]]
    finite: bool = True


def shapes_to_try(tensors: Sequence[Tensor], constants: Sequence[Tensor]) -> Iterator[list[Sizes]]:
    """Open sizes first all differ, which shows a swapped axis.

    But they may have to equal each other or a known size, or be as long as a filter.
    """
    yield _shapes(tensors, count(3))
    if all(tensor.static for tensor in tensors):
        return
    if all(tensor.typical_elements is not None for tensor in tensors):
        yield [tensor.typical_shape or tensor.shape for tensor in tensors]  # type: ignore[misc]
    known = {dim for t in (*tensors, *constants) for dim in t.shape or () if isinstance(dim, int)}
    for size in (4, 64, *sorted(known - {0}, reverse=True), 1):
        yield _shapes(tensors, repeat(size))


def _shapes(tensors: Sequence[Tensor], sizes: Iterator[int]) -> list[Sizes]:
    chosen: dict[Dim, int] = {}

    def size(dim: Dim) -> int:
        if not isinstance(dim, int) and dim not in chosen:
            chosen[dim] = next(sizes)
        return dim if isinstance(dim, int) else chosen[dim]

    shapes = (t.typical_shape if t.shape is None else t.shape for t in tensors)
    return [tuple(map(size, ("rows", "columns") if shape is None else shape)) for shape in shapes]


def samples(
    tensors: Sequence[Tensor], shapes: Sequence[Sizes], *, divides: bool
) -> Iterator[Sample]:
    """Where integers are divided, none is 0, or hardly a sample could be run."""
    random = np.random.default_rng(0)
    largest = max((int(np.prod(shape)) for shape in shapes), default=1)
    drawn = min(max(largest, 1), _PERIOD)

    def feeds(reals: Any, wholes: tuple[int, int], truth: float) -> dict[str, NDArray[Any]]:
        made = {}
        for tensor, shape in zip(tensors, shapes, strict=True):
            dtype = numpy_dtype(str(tensor.dtype))
            if tensor.dtype == "bool":
                values: NDArray[Any] = random.random(drawn) < truth
            elif "int" in dtype.name:
                values = random.integers(0 if "uint" in dtype.name else wholes[0], wholes[1], drawn)
                values[values == 0] = divides
            else:
                values = reals()
            made[tensor.name] = np.resize(values.astype(dtype), shape)
        return made

    def normal(scale: float) -> Any:
        return lambda: random.normal(0, scale, drawn)

    for _ in range(-(-_LEAST_ELEMENTS // max(largest, 1))):
        ordinary = feeds(normal(1), (0, 2), 0.5)
        yield Sample("ordinary values", ordinary)
        yield Sample("positive values", feeds(lambda: random.uniform(0.1, 8, drawn), (1, 9), 1))
        yield Sample("tiny values", feeds(normal(1e-3), (-1, 2), 0.5))
        yield Sample("large values", feeds(normal(30), (-8, 9), 0.5))
        yield Sample("round values", feeds(lambda: random.choice(_SPECIAL, drawn), (-3, 4), 0.5))
    yield Sample("zeros", feeds(lambda: np.zeros(drawn), (0, 1), 0))
    for tensor in tensors:
        if ordinary[tensor.name].size:
            yield from _edges(tensor, ordinary)


def _edges(tensor: Tensor, ordinary: dict[str, NDArray[Any]]) -> Iterator[Sample]:
    """One input at a time, so that a mask can be extreme while the scores are not."""

    def with_value(what: str, value: float, whole_row: bool) -> Sample:
        array = ordinary[tensor.name].copy()
        array.reshape(-1)[: array.shape[-1] if whole_row and array.ndim else 1] = value
        about = f'{what} in "{tensor.name}"'
        return Sample(about, ordinary | {tensor.name: array}, bool(np.isfinite(value)))

    if "float" in str(tensor.dtype):
        yield with_value("a fully masked row (-inf)", -np.inf, True)
        yield with_value("a masked element (-inf)", -np.inf, False)
        yield with_value("a NaN", np.nan, False)
    elif tensor.dtype == "bool":
        yield with_value("a fully masked row (false)", False, True)
        yield with_value("a fully masked row (true)", True, True)
