"""Inputs of many sizes. A bundle cannot trace again, so it holds a program for each kind."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterator, Mapping

import numpy as np

from gepass.engines.executable import Value
from gepass.ir import Graph, Tensor
from gepass.verify.decoders import cache_axis, head_sizes

_PAST, _TOTAL = object(), object()
_USUAL = 16
_LADDER = (2, 3, 4, 7, 8, 32, 33, 64, 128, 256, 512, 2048)
_MOST_COMBINED = 4
"""Dimensions of which every combination of sizes is tried."""

_Axes = dict[str, dict[int, Hashable]]
"""For each input, the dimension that each of its dynamic axes stands for."""


def varied(
    graph: Graph, given: Mapping[str, Value], most_elements: int
) -> Iterator[dict[str, Value]]:
    """`given` first. Code differs mostly by which sizes are 0 or 1, so those are combined."""
    yield dict(given)
    axes, tokens = _dynamic_axes(
        [t for t in graph.inputs if isinstance(given.get(t.name), np.ndarray)]
    )
    sizes = {dim: given[name].shape[axis] for name in axes for axis, dim in axes[name].items()}
    sizes.pop(_TOTAL, None)
    usual = {dim: size if size > 3 else _USUAL for dim, size in sizes.items()}
    small = {dim: (1, 0) if dim is _PAST else (1,) for dim in sizes}
    choices = [[(dim, size) for size in (usual[dim], *small[dim])] for dim in sizes]
    corners = [dict(each) for each in itertools.product(*choices[:_MOST_COMBINED])]
    corners = [usual | corner for corner in corners]
    corners += [usual | {dim: size} for dim in [*sizes][_MOST_COMBINED:] for size in small[dim]]
    scalars = (x for x in given.values() if np.ndim(x) == 0 and np.asarray(x).dtype.kind == "i")
    counts = [int(x) for x in scalars if 0 < x <= max(_LADDER)]  # A size may have to equal one.
    steps = [
        corner | {dim: size}
        for size in (*_LADDER, *counts)
        for corner in corners
        for dim in sizes
        if corner[dim] > 1
    ]
    seen = set()
    for chosen in (*corners, *steps):
        chosen[_TOTAL] = chosen.get(_PAST, 0) + chosen.get(tokens, 1)
        shapes = {
            name: tuple(
                chosen[own[at]] if at in own else n for at, n in enumerate(given[name].shape)
            )
            for name, own in axes.items()
        }
        key, largest = tuple(shapes.values()), max(map(math.prod, shapes.values()), default=0)
        if key not in seen and (largest <= most_elements or chosen in corners):
            seen.add(key)
            yield {**given, **{name: np.resize(given[name], shapes[name]) for name in shapes}}


def _dynamic_axes(inputs: list[Tensor]) -> tuple[_Axes, Hashable]:
    """And the dimension of a decoder's new tokens, which its mask spans with the cached ones."""
    axes: _Axes = {
        t.name: {at: dim or at for at, dim in enumerate(t.shape or ()) if not isinstance(dim, int)}
        for t in inputs
    }
    caches = {t: axis for t in inputs if (axis := cache_axis(t)) is not None}
    masks = [t for t in inputs if "mask" in t.name.lower() and t not in caches and t.rank]
    tokens = [t for t in inputs if t not in caches and t not in masks and (t.rank or 0) > 1]
    for cache, axis in caches.items():
        fixed = head_sizes(cache).keys() - {0}
        axes[cache.name] = {at: dim for at, dim in axes[cache.name].items() if at not in fixed}
        axes[cache.name][axis] = _PAST
    if not caches or not tokens:
        return axes, None
    foreign = {dim for t in tokens[1:] for dim in axes[t.name].values()}
    foreign -= set(axes[tokens[0].name].values())
    for mask in masks:
        if (last := (mask.rank or 0) - 1) in axes[mask.name] and axes[mask.name][
            last
        ] not in foreign:
            axes[mask.name][last] = _TOTAL
    return axes, axes[tokens[0].name].get(1)
