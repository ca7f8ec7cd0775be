"""Positions in a value as affine functions of loop axes, and how they pass through views."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from attrs import define, frozen

from gepass.backends.native.trace.primitives import Concat, Value, View, is_broadcast
from gepass.ir.sizes import Shape, Size, agree, concrete, is_one, quotient, same


@define(eq=False)
class Axis:
    size: Size


Terms = tuple[tuple[Axis, Size], ...]
Affine = tuple[Size, Terms]
"""An offset, plus a multiple of each of some axes."""
Index = tuple[Affine, ...]
"""An affine expression for each dimension of a value."""

ZERO: Affine = (0, ())


@frozen
class Split:
    """The index would be affine if `axis` were two loops, the inner of `size` steps."""

    axis: Axis
    size: Size


@frozen
class Partition:
    """The index would stay in one part of a Concat if the loop over `axis` ended at `position`."""

    axis: Axis
    position: Size


@frozen
class Domain:
    """Loops, outermost first, and the position in a value that they stand for."""

    axes: tuple[Axis, ...]
    index: Index

    @classmethod
    def over(cls, shape: Sequence[Size]) -> Domain:
        axes = [None if is_one(size) else Axis(size) for size in shape]
        index = [ZERO if axis is None else (0, ((axis, 1),)) for axis in axes]
        return cls(tuple([axis for axis in axes if axis is not None]), tuple(index))

    @classmethod
    def by_rows(cls, shape: Sequence[Size], axes: int = 1) -> Domain:
        """The last `axes` dimensions have a loop even if they are 1."""
        outer, last = cls.over(shape[:-axes]), [Axis(size) for size in shape[-axes:]]
        forms = [ZERO if is_one(axis.size) else (0, ((axis, 1),)) for axis in last]
        return cls((*outer.axes, *last), (*outer.index, *forms))

    def split(self, split: Split) -> Domain:
        axis, size = split.axis, split.size
        if axis not in self.axes:
            return self
        return self._replaced(axis, 0, ((Axis(axis.size // size), size), (Axis(size), 1)))

    def partitioned(self, at: Partition) -> tuple[Domain, Domain]:
        first = self._between(at.axis, 0, at.position)
        return first, self._between(at.axis, at.position, at.axis.size)

    def _between(self, axis: Axis, start: Size, stop: Size) -> Domain:
        return self._replaced(
            axis, start, () if is_one(stop - start) else ((Axis(stop - start), 1),)
        )

    def _replaced(self, old: Axis, start: Size, new: Terms) -> Domain:
        index = []
        for offset, terms in self.index:
            step = dict(terms).get(old, 0)
            kept = tuple([term for term in terms if term[0] is not old])
            index.append((offset + start * step, kept + _scaled(new, step)))
        at = self.axes.index(old)
        axes = (*self.axes[:at], *[axis for axis, _ in new], *self.axes[at + 1 :])
        return Domain(axes, tuple(index))


def _scaled(terms: Terms, factor: Size) -> Terms:
    if isinstance(factor, int) and factor in (0, 1):
        return terms * factor
    return tuple([(axis, step * factor) for axis, step in terms])


def reach(offset: Size, terms: Terms) -> tuple[Size, Size]:
    """The least and greatest value of an affine expression."""
    least = greatest = offset
    for axis, step in terms:
        if step > 0:
            greatest += step * (axis.size - 1)
        else:
            least += step * (axis.size - 1)
    return least, greatest


def strides_of(shape: Shape) -> Shape:
    strides: list[Size] = [1]
    for size in shape[:0:-1]:
        strides.append(strides[-1] * size)
    return tuple(strides[: len(shape)][::-1])


def combined(start: Size, forms: Iterable[tuple[Affine, Size]]) -> Affine:
    """`start` plus multiples of affine expressions."""
    steps: dict[Axis, Size] = {}
    for (offset, terms), factor in forms:
        start += offset * factor
        for axis, step in _scaled(terms, factor):
            steps[axis] = steps[axis] + step if axis in steps else step
    return start, tuple([term for term in steps.items() if not same(term[1], 0)])


def flattened(shape: Shape, index: Sequence[Affine]) -> Affine:
    """The position counted in elements, in C order."""
    return combined(0, zip(index, strides_of(shape), strict=True))


def through_broadcast(result: Value, operand: Value, index: Index) -> Index:
    extra = len(index) - len(operand.shape)
    return tuple(
        [
            ZERO if is_broadcast(size, result.shape[dim]) else index[dim]
            for dim, size in enumerate(operand.shape, extra)
        ]
    )


def through_view(view: View, index: Index) -> Index:
    return tuple(
        [
            combined(start, [(index[dim], step) for dim, step in steps])
            for start, steps in view.index_map
        ]
    )


def through_concat(concat: Concat, index: Index) -> tuple[Value, Index] | Partition | None:
    """The part that is read and the index in it, or None if no `Partition` makes it one part."""
    dim = concat.axis
    offset, terms = index[dim]
    least, greatest = reach(offset, terms)
    end: Size = 0
    for part in concat.parts:
        start, end = end, end + part.shape[dim]
        if greatest < end:
            moved = (*index[:dim], (offset - start, terms), *index[dim + 1 :])
            return part, through_broadcast(part, part, moved)
        if least < end:
            break
    axis, step = max(terms, key=lambda term: (concrete(term[0].size) > 1, abs(concrete(term[1]))))
    if step > 0:
        position = -((least - end) // step)
        if position < axis.size and greatest - step * (axis.size - position) < end:
            return Partition(axis, position)
    return None


def through_reshape(shape: Shape, source: Shape, index: Index) -> Index | Split | None:
    """The index in the source, or None if no `Split` would make it affine."""
    dims = [dim for dim, size in enumerate(shape) if not is_one(size)]
    source_dims = [dim for dim, size in enumerate(source) if not is_one(size)]
    forms = [ZERO] * len(source)
    while dims and source_dims:
        # The fewest trailing dimensions on each side that hold the same elements.
        block, source_block = [dims.pop()], [source_dims.pop()]
        held, source_held = shape[block[0]], source[source_block[0]]
        while not same(held, source_held):
            if dims and quotient(source_held, held) is not None:
                smaller = True
            elif source_dims and quotient(held, source_held) is not None:
                smaller = False
            elif agree(held, source_held):
                break
            else:
                smaller = concrete(held) < concrete(source_held)
            if smaller:
                block.insert(0, dims.pop())
                held *= shape[block[0]]
            else:
                source_block.insert(0, source_dims.pop())
                source_held *= source[source_block[0]]
        flat = flattened(tuple([shape[dim] for dim in block]), [index[dim] for dim in block])
        digits = _digits(flat, [source[dim] for dim in source_block])
        if not isinstance(digits, list):
            return digits
        for dim, digit in zip(source_block, digits, strict=True):
            forms[dim] = digit
    return tuple(forms)


def _digits(flat: Affine, sizes: list[Size]) -> list[Affine] | Split | None:
    """The inverse of `flattened`."""
    digits: list[Affine] = []
    offset, terms = flat
    for size in reversed(sizes[1:]):
        carried = [(axis, quotient(step, size)) for axis, step in terms]
        own = tuple([term for term, (_, rest) in zip(terms, carried, strict=True) if rest is None])
        for axis, step in own:
            inner = quotient(size, abs(step))
            outer = None if inner is None else quotient(axis.size, inner)
            if not (inner is None or outer is None or is_one(inner) or is_one(outer)):
                return Split(axis, inner)
        whole = offset // size if isinstance(size, int) else quotient(offset, size)
        offset, digit = (0, offset) if whole is None else (whole, offset - whole * size)
        least, greatest = reach(digit, own)
        if least < 0 or greatest >= size:
            return None
        digits.append((digit, own))
        terms = tuple([(axis, rest) for axis, rest in carried if rest is not None])
    return [(offset, terms), *reversed(digits)]
