"""Moves nodes to the kernels that they belong with, once greedy partitioning has placed all.

The end of a quantised unit goes back to its op. A DequantizeLinear, and a node that reads only
constants, goes forward to its readers, and is repeated in each of their kernels. Neither move can
make a cycle. A constant that some reader cannot take in gets a kernel that is launched once.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from attrs import define

from gepass.engines.registry import EngineRegistry
from gepass.ir import Kernel, Node, Plan, Split
from gepass.ir.quantised import QuantisedUnit, quantised_units
from gepass.ir.reasons import Reason, Separated
from gepass.partition.kernels import SplitRequests, constant_nodes, make_kernel, set_outputs

_MOST_REPEATS = 8
"""A constant with readers in more kernels than this is computed once, for all of them."""


@define(eq=False)
class _Draft:
    kernel: Kernel
    """As it was formed."""
    position: int
    members: set[Node]
    folds: bool
    """Whether it was formed of constant nodes alone."""
    changed: bool = False
    constants: _Draft | None = None
    """Those taken out of it, which are launched before it."""


def regroup(
    plan: Plan, kernels: list[Kernel], splits: SplitRequests, registry: EngineRegistry
) -> list[Kernel]:
    if len(kernels) < 2:
        return kernels
    nodes = [node for graph in dict.fromkeys(k.graph for k in kernels) for node in graph.nodes]
    constants = constant_nodes(
        nodes, lambda node: not node.bodies and registry[plan.engine_of[node]].can_fold(node)
    )
    units = list(quantised_units(nodes))
    if not constants and not units:
        return kernels
    return _Regrouping(plan, kernels, splits, registry, constants).run(nodes, units)


class _Regrouping:
    def __init__(
        self,
        plan: Plan,
        kernels: list[Kernel],
        splits: SplitRequests,
        registry: EngineRegistry,
        constants: set[Node],
    ) -> None:
        self._plan, self._splits, self._registry = plan, splits, registry
        self._constants = constants
        self._scopes = {scope.name: scope for scope in plan.scopes}
        self._drafts = [
            _Draft(kernel, position, set(kernel.members), constants.issuperset(kernel.members))
            for position, kernel in enumerate(kernels)
        ]
        self._home = {node: draft for draft in self._drafts for node in draft.members}
        self._repeats: dict[Node, list[_Draft]] = {}
        # An event names a node, so it could not say which of two launches of it is meant.
        self._may_repeat = len({kernel.stream for kernel in kernels}) == 1

    def run(self, nodes: Sequence[Node], units: Sequence[QuantisedUnit]) -> list[Kernel]:
        for unit in units:
            for node in unit.after:
                self._move_back(node, self._home[unit.op])
        dequantisers = {node for unit in units for node in unit.before}
        for node in reversed(nodes):
            if node in dequantisers or node in self._constants:
                self._move_forward(node, in_unit=node in dequantisers)
        position = {node: place for place, node in enumerate(nodes)}
        kernels = [kernel for draft in self._drafts for kernel in self._kernels(draft, position)]
        set_outputs(kernels)
        self._forget_cuts()
        return kernels

    def _move_back(self, node: Node, target: _Draft) -> None:
        home, producers = self._home[node], [p for p in node.producers if p.graph is node.graph]
        if (
            home is not target
            and home.kernel.engine is target.kernel.engine
            and all(self._home[producer].position <= target.position for producer in producers)
            and all(self._may_share(producer, node) for producer in producers)
            and self._may_leave(node)
            and self._has_room(target, node)
        ):
            self._move(node, target)

    def _move_forward(self, node: Node, *, in_unit: bool) -> None:
        home = self._home[node]
        readers: dict[_Draft, list[Node]] = {}
        for reader in node.consumers:
            if reader.graph is node.graph:
                for draft in (self._home[reader], *self._repeats.get(reader, ())):
                    readers.setdefault(draft, []).append(reader)
        takers = [
            draft
            for draft, nodes in readers.items()
            if draft is home or self._takes(draft, node, nodes, in_unit=in_unit)
        ]
        hosts = [draft for draft in takers if draft.kernel.engine is home.kernel.engine]
        served = len(takers) == len(readers) and not any(t and t.is_output for t in node.outputs)
        may_repeat = self._may_repeat and (in_unit or len(takers) <= _MOST_REPEATS)
        if not readers and served:
            return
        if served and hosts and (may_repeat or len(takers) == 1):
            if home not in hosts and self._may_leave(node):
                self._move(node, min(hosts, key=lambda draft: draft.position))
        elif node in self._constants and not home.folds and self._may_leave(node):
            if set(readers) <= {home}:
                return
            self._move(node, self._constants_of(home, node))
        if may_repeat and hosts:
            self._repeats[node] = [draft for draft in takers if draft is not self._home[node]]
            for draft in self._repeats[node]:
                draft.members.add(node)
                draft.changed = True

    def _takes(self, draft: _Draft, node: Node, readers: list[Node], *, in_unit: bool) -> bool:
        kernel, home = draft.kernel, self._home[node].kernel
        if not self._has_room(draft, node) or not all(self._may_share(node, r) for r in readers):
            return False
        if kernel.engine is not home.engine:
            # Only a copy can go to another engine, and only of a node that no rule speaks of.
            spoken = node in self._plan.record.engine_origin or node in self._splits.constrained
            return in_unit and not spoken and bool(self._registry.supports(kernel.engine, node))
        if in_unit:
            return True
        return kernel.scope == home.scope if home.scope is not None else kernel.engine.composite

    def _may_share(self, producer: Node, reader: Node) -> bool:
        splits, engine = self._splits, self._registry[self._plan.engine_of[reader]]
        return (
            producer not in splits.after
            and reader not in splits.before
            and all(n not in splits.around and engine.can_fuse(n) for n in (producer, reader))
        )

    def _may_leave(self, node: Node) -> bool:
        scope = self._scopes.get(self._home[node].kernel.scope or "")
        return scope is None or not scope.strict

    def _has_room(self, draft: _Draft, node: Node) -> bool:
        kernel, scope = draft.kernel, self._scopes.get(draft.kernel.scope or "")
        full = scope and scope.max_nodes and len(draft.members) >= scope.max_nodes
        return not (full or kernel.runs_bodies) and kernel.stream == self._plan.stream_of[node]

    def _constants_of(self, draft: _Draft, node: Node) -> _Draft:
        if draft.constants is None:
            draft.constants = _Draft(draft.kernel, draft.position, set(), folds=True)
            if (scope := draft.kernel.scope) is not None:
                why = "it reads only constants, and is computed once for other kernels"
                reason = Reason(why, Separated.UNFUSABLE)
                self._plan.splits.append(Split(scope, node, reason, forced=False))
        return draft.constants

    def _move(self, node: Node, target: _Draft) -> None:
        home = self._home[node]
        home.members.remove(node)
        target.members.add(node)
        home.changed = target.changed = True
        self._home[node] = target

    def _kernels(self, draft: _Draft, position: dict[Node, int]) -> Iterator[Kernel]:
        if draft.constants:
            yield from self._kernels(draft.constants, position)
        if not draft.changed:
            yield draft.kernel
        elif draft.members:
            formed, members = draft.kernel, sorted(draft.members, key=position.__getitem__)
            scope = None if formed.scope is None else self._scopes[formed.scope]
            kernel = make_kernel(members, formed.engine, formed.stream, scope)
            kernel.nodes = [n for n in kernel.nodes if self._home.get(n, draft) is draft]
            yield kernel

    def _forget_cuts(self) -> None:
        """A piece that all its nodes have left was cut off no more."""
        gone = {node for d in self._drafts if not d.members for node in d.kernel.members}
        plan, record = self._plan, self._plan.record
        plan.splits = [split for split in plan.splits if split.node not in gone]
        record.group_cuts = [cut for cut in record.group_cuts if cut.node not in gone]
