"""Proves that one node reaches a distant one, without a search of all that lies between."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

_FAR = 64
"""Closer members are cheap to search between, and the search finds the exact path."""


class ReachabilityIndex:
    """One longest path of a graph whose nodes are numbered producers first.

    If `u` reaches that path no later than the path reaches `v`, then `u` reaches `v`.
    """

    def __init__(self, successors: Sequence[Sequence[int]], depth: Sequence[int]) -> None:
        self._depth = depth
        length = max(depth) + 1
        self._path = [0] * length
        self._enters = [length] * len(depth)
        self._leaves = [-1] * len(depth)

        self._extend(depth.index(length - 1))
        wanted = length - 2
        for node in reversed(range(len(depth))):
            if depth[node] == wanted and self._path[wanted + 1] in successors[node]:
                self._extend(node)
                wanted -= 1
            for successor in successors[node]:
                self._enters[node] = min(self._enters[node], self._enters[successor])
        for node, following in enumerate(successors):
            for successor in following:
                self._leaves[successor] = max(self._leaves[successor], self._leaves[node])

    def _extend(self, node: int) -> None:
        depth = self._enters[node] = self._leaves[node] = self._depth[node]
        self._path[depth] = node

    def separate(self, members: Sequence[int]) -> list[tuple[list[int], tuple[int, ...]]]:
        """Runs of members such that each of one run reaches each of the next through a non-member.

        With each run but the first comes the start, middle and end of such a path.
        """
        ordered = sorted(members, key=self._depth.__getitem__)
        entered = accumulate((self._enters[node] for node in ordered), max)
        left = [*accumulate((self._leaves[node] for node in reversed(ordered)), min)][::-1]
        inside = set(members)
        runs: list[tuple[list[int], tuple[int, ...]]] = [([ordered[0]], ())]
        for earlier, later, enters, leaves in zip(
            ordered, ordered[1:], entered, left[1:], strict=False
        ):
            if leaves - enters > _FAR and (middle := self._path[enters + 1]) not in inside:
                runs.append(([], (earlier, middle, later)))
            runs[-1][0].append(later)
        return runs
