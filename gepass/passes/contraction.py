"""One graph as merged so far: which nodes can still become one vertex without making a cycle."""

from __future__ import annotations

import heapq
import math
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from attrs import define, frozen

from gepass.ir import Graph, Node
from gepass.passes.kernels import SplitRequests
from gepass.passes.spine import Spine


@frozen
class Cut:
    """Why a piece cannot join the one before: the path from a node of that to a node of this."""

    path: tuple[Node, ...]
    asked: bool
    """Whether a `split` rule wants the two apart in any case."""


@define
class Piece:
    members: list[Node]
    """Producers first."""
    cut: Cut | None = None
    """None for the first piece, and for one that only `max_nodes` sets apart."""


@define
class _Levels:
    """For the members, and all that lies between them, the earliest piece that each can join."""

    members: set[int]
    level: dict[int, int]
    came_from: dict[int, int]
    asked: dict[int, bool]
    latest: float
    """The position of the last member."""
    beyond: float
    """The nearest position after that which one of these vertices feeds."""


class Contraction:
    """Vertices are numbered like the graph's nodes; a merged vertex takes its first member's.

    Each has a position that grows along every edge. A path that leaves a set and comes back lies
    between the set's first and last position, so a search costs what lies between, and no more.
    """

    def __init__(self, graph: Graph, splits: SplitRequests) -> None:
        self._nodes = graph.nodes
        self._number = {node: number for number, node in enumerate(graph.nodes)}
        self._before = self._numbers(splits.before)
        self._after = self._numbers(splits.after)
        self._edges: list[list[int]] = [[] for _ in graph.nodes]
        self._depth = [0] * len(graph.nodes)
        for number, node in enumerate(graph.nodes):
            for producer in node.producers:
                if producer.graph is graph:
                    source = self._number[producer]
                    self._edges[source].append(number)
                    self._depth[number] = max(self._depth[number], self._depth[source] + 1)
        self._successors = self._edges.copy()
        self._position: list[float] = [*self._depth]
        self._vertex = list(range(len(graph.nodes)))

    def _numbers(self, nodes: Collection[Node]) -> set[int]:
        return {number for node, number in self._number.items() if node in nodes}

    @cached_property
    def _spine(self) -> Spine:
        return Spine(self._edges, self._depth)

    def must_cut(self, nodes: Sequence[Node], taken_out: Collection[Node]) -> bool:
        """Whether `merge` would make a cut that no rule asked for."""
        runs = self._runs(nodes, taken_out)
        if len(runs) > 1:
            return True
        cuts = self._cuts(self._search(runs[0][0], taken_out))
        return not all(cut.asked for cut in cuts.values())

    def merge(
        self, nodes: Sequence[Node], max_nodes: int | None = None, taken_out: Collection[Node] = ()
    ) -> list[Piece]:
        """Merge the nodes into the fewest pieces, each node into the earliest that it can join.

        `taken_out` are the nodes that `split around` took from among them.
        """
        pieces = []
        for members, path in self._runs(nodes, taken_out):
            levels = self._search(members, taken_out)
            cuts = self._cuts(levels)
            if path:
                cuts[0] = Cut(tuple(self._nodes[number] for number in path), asked=False)
            for level, chunk in self._contract(levels, max_nodes or len(members)):
                pieces.append(Piece([self._nodes[n] for n in chunk], cuts.pop(level, None)))
        return pieces

    def launch_order(self) -> Iterator[Node]:
        """The first node of each vertex, producers first, and else as near file order as can be."""
        vertex = self._vertex
        waits = [0] * len(vertex)
        vertices = [number for number, own in enumerate(vertex) if number == own]
        for number in vertices:
            for successor in self._successors[number]:
                waits[vertex[successor]] += 1
        ready = [number for number in vertices if not waits[number]]
        while ready:
            number = heapq.heappop(ready)
            yield self._nodes[number]
            for successor in self._successors[number]:
                waits[vertex[successor]] -= 1
                if not waits[vertex[successor]]:
                    heapq.heappush(ready, vertex[successor])

    def _runs(
        self, nodes: Sequence[Node], taken_out: Collection[Node]
    ) -> list[tuple[list[int], tuple[int, ...]]]:
        members = [self._number[node] for node in nodes]
        # Only a search can tell a cut that a rule asked for from a forced one.
        if taken_out or not (self._before.isdisjoint(members) and self._after.isdisjoint(members)):
            return [(members, ())]
        return self._spine.separate(members)

    def _search(self, numbers: list[int], taken_out: Collection[Node]) -> _Levels:
        position, vertex, members = self._position, self._vertex, set(numbers)
        latest = max(position[number] for number in numbers)
        beyond = latest + 1
        level = dict.fromkeys(numbers, 0)
        asked = dict.fromkeys(numbers, True)
        came_from: dict[int, int] = {}
        pending = sorted((position[number], number) for number in numbers)
        while pending:
            _, source = heapq.heappop(pending)
            from_member = source in members
            if from_member:
                asked_here = source in self._after
            else:
                asked_here = asked[source] or self._nodes[source] in taken_out
            for successor in self._successors[source]:
                target = vertex[successor]
                if position[target] > latest:
                    beyond = min(beyond, position[target])
                    continue
                is_asked = asked_here or (target in members and target in self._before)
                if from_member and target in members and not is_asked:
                    offer = level[source], True  # The same piece: no cut of its own to answer for.
                else:
                    offer = level[source] + from_member, is_asked
                if target not in level:
                    heapq.heappush(pending, (position[target], target))
                elif offer <= (level[target], asked[target]):
                    continue
                level[target], asked[target] = offer
                came_from[target] = source
        return _Levels(members, level, came_from, asked, latest, beyond)

    def _cuts(self, levels: _Levels) -> dict[int, Cut]:
        """For each level but the first, a path that lifts a member to it: a forced one if any."""
        lifted: dict[int, int] = {}
        for member in sorted(levels.members, key=lambda n: (levels.asked[n], n)):
            source, level = levels.came_from.get(member), levels.level[member]
            if source is not None and (
                source not in levels.members or levels.level[source] < level
            ):
                lifted.setdefault(level, member)
        cuts = {}
        for level, member in lifted.items():
            path = [member, levels.came_from[member]]
            while path[-1] not in levels.members:
                path.append(levels.came_from[path[-1]])
            cuts[level] = Cut(tuple(self._nodes[n] for n in reversed(path)), levels.asked[member])
        return cuts

    def _contract(self, levels: _Levels, most: int) -> list[tuple[int, list[int]]]:
        """Make each piece one vertex, and give positions that grow along the edges again."""
        between: dict[int, list[int]] = {}
        members: dict[int, list[int]] = {}
        for number in sorted(levels.level):
            kind = members if number in levels.members else between
            kind.setdefault(levels.level[number], []).append(number)

        pieces, order = [], []
        for level in sorted(members | between):
            order += sorted(between.get(level, ()), key=self._position.__getitem__)
            numbers = members.get(level, [])
            for start in range(0, len(numbers), most):
                chunk = numbers[start : start + most]
                pieces.append((level, chunk))
                order.append(self._join(chunk))
        if len(pieces) < len(levels.members):
            self._reposition(order, levels.latest, levels.beyond)
        return pieces

    def _join(self, members: list[int]) -> int:
        first = members[0]
        for member in members:
            self._vertex[member] = first
        following = {self._vertex[s] for member in members for s in self._successors[member]}
        self._successors[first] = sorted(following - {first})
        return first

    def _reposition(self, order: list[int], start: float, end: float) -> None:
        if (end - start) / len(order) < 4 * math.ulp(end):
            rank = {old: new for new, old in enumerate(sorted({*self._position, end}))}
            self._position = [rank[old] for old in self._position]
            start, end = rank[start], rank[end]
        step = (end - start) / len(order)
        for steps, number in enumerate(order):
            self._position[number] = start + steps * step
