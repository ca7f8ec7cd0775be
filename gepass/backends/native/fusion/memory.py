"""Decides which values go through memory. All others are computed where they are used."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gepass.backends.native.cpu import Cpu
from gepass.backends.native.formats import FLOAT32
from gepass.backends.native.fusion.contractions import (
    Attention,
    DirectConvolution,
    Fused,
    PackedMatMul,
    StreamedMatMul,
    from_panels,
)
from gepass.backends.native.fusion.instructions import cost_of
from gepass.backends.native.trace.primitives import (
    Apply,
    Concat,
    Contraction,
    Convolution,
    Feed,
    Lookup,
    MatMul,
    Reduce,
    Reshape,
    Rounded,
    Scan,
    Value,
    View,
    Weight,
    along,
    ancestry,
    flat,
    is_broadcast,
    is_fixed,
)
from gepass.ir.sizes import agree, concrete, is_one, same

_CHEAP = 2
"""Up to this cost, computing a value again is quicker than a trip through memory."""
_HEAVY = 16
_MAX_HEIGHT = 64
_MAX_EPILOGUE = 48
_LEAST_PACKED_COLUMNS = 16


class _Use(NamedTuple):
    """Where a value that is not stored would be computed."""

    site: object
    """A stored value with the last view on the way to it, or None if there are several."""
    repeated: bool = False
    in_window: bool = False
    """The site sees only parts of rows."""
    needs_memory: bool = False
    height: int = 0


def is_permutation(value: Value) -> bool:
    """Whether it reorders all of its source's axes but the last."""
    return (
        isinstance(value, View)
        and len(value.index_map) == len(value.shape) > 0
        and all(
            same(start, 0)
            and len(steps) == 1
            and is_one(steps[0][1])
            and same(size, value.shape[steps[0][0]])
            for (start, steps), size in zip(value.index_map, value.source.shape, strict=True)
        )
        and value.index_map[-1][1][0][0] == len(value.shape) - 1
        and not is_one(value.shape[-1])
    )


class Memory:
    def __init__(self, outputs: Sequence[Value], cpu: Cpu, *, fold: bool) -> None:
        """Without `fold`, only weights count as constant: that is how the others are computed."""
        self._values = ancestry(outputs)
        self.cpu = cpu
        self.stored = set(outputs)
        """The costs choose these. Inlining adds any that a body has had to load."""
        self.fused: dict[Value, Fused] = {}
        self.constant: set[Value] = set()
        """Those that are the same in every launch."""
        self._readers: defaultdict[Value, list[Value]] = defaultdict(list)
        self._taken: dict[Value, Value] = {}
        """The values between contractions and what their task stores, each with the latter."""
        for value in self._values:
            for source in dict.fromkeys(value.sources):
                self._readers[source].append(value)
            if isinstance(value, Weight) or (
                fold and self.constant.issuperset(value.sources) and is_fixed(value)
            ):
                self.constant.add(value)
        for value in reversed(self._values):
            if isinstance(value, Contraction) and value not in self.constant:
                self._fuse(value)
        self._store_what_is_shared()

    def __contains__(self, value: Value) -> bool:
        return value in self.stored or isinstance(value, Feed | Weight)

    def holder(self, value: Value) -> Value:
        """The value to store, for these elements to lie in memory in this order."""
        return value if value in self else flat(value)

    def store(self, value: Value) -> Value:
        self.stored.add(holder := self.holder(value))
        return holder

    def alone(self, contraction: Contraction) -> Fused:
        """The kind of task that computes it, before it is joined with another."""
        if isinstance(contraction, Convolution):
            return DirectConvolution((contraction,))
        assert isinstance(contraction, MatMul)
        right = contraction.right
        packs = contraction.format != FLOAT32 or (
            right in self.constant
            and len(right.shape) == 2
            and concrete(right.shape[1]) >= _LEAST_PACKED_COLUMNS
        )
        return PackedMatMul((contraction,)) if packs else StreamedMatMul((contraction,))

    def tied_embedding(self, lookup: Lookup) -> Value | None:
        """The same values, if they are whole rows of a table that a matmul keeps packed."""
        table, strides = lookup.table, lookup.strides
        by_rows = strides and is_one(strides[-1]) and all(same(each, 0) for each in strides[:-1])
        if not (by_rows and len(table.shape) == 2 and same(lookup.shape[-1], table.shape[1])):
            return None
        for view in self._readers[table]:
            if isinstance(view, View) and view.index_map == (along(1), along(0)):
                for matmul in self._readers[view]:
                    if (
                        view.shape == table.shape[::-1]
                        and isinstance(matmul, MatMul)
                        and matmul.right is view
                        and matmul.format == FLOAT32
                        and matmul in self._taken
                        and self.fused[self._taken[matmul]] == PackedMatMul((matmul,))
                    ):
                        return from_panels(lookup, matmul, self.cpu.blocking)
        return None

    def _fuse(self, contraction: Contraction) -> None:
        fused = self.alone(contraction)
        if isinstance(fused, StreamedMatMul) and self._fuse_attention(*fused.contractions):
            return
        *_, (top, members) = self._closed_regions(contraction, by_rows=False)
        root = self._taken.get(top)
        if root is None:
            reader = self._only_reader(top)
            root = reader if reader and is_permutation(reader) else top
            self.stored.add(root)
        else:
            other = self.fused[root]
            assert isinstance(fused, PackedMatMul) and isinstance(other, PackedMatMul)
            fused = PackedMatMul(fused.contractions + other.contractions)
        self.fused[root] = fused
        self._taken.update(dict.fromkeys(members, root))

    def _fuse_attention(self, scores: MatMul) -> bool:
        for top, members in self._closed_regions(scores, by_rows=True):
            second = self._only_reader(top)
            if not (isinstance(second, MatMul) and second in self._taken):
                continue
            root = self._taken[second]
            if (
                second.left is top is not second.right
                and self.fused[root] == StreamedMatMul((second,))
                and agree(top.shape[-2], scores.shape[-2])
                and _is_aligned(scores, top)
            ):
                reductions = frozenset([value for value in members if isinstance(value, Reduce)])
                self.fused[root] = Attention((second,), scores, reductions)
                self._taken.update(dict.fromkeys(members, root))
                return True
        return False

    def _only_reader(self, value: Value) -> Value | None:
        readers = self._readers[value]
        return readers[0] if len(readers) == 1 and value not in self.stored else None

    def _closed_regions(
        self, contraction: Contraction, *, by_rows: bool
    ) -> Iterator[tuple[Value, list[Value]]]:
        """Ever larger regions after the contraction, each with the one member that others read.

        Members keep each element's position. With `by_rows` they may also reduce whole rows.
        """
        members: list[Value] = []
        whole: set[Value] = set()
        """The members that have an element for each of the contraction's."""
        frontier: list[tuple[int, Value]] = [(contraction.serial, contraction)]
        seen: set[Value] = set()
        while frontier and len(members) < _MAX_EPILOGUE:
            _, value = heapq.heappop(frontier)
            if value in self._taken:
                if not (by_rows or frontier) and self._can_join(contraction, value, whole):
                    yield value, members
                return
            if value is contraction or _keeps_positions(value, whole):
                whole.add(value)
            elif not (by_rows and _works_by_rows(value, whole)):
                return
            members.append(value)
            if not frontier:
                yield value, members[:]
            if value in self.stored:
                return
            for reader in self._readers[value]:
                if reader not in seen:
                    seen.add(reader)
                    heapq.heappush(frontier, (reader.serial, reader))

    def _can_join(self, contraction: Contraction, value: Value, whole: set[Value]) -> bool:
        match self.alone(contraction), self.fused[self._taken[value]]:
            case PackedMatMul([matmul]), PackedMatMul([other]):
                return (
                    matmul.format == other.format
                    and flat(matmul.left) is flat(other.left)
                    and all(map(same, matmul.shape, other.shape))
                    and _keeps_positions(value, whole)
                )
        return False

    def _store_what_is_shared(self) -> None:
        costs: dict[Value, int] = {}
        after_reduction: set[Value] = set()
        for value in self._values:
            own = cost_of(value.op) if isinstance(value, Apply) else 4 * isinstance(value, Lookup)
            inlined = {source for source in value.sources if source not in self.stored}
            if isinstance(value, Reduce) or not after_reduction.isdisjoint(inlined):
                after_reduction.add(value)
            behind = [costs[source] for source in inlined if not isinstance(source, Reduce | Scan)]
            costs[value] = min(own + sum(behind), _HEAVY)
        uses: dict[Value, _Use] = {}
        for value in reversed(self._values):
            readers = self._readers[value]
            use = _merged([self._use(value, reader, uses[reader]) for reader in readers])
            if costs[value] == _HEAVY and value not in after_reduction:
                # Even once per row is too often, since rows may be short.
                broadcast = any(_outgrows(reader, value) for reader in readers)
                use = use._replace(repeated=use.repeated or broadcast)
            if value in self._taken:
                use = _Use((self._taken[value], None), in_window=True)
            elif value in self.stored or self._is_stored(value, use, costs[value] > _CHEAP):
                self.stored.add(value)
                use = _Use((value, None))
            uses[value] = use

    def _use(self, value: Value, reader: Value, use: _Use) -> _Use:
        if isinstance(reader, Contraction):
            return _Use((reader, value), in_window=True, needs_memory=value is reader.left)
        is_table = isinstance(reader, Lookup) and value is reader.table
        if is_table or isinstance(reader, Scan | Rounded):
            return _Use((reader, value), needs_memory=True)
        site = use.site
        if isinstance(site, tuple) and isinstance(reader, View | Concat):
            site = site[0], reader
        return _Use(
            site,
            use.repeated or _is_repeated(value, reader),
            use.in_window,
            use.needs_memory and isinstance(reader, View | Reshape),
            use.height + 1,
        )

    def _is_stored(self, value: Value, use: _Use, costly: bool) -> bool:
        if not value.sources or not value.size:
            return False
        if isinstance(value, Contraction | Scan | Rounded) or use.height > _MAX_HEIGHT:
            return True
        if isinstance(value, View | Reshape):
            return False
        if value in self.constant:
            read_at_launch = not self.constant.issuperset(self._readers[value])
            return use.needs_memory or (read_at_launch and (costly or isinstance(value, Reduce)))
        if isinstance(value, Reduce):
            return use.site is None or use.repeated or use.in_window or use.needs_memory
        return use.needs_memory or (costly and (use.site is None or use.repeated))


def _merged(uses: Sequence[_Use]) -> _Use:
    if len(uses) < 2:
        return uses[0] if uses else _Use(None)
    sites, repeated, in_window, needs_memory, heights = zip(*uses, strict=True)
    site = sites[0] if len(set(sites)) == 1 else None
    return _Use(site, any(repeated), any(in_window), any(needs_memory), max(heights))


def _is_aligned(value: Value, reader: Value) -> bool:
    return (
        bool(value.shape and reader.shape)
        and agree(value.size, reader.size)
        and agree(value.shape[-1], reader.shape[-1])
    )


def _keeps_positions(value: Value, whole: set[Value]) -> bool:
    inside = whole.intersection(value.sources)
    return (
        isinstance(value, Apply | Reshape)
        and bool(inside)
        and all(_is_aligned(source, value) for source in inside)
    )


def _works_by_rows(value: Value, whole: set[Value]) -> bool:
    if isinstance(value, Reduce):
        return value.source in whole and value.axes == (len(value.shape) - 1,)
    return isinstance(value, Apply) and whole.isdisjoint(value.sources)


def _is_repeated(value: Value, reader: Value) -> bool:
    """Whether the reader would compute each element twice or more, and not just once per row."""
    once_per_row = isinstance(reader, Apply) and (
        not value.shape or is_broadcast(value.shape[-1], reader.shape[-1])
    )
    return not once_per_row and _outgrows(reader, value)


def _outgrows(reader: Value, value: Value) -> bool:
    """The real sizes decide, so this leaves a guard."""
    return (
        isinstance(reader, Apply | View)
        and not same(value.size, reader.size)
        and reader.size >= 2 * value.size
    )
