"""Divides a graph into regions: runs of nodes in file order, which the search moves as wholes."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise

from gepass.ir import Node

_FEW_NODES = 16
_MOST_REGIONS = 64
_LARGEST_SHARE = 1 / 8
_SMALLEST_SHARE = 1 / 200


def modules_around(node: Node) -> list[str]:
    """The outermost first."""
    return list(accumulate(node.module.split("."), "{}.{}".format)) if node.module else []


def stack_of(module: str) -> str:
    """With `*` for each layer's number, so that the layers of a stack count as one."""
    return re.sub(r"(?<![^.])\d+(?![^.])", "*", module)


def module_starts(nodes: Sequence[Node]) -> dict[int, str]:
    """By position, the outermost module whose first node is there."""
    first: dict[str, int] = {}
    for at, node in enumerate(nodes):
        for module in modules_around(node):
            first.setdefault(module, at)
    return {at: module for module, at in reversed(first.items())}


def find_regions(nodes: Sequence[Node], seconds: Mapping[Node, float]) -> list[Sequence[Node]]:
    """The slowest region is opened into its modules, or else halved, until none is slow."""
    if len(nodes) <= _FEW_NODES:
        return [[node] for node in nodes]
    elapsed = [0, *accumulate(seconds[node] for node in nodes)]
    depths = {at: module.count(".") for at, module in module_starts(nodes).items()}
    widths = _cut_widths(nodes)

    def share(start: int, end: int) -> float:
        return (elapsed[end] - elapsed[start]) / (elapsed[-1] or 1)

    def halfway(start: int, end: int, places: Sequence[int]) -> int:
        """The narrowest cut in the middle half of the time, or else the nearest to it."""

        def off_centre(at: int) -> float:
            return max(abs(share(start, at) / share(start, end) - 0.5), 0.25)

        return min(places, key=lambda at: (off_centre(at), widths[at]))

    def places(start: int, end: int) -> list[int]:
        return [at for at in range(start + 1, end) if share(start, at) and share(at, end)]

    cuts = [0, len(nodes)]
    while len(cuts) <= _MOST_REGIONS:
        slow = [run for run in pairwise(cuts) if share(*run) > _LARGEST_SHARE and places(*run)]
        if not slow:
            break
        start, end = max(slow, key=lambda run: share(*run))
        inner = places(start, end)
        outermost = min((depths[at] for at in inner if at in depths), default=None)
        siblings = [at for at in inner if depths.get(at) == outermost]
        if outermost is None or len(cuts) + len(siblings) > _MOST_REGIONS:
            siblings = [halfway(start, end, siblings)]
        cuts = sorted(cuts + siblings)
    kept = [0]
    for at in cuts[1:-1]:
        if min(share(kept[-1], at), share(at, len(nodes))) >= _SMALLEST_SHARE:
            kept.append(at)
    return [nodes[start:end] for start, end in pairwise([*kept, len(nodes)])]


def _cut_widths(nodes: Sequence[Node]) -> list[int]:
    """By position, how many of the nodes before it have a reader from there on."""
    position = {node: at for at, node in enumerate(nodes)}
    changes = [0] * (len(nodes) + 1)
    for at, node in enumerate(nodes):
        changes[at + 1] += 1
        changes[max([at, *(position.get(reader, at) for reader in node.consumers)]) + 1] -= 1
    return list(accumulate(changes))
