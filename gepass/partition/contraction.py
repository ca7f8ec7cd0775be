"""One graph as merged so far: which nodes can still become one vertex without making a cycle."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import pairwise

from attrs import define, frozen

from gepass.ir import Graph, Node
from gepass.ir.orderings import topological_order
from gepass.partition.kernels import SplitRequests
from gepass.partition.levels import Levels, Requests
from gepass.partition.reachability import ReachabilityIndex
from gepass.support.collections import grouped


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


class Contraction:
    """Vertices are numbered like the graph's nodes; a merged vertex takes its first member's.

    Each has a position that grows along every edge. A path that leaves a set and comes back lies
    between the set's first and last position, so a search costs what lies between, and no more.
    """

    def __init__(self, graph: Graph, splits: SplitRequests) -> None:
        self._nodes = graph.nodes
        self._number = {node: number for number, node in enumerate(graph.nodes)}
        self._before = {n for n, node in enumerate(graph.nodes) if node in splits.before}
        self._after = {n for n, node in enumerate(graph.nodes) if node in splits.after}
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

    @cached_property
    def _reachability(self) -> ReachabilityIndex:
        return ReachabilityIndex(self._edges, self._depth)

    def forced_cuts(self, nodes: Sequence[Node], taken_out: Collection[Node]) -> list[Cut]:
        """The cuts that merging the nodes would need, though no rule asked for them."""
        requests = self._requests(taken_out)
        cuts = (
            cut
            for members, entry in self._runs(nodes, requests)
            for cut in self._cuts(self._levels(members, requests, len(members)), entry).values()
        )
        return [cut for cut in cuts if not cut.asked]

    def merge(
        self, nodes: Sequence[Node], max_nodes: int | None = None, taken_out: Collection[Node] = ()
    ) -> list[Piece]:
        """Merge the nodes into pieces, each node into the earliest that it can join.

        `taken_out` are the nodes that `split around` took from among them.
        """
        requests, pieces = self._requests(taken_out), []
        is_free = not (max_nodes or requests.before or requests.after or requests.around)
        if is_free and len(nodes) == len(self._nodes):  # No path can leave the whole graph.
            self._join(list(range(len(nodes))))
            return [Piece(self._nodes.copy())]
        for members, entry in self._runs(nodes, requests):
            levels = self._levels(members, requests, max_nodes or len(members))
            cuts = self._cuts(levels, entry)
            for level, numbers in enumerate(self._contract(levels)):
                pieces.append(Piece([self._nodes[number] for number in numbers], cuts.get(level)))
        return pieces

    def launch_order(self) -> list[Node]:
        """The first node of each vertex, producers first, and else as near file order as can be."""
        vertex = self._vertex
        successors = {
            number: [vertex[successor] for successor in self._successors[number]]
            for number, own in enumerate(vertex)
            if number == own
        }
        return [self._nodes[number] for number in topological_order(successors)]

    def _requests(self, taken_out: Collection[Node]) -> Requests:
        around = {self._number[node] for node in taken_out if node in self._number}
        return Requests(self._before, self._after, around)

    def _runs(
        self, nodes: Sequence[Node], requests: Requests
    ) -> list[tuple[list[int], tuple[int, ...]]]:
        members = [self._number[node] for node in nodes]
        # Only a search can tell a cut that a rule asked for from a forced one.
        if requests.around or any(n in requests.before or n in requests.after for n in members):
            return [(members, ())]
        return self._reachability.separate(members)

    def _levels(self, members: list[int], requests: Requests, most: int) -> Levels:
        position, vertex = self._position, self._vertex
        latest = max(position[member] for member in members)
        region: dict[int, list[int]] = {}
        pending = members.copy()
        while pending:
            source = pending.pop()
            if source not in region:
                targets = (vertex[successor] for successor in self._successors[source])
                region[source] = [target for target in targets if position[target] <= latest]
                pending += region[source]
        return Levels(region, set(members), requests, most)

    def _cuts(self, levels: Levels, entry: Sequence[int]) -> dict[int, Cut]:
        cuts = {0: Cut(tuple(self._nodes[number] for number in entry), False)} if entry else {}
        for level, (path, asked) in sorted(levels.paths().items()):
            steps = (self._node_entered(*edge) for edge in pairwise(path))
            cuts[level] = Cut((self._nodes[path[0]], *steps), asked)
        return cuts

    def _node_entered(self, source: int, target: int) -> Node:
        """The member of a merged vertex at which an edge really ends."""
        return self._nodes[next(s for s in self._successors[source] if self._vertex[s] == target)]

    def _contract(self, levels: Levels) -> list[list[int]]:
        """Make each piece one vertex. Returns the pieces, in order."""
        position = self._position
        pieces = grouped((levels.level[member], member) for member in sorted(levels.members))
        if len(pieces) < len(levels.members):
            latest = max(position[member] for member in levels.members)
            order = [vertex for vertex in levels.level if vertex not in levels.members]
            order += map(self._join, pieces.values())
            order.sort(key=lambda v: (levels.level[v], v in levels.members, position[v]))
            self._reposition(order, latest)
        return [pieces[level] for level in range(len(pieces))]

    def _join(self, members: list[int]) -> int:
        first = members[0]
        for member in members:
            self._vertex[member] = first
        following = {self._vertex[s]: s for member in members for s in self._successors[member]}
        self._successors[first] = [s for vertex, s in following.items() if vertex != first]
        return first

    def _reposition(self, order: list[int], start: float) -> None:
        """Spread the vertices from `start` to the first place that any of them feeds."""
        fed = (self._position[self._vertex[s]] for v in order for s in self._successors[v])
        end = min(start + 1, min((place for place in fed if place > start), default=math.inf))
        if (end - start) / len(order) < 4 * math.ulp(end):
            rank = {old: new for new, old in enumerate(sorted({*self._position, end}))}
            self._position = [rank[old] for old in self._position]
            start, end = rank[start], rank[end]
        step = (end - start) / len(order)
        for steps, number in enumerate(order):
            self._position[number] = start + steps * step
