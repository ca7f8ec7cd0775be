"""The bin around a launch's shapes. The bins of one policy do not overlap."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence

from gepass.engines.executable import Bin, Ranges, Sizes
from gepass.ir import Shape, Tensor
from gepass.ir.plan import Bins


def bin_around(shapes: Sequence[Sizes | None], feeds: Sequence[Tensor], policy: Bins) -> Bin:
    """`shapes` has None for a value that is no array. Fixed dimensions stay exact."""
    pairs = zip(shapes, feeds, strict=True)
    return Bin(tuple(None if s is None else _ranges(s, feed.shape, policy) for s, feed in pairs))


def _ranges(sizes: Sizes, dims: Shape | None, policy: Bins) -> Ranges:
    if dims is None or len(dims) != len(sizes):
        dims = (None,) * len(sizes)
    return tuple(
        (size, size) if size == dim else _widen(size, policy)
        for size, dim in zip(sizes, dims, strict=True)
    )


def _widen(size: int, policy: Bins) -> tuple[int, int | None]:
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
