"""Follows nodes by name through the graphs that phase 0 makes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from gepass.ir import Node, Plan
from gepass.ir.record import Rewrite


class History:
    """A node keeps its name, and no other gets it. A node that is converted keeps it too."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.taken = {node.name for node in plan.graph.compute_nodes()}
        self._successors: dict[str, list[str]] = {}
        self._makers = {node.name: each for node, each in plan.record.rewrite_of.items()}
        self._final: dict[str, Node] = {}
        self._made = {each: [node.name for node in each.nodes] for each in plan.record.rewrites}

    def add(self, made: Mapping[Rewrite, list[str]]) -> None:
        for rewrite, names in made.items():
            rewrite.parent = self._makers.get(rewrite.last.name)
            self._successors.update((node.name, names) for node in rewrite.replaced)
            self._makers.update(dict.fromkeys(names, rewrite))
            self._made[rewrite] = names
            self._plan.record.rewrites.append(rewrite)

    def add_converted(self, made: Mapping[str, list[str]]) -> None:
        self._successors.update(made)

    def close(self) -> None:
        self._final = {node.name: node for node in self._plan.graph.compute_nodes()}
        self._plan.record.rewrite_of = {
            node: self._makers[name] for name, node in self._final.items() if name in self._makers
        }
        for rewrite, names in self._made.items():
            rewrite.nodes = list(self._named(names))

    def now(self, nodes: Iterable[Node]) -> tuple[Node, ...]:
        """The nodes themselves in the last graph, or those that they became."""
        return self._named([node.name for node in nodes])

    def _named(self, names: list[str]) -> tuple[Node, ...]:
        pending, seen = names[::-1], set()
        found: dict[Node, None] = {}
        while pending:
            name = pending.pop()
            if name not in seen and name in self._successors:
                pending += reversed(self._successors[name])
            elif name in self._final:
                found[self._final[name]] = None
            seen.add(name)
        return tuple(found)
