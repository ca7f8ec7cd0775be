"""Finds the candidates of a pattern, starting from its rarest op type."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from operator import itemgetter

from gepass.ir import Node
from gepass.ir.graph import file_order
from gepass.lang import limits
from gepass.lang.check.patterns import OpType, Pattern
from gepass.lang.eval.matches import Bound
from gepass.lang.library.context import Context, Memo, OverLimit


def find_candidates(pattern: Pattern, context: Context) -> list[Bound]:
    """In file order: by the first name's node, then by the second's."""
    if pattern.of_kernels:
        kernels = sorted(context.plan.kernels, key=lambda kernel: kernel.nodes[0].index)
        return [(kernel,) for kernel in kernels]
    if not pattern.names:
        return [()]
    pools = [_of_types(op_types, context) for op_types in pattern.op_types]
    order = [min(range(len(pools)), key=lambda name: len(pools[name]))]
    found: list[Bound] = [(node,) for node in pools[order[0]]]
    if len(pools) == 1:
        return found
    while len(order) < len(pools):
        name = _next_name(pattern, order, pools)
        allowed = set(pools[name]) if pattern.op_types[name] else None
        links = [
            (
                order.index(b if a == name else a),
                _among(allowed, context.producers if a == name else context.consumers),
            )
            for a, b in pattern.edges
            if name in (a, b) and (a in order or b in order)
        ]
        found = _extended(found, links, limits.candidates(len(context.nodes)))
        order.append(name)
    if order != sorted(order):
        found = list(map(itemgetter(*map(order.index, range(len(order)))), found))
    return sorted(found, key=lambda bound: [node.index for node in bound])


def _of_types(op_types: frozenset[OpType], context: Context) -> list[Node]:
    if not op_types:
        return context.nodes
    nodes = [
        node
        for domain, op in op_types
        for node in context.nodes_by_op.get(op, ())
        if domain is None or node.domain == domain
    ]
    return nodes if len(op_types) == 1 else sorted(set(nodes), key=file_order)


def _next_name(pattern: Pattern, bound: list[int], pools: list[list[Node]]) -> int:
    """The name that is tied most often to those bound, and then the one with the fewest nodes."""
    tied = [b if a in bound else a for a, b in pattern.edges if (a in bound) != (b in bound)]
    return min(tied, key=lambda name: (-tied.count(name), len(pools[name])))


Neighbours = Mapping[Node, Collection[Node]]


def _among(allowed: set[Node] | None, neighbours: Neighbours) -> Neighbours:
    # Kept, so that a node with many neighbours is gone through once.
    if allowed is None:
        return neighbours
    return Memo(lambda node: [other for other in neighbours[node] if other in allowed])


def _as_sets(neighbours: Neighbours) -> Neighbours:
    return Memo(lambda node: set(neighbours[node]))


def _extended(found: list[Bound], links: list[tuple[int, Neighbours]], most: int) -> list[Bound]:
    """Each partial match with each node that is a neighbour along all of `links`."""
    extended = []
    if len(links) > 1:
        links = [(position, _as_sets(neighbours)) for position, neighbours in links]
    (position, neighbours), *others = links
    for bound in found:
        nodes = neighbours[bound[position]]
        for other_position, other_neighbours in others:
            fewer, more = sorted((nodes, other_neighbours[bound[other_position]]), key=len)
            nodes = {node for node in fewer if node in more}
        for node in nodes:
            if node not in bound:
                extended.append((*bound, node))
        if len(extended) > most:
            raise OverLimit(
                f"this pattern is over the limit of {most:,} matches",
                "give its names op types, or use fewer names",
            )
    return extended
