"""How shapes are generalised to a bin, and which bin fits them most tightly."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Hashable, Sequence
from fractions import Fraction

from attrs import frozen

from gepass.engines.tasks import Bin, Ranges, Sizes
from gepass.ir import Shape
from gepass.ir.plan import Bins

Range = tuple[int, int | None]


@frozen
class Shapes:
    """What one launch needs of a binary."""

    logical: tuple[Sizes | None, ...]
    """One entry per feed; None for a value that is no array."""
    storage: tuple[Sizes, ...] = ()
    variant: Hashable = None


def fits(bin: Bin, shapes: Shapes) -> bool:
    return (
        bin.variant == shapes.variant
        and _all_within(shapes.logical, bin.ranges)
        and _all_within(shapes.storage, bin.storage_ranges)
    )


def looseness(bin: Bin) -> tuple[int, int]:
    """Orders bins, the tightest first: by unbounded dimensions, then by the shapes they hold."""
    ranges = [r for entry in (*bin.ranges, *bin.storage_ranges) for r in entry or ()]
    widths = [greatest - least + 1 for least, greatest in ranges if greatest is not None]
    return len(ranges) - len(widths), math.prod(widths)


def exact_bin(shapes: Shapes) -> Bin:
    return generalise(shapes, [None] * len(shapes.logical), "exact")


def generalise(shapes: Shapes, declared: Sequence[Shape | None], policy: Bins) -> Bin:
    """The bin around `shapes`. Dimensions that the graph fixes stay exact."""
    logical: list[Ranges | None] = []
    shrink = grow = Fraction(1)
    for sizes, dims in zip(shapes.logical, declared, strict=True):
        if sizes is None:
            logical.append(None)
            continue
        if dims is None or len(dims) != len(sizes):
            dims = (None,) * len(sizes)
        ranges = [
            (n, n) if n == dim else _widen(n, policy) for n, dim in zip(sizes, dims, strict=True)
        ]
        logical.append(tuple(ranges))
        for size, (least, greatest) in zip(sizes, ranges, strict=True):
            if size and greatest is not None:
                shrink, grow = shrink * least / size, grow * greatest / size

    # A storage dimension is often a product of logical ones. Given only the policy's own steps,
    # it would cut each logical bin in two.
    def widen_storage(size: int) -> Range:
        least, greatest = _widen(size, policy)
        if greatest is not None:
            greatest = max(greatest, math.ceil(size * grow))
        return min(least, math.floor(size * shrink)), greatest

    storage = tuple(tuple(map(widen_storage, sizes)) for sizes in shapes.storage)
    return Bin(tuple(logical), storage, shapes.variant)


def _widen(size: int, policy: Bins) -> Range:
    if policy == "any":
        return 0, None
    if policy == "exact":
        return size, size
    if policy == "pow2":
        greatest = 1 << (size - 1).bit_length()
        return (0, 2) if size <= 2 else (greatest // 2 + 1, greatest)
    bounds = sorted(policy)
    position = bisect_left(bounds, size)
    least = bounds[position - 1] + 1 if position else 0
    return least, bounds[position] if position < len(bounds) else None


def _all_within(shapes: Sequence[Sizes | None], entries: Sequence[Ranges | None]) -> bool:
    return len(shapes) == len(entries) and all(map(_within, shapes, entries))


def _within(sizes: Sizes | None, ranges: Ranges | None) -> bool:
    if sizes is None or ranges is None:
        return sizes is None and ranges is None
    return len(sizes) == len(ranges) and all(
        least <= size and (greatest is None or size <= greatest)
        for size, (least, greatest) in zip(sizes, ranges, strict=True)
    )
