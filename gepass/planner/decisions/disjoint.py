"""Groups of nodes that join wherever they share one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from gepass.ir import Node
from gepass.support.collections import grouped


class DisjointSets:
    """A union-find. Importing networkx for its own would take longer than most plans do."""

    def __init__(self, groups: Iterable[Sequence[Node]]) -> None:
        self._set_of: dict[Node, list[Node]] = {}
        for group in groups:
            self._join(group)

    def _join(self, group: Sequence[Node]) -> None:
        joined: list[Node] = []
        for node in group:
            other = self._set_of.get(node)
            if other is None:
                joined.append(node)
                self._set_of[node] = joined
            elif other is not joined:
                smaller, joined = sorted((joined, other), key=len)
                joined += smaller
                self._set_of.update(dict.fromkeys(smaller, joined))

    def leader(self, node: Node) -> Node:
        """The same node for all members of a set."""
        return self._set_of[node][0]

    def sets(self, order: Iterable[Node]) -> list[list[Node]]:
        """The sets, and the nodes within each, in the given order."""
        return list(grouped((self.leader(n), n) for n in order if n in self._set_of).values())
