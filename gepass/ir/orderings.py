"""The one topological sort: it keeps as close to a given order as the edges allow."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from heapq import heappop, heappush
from typing import Any, TypeVar

_Vertex = TypeVar("_Vertex", bound=Hashable)


class Cycle(Exception):
    """No order exists: each of `vertices` leads to the next, and the last to the first."""

    def __init__(self, vertices: Sequence[Any]) -> None:
        self.vertices = vertices

    def __str__(self) -> str:
        names = [f'"{vertex.name}"' for vertex in (*self.vertices, self.vertices[0])]
        return " -> ".join(names if len(names) <= 10 else [*names[:6], "...", *names[-3:]])


def topological_order(successors: Mapping[_Vertex, Iterable[_Vertex]]) -> list[_Vertex]:
    """The keys, each before its successors. Of those that are ready, the earliest key goes first.

    networkx has this sort too, but this one runs for every scope and over every node of a plan.
    """
    vertices = list(successors)
    position = {vertex: at for at, vertex in enumerate(vertices)}
    waits = [0] * len(vertices)
    for targets in successors.values():
        for target in targets:
            waits[position[target]] += 1
    ready = [at for at, count in enumerate(waits) if not count]
    order = []
    while ready:
        order.append(vertex := vertices[heappop(ready)])
        for target in successors[vertex]:
            at = position[target]
            waits[at] -= 1
            if not waits[at]:
                heappush(ready, at)
    if len(order) < len(vertices):
        raise _cycle({v: successors[v] for v in vertices if waits[position[v]]})
    return order


def _cycle(stuck: Mapping[_Vertex, Iterable[_Vertex]]) -> Cycle:
    import networkx

    # Each stuck vertex waits for another, so a search against the edges is sure to close a cycle.
    backwards = networkx.DiGraph((target, source) for source in stuck for target in stuck[source])
    return Cycle([edge[1] for edge in reversed(networkx.find_cycle(backwards, next(iter(stuck))))])
