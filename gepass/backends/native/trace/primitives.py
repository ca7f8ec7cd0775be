"""The few primitives that every op is traced into."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from attrs import define, evolve, field

from gepass.ir import Tensor
from gepass.ir.sizes import Shape, Size, agree, concrete, is_one, product, same

if TYPE_CHECKING:
    from gepass.backends.native.formats.base import WeightFormat

FLOATS = ("float32", "float64")
INTEGERS = ("int32", "int64")
NUMBERS = FLOATS + INTEGERS
TYPES = (*NUMBERS, "bool")
HALVES = ("float16", "bfloat16")
BYTES = ("int8", "uint8")
STORED = (*TYPES, *HALVES, *BYTES)
"""Values of the narrow types are only moved and cast. Arithmetic is done in `TYPES`."""

_PREDICATES = frozenset({"eq", "ne", "lt", "le"})

AffineExpr = tuple[Size, tuple[tuple[int, Size], ...]]
"""Where a view reads one dimension of its source: a start, plus steps along its own dimensions."""

next_serial = itertools.count().__next__


class ShapeError(Exception):
    """The operands of a node do not go together, or only ONNX Runtime knows what they give."""


@define(eq=False)
class Value:
    dtype: str
    shape: Shape
    serial: int = field(init=False, factory=next_serial)
    """Greater than those of its sources."""
    size: Size = field(init=False)

    def __attrs_post_init__(self) -> None:
        self.size = product(self.shape)

    @property
    def sources(self) -> tuple[Value, ...]:
        return ()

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
class Feed(Value):
    position: int


@define(eq=False)
class Weight(Value):
    """A constant of the model that is too large to go into the code."""

    tensor: Tensor


@define(eq=False)
class Literal(Value):
    """One number in every position."""

    number: float


@define(eq=False)
class Ramp(Value):
    """Integers that follow from the shapes, and so stay out of the code. Its rank is 0 or 1."""

    start: Size
    step: Size = 0


@define(eq=False)
class Apply(Value):
    """A primitive on each element of operands that broadcast to its shape."""

    op: str
    operands: tuple[Value, ...]

    @property
    def sources(self) -> tuple[Value, ...]:
        return self.operands


@define(eq=False)
class Derived(Value):
    source: Value

    @property
    def sources(self) -> tuple[Value, ...]:
        return (self.source,)


@define(eq=False)
class View(Derived):
    index_map: tuple[AffineExpr, ...]


@define(eq=False)
class Reshape(Derived):
    pass


@define(eq=False)
class Reduce(Derived):
    """The `add`, `mul`, `max` or `min` of `axes`, which stay as ones. The last two skip NaN."""

    op: str
    axes: tuple[int, ...]


@define(eq=False)
class Scan(Derived):
    """The running sum along an axis."""

    axis: int


@define(eq=False)
class Rounded(Derived):
    """A matmul's left operand, rounded to int8 group by group, in the words that `format` reads."""

    format: WeightFormat


@define(eq=False)
class Update(Derived):
    """The memory of a feed, after `source` has been written into it at `start` along an axis."""

    position: int
    axis: int
    start: Size


@define(eq=False)
class Concat(Value):
    parts: tuple[Value, ...]
    axis: int

    @property
    def sources(self) -> tuple[Value, ...]:
        return self.parts


@define(eq=False)
class Lookup(Value):
    """The element of the flattened `table` at `offset` plus the position times `strides`.

    Whoever makes one keeps that within the table, whatever the data.
    """

    table: Value
    offset: Value
    strides: Shape

    @property
    def sources(self) -> tuple[Value, ...]:
        return self.table, self.offset


class Window(NamedTuple):
    """The columns that a convolution reads for column n: n + tap * dilation - padding."""

    taps: int = 1
    dilation: int = 1
    padding: Size = 0


@define(eq=False)
class Contraction(Value):
    """Sums of products along K. Its operands have equal batches."""

    left: Value
    right: Value

    @property
    def sources(self) -> tuple[Value, ...]:
        return self.left, self.right


@define(eq=False)
class MatMul(Contraction):
    """[..., M, K] times [..., K, N]. `left` has been through the format's prologue."""

    format: WeightFormat


@define(eq=False)
class Convolution(Contraction):
    """Kernels [..., M, K * taps] over channels [..., K, length], which are 0 past their edges."""

    window: Window


def broadcast(first: Sequence[Size], second: Sequence[Size]) -> Shape:
    extra = len(first) - len(second)
    if extra < 0:
        first, second, extra = second, first, -extra
    sizes = list(first)
    for axis, size in enumerate(second, extra):
        if is_one(sizes[axis]):
            sizes[axis] = size
        elif is_one(size) or agree(size, sizes[axis]) or agree(size, 1):
            continue
        elif agree(sizes[axis], 1):
            sizes[axis] = size
        else:
            raise ShapeError(f"the shapes {list(first)} and {list(second)} do not broadcast")
    return tuple(sizes)


def is_broadcast(size: Size, result: Size) -> bool:
    """Whether an operand's dimension is read at 0 throughout. `broadcast` has left the guards."""
    return is_one(size) or concrete(size) != concrete(result)


def apply(op: str, *operands: Value | float, dtype: str | None = None) -> Value:
    """A plain number takes the type of the last operand that has one."""
    like = [operand for operand in operands if isinstance(operand, Value)][-1]
    values = tuple([x if isinstance(x, Value) else Literal(like.dtype, (), x) for x in operands])
    shape = values[0].shape
    for value in values[1:]:
        shape = broadcast(shape, value.shape)
    return Apply(dtype or ("bool" if op in _PREDICATES else like.dtype), shape, op, values)


def cast(value: Value, dtype: str) -> Value:
    if value.dtype == dtype:
        return value
    if value.dtype in (*HALVES, "uint8"):
        wide = "int32" if value.dtype == "uint8" else "float32"
        if isinstance(value, Literal):
            return cast(Literal(wide, value.shape, value.number), dtype)
        return cast(apply(f"from_{value.dtype}", value, dtype=wide), dtype)
    if dtype in HALVES:
        return narrow_form(value, dtype) or apply(
            f"to_{dtype}", cast(value, "float32"), dtype=dtype
        )
    return apply("cast", value, dtype=dtype)


def narrow_form(value: Value, *dtypes: str) -> Value | None:
    """The same numbers in one of these types, if they were only widened from it and moved."""
    if isinstance(value, View | Reshape) and (source := narrow_form(value.source, *dtypes)):
        return evolve(value, dtype=source.dtype, source=source)
    if isinstance(value, Apply) and value.op in [f"from_{dtype}" for dtype in dtypes]:
        return value.operands[0]
    return None


def clamp(x: Value, low: Value | float, high: Value | float) -> Value:
    raised = where(x < low, low, x)
    return where(raised > high, high, raised)


def where(condition: Value, chosen: Value | float, otherwise: Value | float) -> Value:
    return apply("select", condition, chosen, otherwise)


def not_finite(value: Value) -> Value:
    return apply("not", apply("abs", value) < math.inf)


def count(size: Size) -> Value:
    return Ramp("int64", (), size)


def positions(size: Size) -> Value:
    return Ramp("int64", (size,), 0, 1)


def along(dim: int | None, step: Size = 1, start: Size = 0) -> AffineExpr:
    return start, () if dim is None else ((dim, step),)


def view(source: Value, shape: Sequence[Size], index_map: Iterable[AffineExpr]) -> Value:
    if isinstance(source, Literal):
        return Literal(source.dtype, tuple(shape), source.number)
    return View(source.dtype, tuple(shape), source, tuple(index_map))


def crop(source: Value, ranges: dict[int, tuple[Size, Size, Size]]) -> Value:
    """`ranges` gives the start, step and new size of some axes."""
    spans = [ranges.get(axis, (0, 1, size)) for axis, size in enumerate(source.shape)]
    index_map = [along(axis, step, start) for axis, (start, step, _) in enumerate(spans)]
    return view(source, [size for _, _, size in spans], index_map)


def permute(source: Value, order: Sequence[int]) -> Value:
    index_map = [along(order.index(axis)) for axis in range(len(order))]
    return view(source, [source.shape[axis] for axis in order], index_map)


def transposed(matrices: Value) -> Value:
    rank = len(matrices.shape)
    return permute(matrices, [*range(rank - 2), rank - 1, rank - 2])


def broadcast_to(source: Value, shape: Sequence[Size]) -> Value:
    """`source` in a shape that it broadcasts to."""
    if len(shape) == len(source.shape) and all(map(same, shape, source.shape)):
        return source
    own = enumerate(source.shape, len(shape) - len(source.shape))
    index_map = [along(None if is_broadcast(size, shape[axis]) else axis) for axis, size in own]
    return view(source, shape, index_map)


def reshape(source: Value, shape: Sequence[Size]) -> Value:
    if product(shape) != source.size:
        raise ShapeError(f"the shape {list(source.shape)} cannot become {list(shape)}")
    if isinstance(source, Reshape):
        source = source.source
    if len(shape) == len(source.shape) and all(map(same, shape, source.shape)):
        return source
    if isinstance(source, Literal):
        return Literal(source.dtype, tuple(shape), source.number)
    return Reshape(source.dtype, tuple(shape), source)


def flat(value: Value) -> Value:
    """A value with the same elements in the same order."""
    return value.source if isinstance(value, Reshape) else value


def resized(shape: Shape, axis: int, *sizes: Size) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def concat(parts: Sequence[Value], axis: int) -> Value:
    """The parts must agree in their other sizes."""
    filled = tuple([part for part in parts if part.shape[axis]]) or (parts[0],)
    if len(filled) == 1:
        return filled[0]
    shape = resized(filled[0].shape, axis, sum([part.shape[axis] for part in filled]))
    return Concat(parts[0].dtype, shape, filled, axis)


def pad(source: Value, axis: int, before: Size, after: Size, filler: Value | None = None) -> Value:
    fill = Literal(source.dtype, (), 0) if filler is None else filler
    first, last = (
        broadcast_to(fill, resized(source.shape, axis, size)) for size in (before, after)
    )
    return concat([first, source, last], axis)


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
    shape = tuple([1 if axis in chosen else size for axis, size in enumerate(source.shape)])
    if not source.size:
        return Literal(source.dtype, shape, identity(op, source.dtype))
    looped = tuple([axis for axis in sorted(chosen) if not is_one(source.shape[axis])])
    return Reduce(source.dtype, shape, source, op, looped) if looped else source


def ancestry(values: Iterable[Value]) -> list[Value]:
    """The values and all that they are made from, sources first."""
    pending = list(values)
    found = set(pending)
    while pending:
        for source in pending.pop().sources:
            if source not in found:
                found.add(source)
                pending.append(source)
    return sorted(found, key=lambda value: value.serial)


def is_constant(*values: Value) -> bool:
    """Whether they are the same in every launch."""
    return all(map(is_fixed, ancestry(values)))


def is_fixed(value: Value) -> bool:
    """Whether it is constant if its sources are."""
    numbers = list(value.shape)
    if isinstance(value, View):
        numbers += [
            size for start, steps in value.index_map for size in (start, *dict(steps).values())
        ]
    elif isinstance(value, Ramp):
        numbers += value.start, value.step
    elif isinstance(value, Convolution):
        numbers.append(value.window.padding)
    elif isinstance(value, Feed | Update):
        return False
    return all(isinstance(number, int) for number in numbers)
