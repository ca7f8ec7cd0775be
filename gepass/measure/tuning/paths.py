"""The cheapest path through measured candidate kernels, after Collage's search of placements."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import networkx

Choice = str | None
"""An engine, or None for what the given rules do."""
_GIVEN_DISCOUNT = 0.98
"""A change needs a rule, so it must gain something."""


class Span(NamedTuple):
    """Consecutive regions, fused as far as their engine can."""

    choice: Choice
    start: int
    end: int


Costs = Mapping[Span, float]


def estimates(measured: Costs, choice: Choice, regions: int) -> dict[Span, float]:
    """A span that was not measured is a shorter one, and what its last region adds to that.

    That is taken from the longest measured span that ends in the region.
    """

    def cost(start: int, end: int) -> float:
        return measured.get(Span(choice, start, end), math.nan)

    joins = [cost(at - 1, at) + cost(at, at + 1) - cost(at - 1, at + 1) for at in range(regions)]
    usual = statistics.median([*filter(math.isfinite, joins)] or [0])
    result: dict[Span, float] = {}
    for start in range(regions):
        total = 0.0
        for end in range(start + 1, regions + 1):
            if Span(choice, start, end) in measured or end == start + 1:
                total = cost(start, end)
            else:
                added = (cost(at, end) - cost(at, end - 1) for at in range(start + 1, end - 1))
                alone = cost(end - 1, end) - max(usual, 0)
                total += max(next(filter(math.isfinite, added), alone), 0)
            if math.isfinite(total):
                result[Span(choice, start, end)] = total
    return result


def cheapest_path(costs: Costs, regions: int, cut_price: float = 0) -> Sequence[Span]:
    """Empty if some region has no candidate."""
    # A vertex is a border, and whether the given rules came before it: no rule cuts their spans.
    graph: networkx.DiGraph[tuple[int, bool] | Span | str] = networkx.DiGraph()
    graph.add_edges_from([((regions, False), "end"), ((regions, True), "end")], seconds=0)
    for span, seconds in costs.items():
        given = span.choice is None
        seconds = seconds * (_GIVEN_DISCOUNT if given else 1) + cut_price
        for after_given in [False] if given else [False, True]:
            graph.add_edge((span.start, after_given), span, seconds=seconds)
        graph.add_edge(span, (span.end, given), seconds=0)
    graph.add_node((0, False))
    paths = networkx.single_source_dijkstra_path(graph, (0, False), weight="seconds")
    return [vertex for vertex in paths.get("end", []) if isinstance(vertex, Span)]
