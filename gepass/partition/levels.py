"""Greedy convex partitioning: each member of a scope or group joins the earliest piece it can."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from attrs import frozen

from gepass.ir.orderings import topological_order


@frozen
class Requests:
    """The vertices that `split` rules name."""

    before: Collection[int]
    after: Collection[int]
    around: Collection[int]


class Levels:
    """Numbers the pieces from 0. A path that leaves one piece can only come back to a later one.

    `region` holds the members and the vertices between them, each with its successors there. One of
    those between gets the level of the first piece that may follow it.
    """

    def __init__(
        self,
        region: Mapping[int, Sequence[int]],
        members: Collection[int],
        requests: Requests,
        most: int,
    ) -> None:
        self.members = members
        self.level = dict.fromkeys(region, 0)
        self._requests = requests
        self._came_from: dict[int, int] = {}
        self._asked = dict.fromkeys(members, True)
        self._most = most
        self._sizes: Counter[int] = Counter()
        self._full_until: dict[int, int] = {}

        # Members are taken in file order, and what lies between them as soon as it is ready.
        preferred = sorted(region, key=lambda vertex: (vertex in members, vertex))
        for source in topological_order({vertex: region[vertex] for vertex in preferred}):
            if source in members:
                self._assign_level(source)
            for target in region[source]:
                self._follow(source, target)

    def _assign_level(self, member: int) -> None:
        level, passed = self.level[member], []
        while level in self._full_until:
            passed.append(level)
            level = self._full_until[level]
        if passed:
            self._full_until.update(dict.fromkeys(passed, level))
            self._came_from.pop(member, None)
            self.level[member] = level
        self._sizes[level] += 1
        if self._sizes[level] == self._most:
            self._full_until[level] = level + 1

    def _follow(self, source: int, target: int) -> None:
        """Of two paths that need the same level, the one that a rule asked for takes the blame."""
        requests, leaves, returns = self._requests, source in self.members, target in self.members
        if leaves:
            asked = source in requests.after
        else:
            asked = self._asked[source] or source in requests.around
        asked = asked or (returns and target in requests.before)
        if leaves and returns and not asked:
            offer = self.level[source], True  # The same piece: no cut of its own to answer for.
        else:
            offer = self.level[source] + leaves, asked
        if offer > (self.level[target], self._asked.get(target, False)):
            self.level[target], self._asked[target] = offer
            self._came_from[target] = source

    def paths(self) -> dict[int, tuple[list[int], bool]]:
        """By level, a path that lifts a member to it (a forced one first), and if it was asked."""
        lifted: dict[int, int] = {}
        for member in sorted(self.members, key=lambda member: (self._asked[member], member)):
            source, level = self._came_from.get(member), self.level[member]
            if source is not None and (source not in self.members or self.level[source] < level):
                lifted.setdefault(level, member)
        paths = {}
        for level, member in lifted.items():
            path = [member, self._came_from[member]]
            while path[-1] not in self.members:
                path.append(self._came_from[path[-1]])
            paths[level] = path[::-1], self._asked[member]
        return paths
