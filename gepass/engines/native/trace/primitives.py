"""The few primitives that every op is traced into, with the shapes of one launch."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from attrs import define, field

from gepass.engines.executable import Sizes

FLOATS = ("float32", "float64")
INTEGERS = ("int32", "int64")
NUMBERS = FLOATS + INTEGERS
TYPES = (*NUMBERS, "bool")

_PREDICATES = frozenset({"eq", "ne", "lt", "le"})


class _One(int):
    pass


ONE = _One(1)
"""A dimension that is 1 in every launch, and so needs no loop.

A dimension that only happens to be 1 keeps its loop, so that it gets the same code as other sizes.
"""

Pick = tuple[int | None, int, int]
"""How a view reads one dimension of its source: its own dimension, the step, and the start."""


class ShapeError(Exception):
    """The operands of a node do not go together."""


@define(eq=False)
class Value:
    dtype: str
    shape: Sizes
    depth: int = field(default=0, kw_only=True)
    """The longest chain of values behind it, up to the ones that are read from memory."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __add__(self, other: Value | float) -> Value:
        return apply("add", self, other)

    def __sub__(self, other: Value | float) -> Value:
        return apply("sub", self, other)

    def __mul__(self, other: Value | float) -> Value:
        return apply("mul", self, other)

    def __truediv__(self, other: Value | float) -> Value:
        return apply("div", self, other)

    def __neg__(self) -> Value:
        return apply("neg", self)

    def __lt__(self, other: Value | float) -> Value:
        return apply("lt", self, other)

    def __gt__(self, other: Value | float) -> Value:
        return apply("lt", other, self)


@define(eq=False)
class Input(Value):
    """A feed or a constant."""

    slot: int


@define(eq=False)
class Literal(Value):
    """One number in every position."""

    number: float


@define(eq=False)
class Count(Value):
    """A number that follows from the shapes, and so stays out of the code."""

    number: int


@define(eq=False)
class Apply(Value):
    """A primitive on each element of operands that broadcast to its shape."""

    op: str
    operands: tuple[Value, ...]


@define(eq=False)
class View(Value):
    source: Value
    picks: tuple[Pick, ...]


@define(eq=False)
class Reshape(Value):
    source: Value


@define(eq=False)
class Concat(Value):
    parts: tuple[Value, ...]
    axis: int


@define(eq=False)
class Reduce(Value):
    """The `add`, `mul`, `max` or `min` of `axes`, which stay as ones. The last two skip NaN."""

    op: str
    source: Value
    axes: tuple[int, ...]


@define(eq=False)
class Stored(Value):
    """A value that goes through memory, to bound the size of the expressions on either side."""

    source: Value


MAX_DEPTH = 64


def _bounded(value: Value, sources: Iterable[Value]) -> Value:
    value.depth = 1 + max([source.depth for source in sources])
    return value if value.depth < MAX_DEPTH else Stored(value.dtype, value.shape, value)


def broadcast(first: Sizes, second: Sizes) -> Sizes:
    extra = len(first) - len(second)
    if extra < 0:
        first, second, extra = second, first, -extra
    sizes = list(first)
    for axis, size in enumerate(second, extra):
        if sizes[axis] == 1 and size is not ONE:
            sizes[axis] = size
        elif size != 1 and size != sizes[axis]:
            raise ShapeError(f"the shapes {list(first)} and {list(second)} do not broadcast")
    return tuple(sizes)


def apply(op: str, *operands: Value | float, dtype: str | None = None) -> Value:
    """A plain number takes the type of the last operand that has one."""
    like = [operand for operand in operands if isinstance(operand, Value)][-1]
    values = tuple([x if isinstance(x, Value) else Literal(like.dtype, (), x) for x in operands])
    shape = values[0].shape
    for value in values[1:]:
        shape = broadcast(shape, value.shape)
    dtype = dtype or ("bool" if op in _PREDICATES else like.dtype)
    return _bounded(Apply(dtype, shape, op, values), values)


def cast(value: Value, dtype: str) -> Value:
    return value if value.dtype == dtype else apply("cast", value, dtype=dtype)


def where(condition: Value, chosen: Value | float, otherwise: Value | float) -> Value:
    return apply("select", condition, chosen, otherwise)


def view(source: Value, shape: Sequence[int], picks: Iterable[Pick]) -> Value:
    return _bounded(View(source.dtype, tuple(shape), source, tuple(picks)), [source])


def crop(source: Value, ranges: dict[int, tuple[int, int, int]]) -> Value:
    """`ranges` gives the start, step and new size of some axes."""
    spans = [ranges.get(axis, (0, 1, size)) for axis, size in enumerate(source.shape)]
    picks = [(axis, step, start) for axis, (start, step, _) in enumerate(spans)]
    return view(source, [size for _, _, size in spans], picks)


def reshape(source: Value, shape: Sequence[int]) -> Value:
    if math.prod(shape) != source.size:
        raise ShapeError(f"the shape {list(source.shape)} cannot become {list(shape)}")
    if isinstance(source, Reshape):
        source = source.source
    if isinstance(source, Input):
        return Input(source.dtype, tuple(shape), source.slot)
    return _bounded(Reshape(source.dtype, tuple(shape), source), [source])


def concat(parts: Sequence[Value], axis: int, shape: Sequence[int]) -> Value:
    filled = tuple(part for part in parts if part.size)
    return _bounded(Concat(parts[0].dtype, tuple(shape), filled, axis), parts)


def identity(op: str, dtype: str) -> float:
    """What a reduction of nothing gives."""
    if op in ("add", "mul"):
        return op == "mul"
    if dtype == "bool":
        return op == "min"
    limit = {"int32": 2**31, "int64": 2**63}.get(dtype, math.inf)
    return -limit if op == "max" else limit - 1


def reduce(op: str, source: Value, axes: Iterable[int]) -> Value:
    chosen = set(axes)
    shape = tuple([ONE if axis in chosen else size for axis, size in enumerate(source.shape)])
    if not source.size:
        return Literal(source.dtype, shape, identity(op, source.dtype))
    looped = tuple([axis for axis in sorted(chosen) if source.shape[axis] is not ONE])
    if not looped:
        return source
    return _bounded(Reduce(source.dtype, shape, op, source, looped), [source])
