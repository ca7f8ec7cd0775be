"""Positions in a value as affine functions of loop axes, and how they pass through views."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import define, frozen

from gepass.engines.executable import Sizes
from gepass.engines.native.trace.primitives import ONE, Concat, Value, View


@define(eq=False)
class Axis:
    size: int


Terms = tuple[tuple[Axis, int], ...]
Form = tuple[int, Terms]
"""An offset, plus a multiple of each of some axes."""
Index = tuple[Form, ...]
"""A form for each dimension of a value."""

ZERO: Form = (0, ())


@define
class Refine(Exception):
    """The index would be affine if `axis` were two loops, the inner of `size` steps."""

    axis: Axis
    size: int


@define
class Cut(Exception):
    """The index would stay in one part of a Concat if the loop over `axis` ended at `position`."""

    axis: Axis
    position: int


@frozen
class Domain:
    """Loops, outermost first, and the position in a value that they stand for."""

    axes: tuple[Axis, ...]
    index: Index

    @classmethod
    def over(cls, shape: Sequence[int]) -> Domain:
        axes = [None if size is ONE else Axis(size) for size in shape]
        index = [ZERO if axis is None else (0, ((axis, 1),)) for axis in axes]
        return cls(tuple([axis for axis in axes if axis is not None]), tuple(index))

    def refined(self, axis: Axis, size: int) -> Domain:
        return self._replaced(axis, 0, ((Axis(axis.size // size), size), (Axis(size), 1)))

    def between(self, axis: Axis, start: int, stop: int) -> Domain:
        return self._replaced(axis, start, ((Axis(stop - start), 1),) if stop - start > 1 else ())

    def _replaced(self, old: Axis, start: int, new: Terms) -> Domain:
        index = []
        for offset, terms in self.index:
            step = dict(terms).get(old, 0)
            kept = tuple([term for term in terms if term[0] is not old])
            index.append((offset + start * step, kept + _scaled(new, step) if step else kept))
        at = self.axes.index(old)
        axes = (*self.axes[:at], *[axis for axis, _ in new], *self.axes[at + 1 :])
        return Domain(axes, tuple(index))


def _scaled(terms: Terms, factor: int) -> Terms:
    return terms if factor == 1 else tuple([(axis, step * factor) for axis, step in terms])


def reach(offset: int, terms: Terms) -> tuple[int, int]:
    """The least and greatest value of a form."""
    least = greatest = offset
    for axis, step in terms:
        if step > 0:
            greatest += step * (axis.size - 1)
        else:
            least += step * (axis.size - 1)
    return least, greatest


def flattened(shape: Sequence[int], index: Sequence[Form]) -> Form:
    """The position counted in elements, in C order."""
    total, stride = 0, 1
    flat: Terms = ()
    for size, (offset, terms) in zip(reversed(shape), reversed(index), strict=True):
        total += offset * stride
        flat = _scaled(terms, stride) + flat
        stride *= size
    return total, flat


def through_broadcast(result: Value, operand: Value, index: Index) -> Index:
    extra = len(index) - len(operand.shape)
    return tuple(
        [
            ZERO if size is ONE or size != result.shape[dim] else index[dim]
            for dim, size in enumerate(operand.shape, extra)
        ]
    )


def through_view(view: View, index: Index) -> Index:
    forms = []
    for size, (dim, step, start) in zip(view.source.shape, view.picks, strict=True):
        offset, terms = ZERO if dim is None or size is ONE else index[dim]
        forms.append((start + offset * step, _scaled(terms, step)))
    return tuple(forms)


def through_concat(concat: Concat, index: Index) -> tuple[Value, Index] | None:
    """The part that is read and the index in it, or None if no `Cut` would make it one part."""
    dim = concat.axis
    offset, terms = index[dim]
    least, greatest = reach(offset, terms)
    end = 0
    for part in concat.parts:
        start, end = end, end + part.shape[dim]
        if greatest < end:
            moved = (*index[:dim], (offset - start, terms), *index[dim + 1 :])
            return part, through_broadcast(part, part, moved)
        if least < end:
            break
    axis, step = max((term for term in terms if term[0].size > 1), key=lambda term: abs(term[1]))
    if step > 0:
        position = -(-(end - least) // step)
        if position < axis.size and greatest - step * (axis.size - position) < end:
            raise Cut(axis, position)
    return None


def through_reshape(shape: Sizes, source: Sizes, index: Index) -> Index | None:
    """The index in the source, or None if no `Refine` would make it affine."""
    dims = [dim for dim, size in enumerate(shape) if size is not ONE]
    source_dims = [dim for dim, size in enumerate(source) if size is not ONE]
    forms = [ZERO] * len(source)
    while dims and source_dims:
        # The fewest trailing dimensions on each side that hold the same elements.
        block, source_block = [dims.pop()], [source_dims.pop()]
        held, source_held = shape[block[0]], source[source_block[0]]
        while held != source_held:
            if held < source_held:
                block.insert(0, dims.pop())
                held *= shape[block[0]]
            else:
                source_block.insert(0, source_dims.pop())
                source_held *= source[source_block[0]]
        flat = flattened([shape[dim] for dim in block], [index[dim] for dim in block])
        digits = _digits(flat, [source[dim] for dim in source_block])
        if digits is None:
            return None
        for dim, digit in zip(source_block, digits, strict=True):
            forms[dim] = digit
    return tuple(forms)


def _digits(flat: Form, sizes: list[int]) -> list[Form] | None:
    """The inverse of `flattened`."""
    digits: list[Form] = []
    offset, terms = flat
    for size in reversed(sizes[1:]):
        own = tuple([term for term in terms if term[1] % size])
        for axis, step in own:
            inner, uneven = divmod(size, abs(step))
            if not uneven and axis.size > inner and axis.size % inner == 0:
                raise Refine(axis, inner)
        offset, digit = divmod(offset, size)
        least, greatest = reach(digit, own)
        if least < 0 or greatest >= size:
            return None
        digits.append((digit, own))
        terms = tuple([(axis, step // size) for axis, step in terms if not step % size])
    return [(offset, terms), *reversed(digits)]
