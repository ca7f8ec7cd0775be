"""Inputs on which two forms of a computation are likely to part, if they differ at all."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto

from gepass.ir import Dim, Tensor
from gepass.targets.onnx.rewriting.excerpts import Excerpt
from gepass.targets.onnx.rewriting.probing import attention_masks, numbers_in, size_operands
from gepass.targets.onnx.types import ValueType, numpy_dtype

Feeds = dict[str, NDArray[Any]]
Sizes = dict[Dim, int]
"""A value for each open size."""
_Draw = Callable[[np.dtype[Any]], Any]

_SPECIAL = (0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -2.0, 3.0, -3.0, 6.0, 2.5, -2.5, 100.0, -100.0)
_PERIOD = 65_521
"""A large sample repeats itself. A prime, so that no two rows are alike."""
_LEAST_ELEMENTS = 64
"""Small inputs get several samples of each kind, until they have seen this many values."""
_MOST_ELEMENTS_PAST_NUMBER = 1 << 21
_MOST_ELEMENTS_PAST_LENGTH = 1 << 14
"""Of a sample whose open size is above a constant, or only above a known size."""
_LONGEST_SIZE = 1 << 17


class Sample(NamedTuple):
    about: str
    feeds: Feeds
    finite: bool = True
    ill_conditioned: bool = False
    """Whether the last bits of the inputs may move the result by more than usual."""
    extreme: bool = False
    """Whether its values, or their products, may be past float16's range."""


class Sampler:
    def __init__(self, excerpt: Excerpt, original: ModelProto, replacement: ModelProto) -> None:
        """Where integers are divided, none is 0, or hardly a sample could be run.

        Attention exponentiates dot products, so even moderate values are ill-conditioned there.
        """
        inputs, ops = excerpt.inputs, {node.op_type for node in original.graph.node}
        self._types = {tensor.name: _with_rank(tensor, value) for tensor, value in inputs.items()}
        known = (dim for tensor in (*inputs, *excerpt.constants) for dim in tensor.shape or ())
        self._lengths = sorted({dim for dim in known if isinstance(dim, int)} - {0})
        added = () if excerpt.is_expansion else numbers_in(replacement)
        self._numbers = sorted(numbers_in(original).union(added))
        self._size_operands = size_operands(original) | size_operands(replacement)
        self._masks = attention_masks(original)
        self._divides, self._attends = excerpt.divides, "Attention" in ops
        # Stock has no one answer for an infinite query or key, or for quantising an infinity.
        is_for_finite = excerpt.is_expansion and ops & {"Attention", "DynamicQuantizeLinear"}
        self._unbounded = self._masks if is_for_finite else set(self._types)
        """The inputs that get infinities and NaN."""
        self._random = np.random.default_rng(0)
        dims = [
            *(dim for value in self._types.values() for dim in value.shape or ()),
            *(item for v in self._types.values() for item in v.items or () if item is not None),
        ]
        self._open: list[Dim] = [d for d in dict.fromkeys(dims) if d is None or isinstance(d, str)]
        self._typical = {
            dim: size
            for tensor in inputs
            for dim, size in zip(
                self._types[tensor.name].shape or (), tensor.typical_shape or (), strict=False
            )
            if isinstance(size, int) and not isinstance(dim, int)
        }

    def usual_sizes(self) -> Iterator[Sizes]:
        """Open sizes first all differ, which shows a swapped axis.

        But they may have to equal each other or a known size, or be as long as a filter.
        """
        first = dict(zip(self._open, count(3), strict=False))
        yield first
        if self._typical:
            yield first | self._typical
        for size in (4, 64, *reversed(self._lengths), 1) if self._open else ():
            yield dict(zip(self._open, repeat(size), strict=False))

    def elements(self, sizes: Sizes) -> int:
        return sum(math.prod(_shape(value, sizes)) for value in self._types.values())

    def samples(self, sizes: Sizes) -> Iterator[Sample]:
        """Each call gives the same ones."""
        random = self._random = np.random.default_rng(0)
        drawn = self._drawn(sizes)
        feeds = partial(self._feeds, sizes)

        def normal(scale: float) -> _Draw:
            return partial(self._normal, scale, drawn)

        def among(*values: float) -> _Draw:
            return lambda _: random.choice(values, drawn)

        for _ in range(-(-_LEAST_ELEMENTS // drawn)):
            ordinary = feeds(normal(1), (0, 2))
            yield Sample("ordinary values", ordinary)
            positive_values = feeds(lambda _: random.uniform(0.1, 8, drawn), (1, 9), 1)
            yield Sample("positive values", positive_values, ill_conditioned=self._attends)
            yield Sample("tiny values", feeds(normal(1e-3), (-1, 2)))
            yield Sample("large values", feeds(normal(30), (-8, 9)), ill_conditioned=True)
            round_values = feeds(among(*_SPECIAL), (-3, 4))
            yield Sample("round values", round_values, ill_conditioned=self._attends)
            for about, dtypes, draw in self._extremes(drawn):
                if changed := self._redrawn(ordinary, dtypes, draw):
                    yield Sample(about, ordinary | changed, ill_conditioned=True, extreme=True)
        yield Sample("zeros", feeds(among(0.0), (0, 1), 0))
        yield Sample("negative zeros", feeds(among(-0.0), (0, 1), 0))
        for name, array in ordinary.items():
            if array.size and self._types[name].items is None:
                yield from self._edges(name, ordinary)

    def resized(self, usual: Sizes) -> Iterator[Sample]:
        """Ordinary values, at the edge cases of the open sizes."""
        for sizes in self._edge_sizes(usual):
            made = self._feeds(sizes, partial(self._normal, 1, self._drawn(sizes)), (0, 2))
            shapes = ", ".join(str(list(array.shape)) for array in made.values())
            yield Sample(f"inputs of shape {shapes}", made)

    def _normal(self, scale: float, length: int, _: object) -> Any:
        return self._random.normal(0, scale, length)

    def _drawn(self, sizes: Sizes) -> int:
        largest = max((math.prod(_shape(v, sizes)) for v in self._types.values()), default=_PERIOD)
        return min(max(largest, 1), _PERIOD)

    def _feeds(
        self, sizes: Sizes, reals: _Draw, wholes: tuple[int, int], truth: float = 0.5
    ) -> Feeds:
        made, drawn = {}, self._drawn(sizes)
        for name, value in self._types.items():
            dtype = numpy_dtype(str(value.dtype))
            if value.dtype == "bool":
                values: NDArray[Any] = self._random.random(drawn) < truth
            elif "int" in dtype.name:
                least = max(wholes[0], 0) if "uint" in dtype.name else wholes[0]
                values = self._random.integers(least, wholes[1], drawn)
                values[values == 0] = self._divides
            else:
                values = reals(dtype)
            made[name] = np.resize(values.astype(dtype), _shape(value, sizes))
            for at, item in enumerate(value.items or ()):
                if item is not None:
                    made[name].flat[at] = sizes[item] if isinstance(item, str) else item
        return made

    def _extremes(self, drawn: int) -> Iterator[tuple[str, str, _Draw]]:
        """Each with the kind of the inputs that it is for."""
        random = self._random

        def signed(sizes: Any, dtype: np.dtype[Any]) -> Any:
            return sizes * random.choice([1] if dtype.kind == "u" else [1, -1], drawn)

        def offset(sign: int, dtype: np.dtype[Any]) -> Any:
            # In whole steps, so that no row's spread is by chance lost in its mean's rounding.
            mean, step = (1e4, 0.5) if dtype.itemsize > 2 else (300, 4)
            return sign * mean + step * np.round(random.normal(0, 3, drawn))

        def beyond(numbers: slice, factors: list[float], dtype: np.dtype[Any]) -> Any:
            most = _largest(dtype)
            within = [number for number in self._numbers if number < most / 1.01] or [1]
            sizes = random.choice(within[numbers], drawn) * random.choice(factors, drawn)
            sizes = np.minimum(sizes, most * 0.999)
            return signed(np.ceil(sizes) if dtype.kind in "iu" else sizes, dtype)

        def large_integers(dtype: np.dtype[Any]) -> Any:
            # Odd ones of every length, which no float with fewer digits can hold.
            most = min(int(np.iinfo(dtype).max), 2**63 - 1)
            shifts = random.integers(0, most.bit_length() * 2 // 3, drawn)
            return signed(random.integers(most // 2, most, drawn) >> shifts | 1, dtype)

        yield "huge values", "f", lambda _: random.normal(0, 3000, drawn)
        yield "values with a large mean", "f", partial(offset, 1)
        yield "values with a large negative mean", "f", partial(offset, -1)
        if self._numbers:
            yield "values around its constants", "fiu", partial(beyond, slice(None), [0.9, 1, 1.5])
            largest = slice(-1, None)
            yield "values beyond its constants", "fiu", partial(beyond, largest, [1.1, 2, 9])
        yield "large integers", "iu", large_integers

    def _redrawn(self, ordinary: Feeds, kinds: str, draw: _Draw) -> Feeds:
        return {
            name: np.resize(draw(array.dtype).astype(array.dtype), array.shape)
            for name, array in ordinary.items()
            if ("f" if array.dtype.name == "bfloat16" else array.dtype.kind) in kinds
            and array.dtype.itemsize >= (1 if array.dtype.kind in "iu" else 2)
            and name not in self._size_operands
            and self._types[name].items is None
        }

    def _edges(self, name: str, ordinary: Feeds) -> Iterator[Sample]:
        """One input at a time, so that a mask can be extreme while the scores are not."""

        def with_value(what: str, value: float, whole_row: bool) -> Sample:
            array = ordinary[name].copy()
            array.reshape(-1)[: array.shape[-1] if whole_row and array.ndim else 1] = value
            return Sample(f'{what} in "{name}"', ordinary | {name: array}, math.isfinite(value))

        dtype = ordinary[name].dtype
        if "float" in dtype.name and name in self._unbounded:
            yield with_value("a fully masked row (-inf)", -np.inf, True)
            yield with_value("a masked element (-inf)", -np.inf, False)
            yield with_value("an infinity", np.inf, False)
            yield with_value("a NaN", np.nan, False)
            if name in self._masks:
                yield with_value("a fully masked row (the lowest number)", -_largest(dtype), True)
        elif dtype.name == "bool":
            yield with_value("a fully masked row (false)", False, True)
            yield with_value("a fully masked row (true)", True, True)

    def _edge_sizes(self, usual: Sizes) -> Iterator[Sizes]:
        """Open sizes of 1, of 0 and above the constants: each alone, and all together."""
        budgets = dict.fromkeys(self._lengths, _MOST_ELEMENTS_PAST_LENGTH) | {
            int(n): _MOST_ELEMENTS_PAST_NUMBER for n in self._numbers if n == int(n)
        }
        groups = [[dim] for dim in usual] + [list(usual)] * (len(usual) > 1)
        for group in groups:
            yield usual | dict.fromkeys(group, 1)
            yield usual | dict.fromkeys(group, 0)
            for known, budget in sorted(budgets.items(), reverse=True):
                longer = usual | dict.fromkeys(group, known + 1)
                if known < _LONGEST_SIZE and self.elements(longer) <= budget:
                    yield longer
                    break


def _with_rank(tensor: Tensor, value: ValueType) -> ValueType:
    shape = tensor.typical_shape if value.shape is None else value.shape
    return value._replace(shape=("rows", "columns") if shape is None else shape)


def _shape(value: ValueType, sizes: Sizes) -> tuple[int, ...]:
    return tuple(dim if isinstance(dim, int) else sizes[dim] for dim in value.shape or ())


def _largest(dtype: np.dtype[Any]) -> float:
    if dtype.kind in "iu":
        return float(np.iinfo(dtype).max)
    return float(np.finfo(dtype).max) if dtype.kind == "f" else 3.38e38
