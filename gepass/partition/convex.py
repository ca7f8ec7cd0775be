"""Kernels of an ONNX graph: scopes first, then the composite engines' groups, then single nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from attrs import evolve

from gepass.engines.registry import EngineRegistry
from gepass.ir import EngineSpec, Graph, Kernel, Node, Plan, Scope, Split
from gepass.ir.reasons import Reason, Separated
from gepass.partition.contraction import Contraction, Cut, Piece
from gepass.partition.kernels import SplitRequests, adopt, has_lowerable_bodies, make_kernel
from gepass.partition.regrouping import regroup
from gepass.partition.strict import strict_diagnostic
from gepass.support.collections import grouped
from gepass.support.diagnostics import PlanError

_Place = tuple[Graph, EngineSpec, int]
"""What the members of a kernel have in common: the body, the engine and the stream."""


def form_kernels(
    plan: Plan, splits: SplitRequests, registry: EngineRegistry, taken_out: Iterable[Split]
) -> None:
    plan.splits, plan.record.group_cuts = [], []
    partition = _Partition(plan, splits, registry)
    outside: defaultdict[str, set[Node]] = defaultdict(set)
    for split in taken_out:
        outside[split.scope].add(split.node)
    for scope in plan.scopes:
        partition.form_scope(scope, outside[scope.name])
    partition.form_groups()
    adopt(plan, regroup(plan, list(partition.kernels()), splits, registry))
    for kernel in plan.kernels:
        plan.stream_of.update(dict.fromkeys(kernel.nodes, kernel.stream))


class _Partition:
    def __init__(self, plan: Plan, splits: SplitRequests, registry: EngineRegistry) -> None:
        self._plan = plan
        self._splits = splits
        self._registry = registry
        self._kernel_of: dict[Node, Kernel] = {}
        self._run_bodies: set[Node] = set()
        self._graphs = {plan.graph: Contraction(plan.graph, splits)}
        """The graphs that launch kernels: the root, and the bodies that are not launched whole."""

        spoken_for = {node for scope in plan.scopes for node in scope.members}
        spoken_for.update(splits.before, splits.after, splits.around)
        for graph in plan.graph.graphs():
            owner = graph.owner
            if owner and owner.graph in self._graphs and not self._is_whole(owner, spoken_for):
                self._run_bodies.add(owner)
                self._graphs[graph] = Contraction(graph, splits)

    def _is_whole(self, owner: Node, spoken_for: set[Node]) -> bool:
        plan = self._plan
        engine = plan.engine_of[owner]
        return not has_lowerable_bodies(owner) or (
            engine.composite
            and all(
                plan.engine_of[node] is engine
                and not plan.stream_of[node]
                and node not in spoken_for
                for node in owner.body
            )
        )

    def _why_alone(self, node: Node) -> Reason | None:
        engine = self._plan.engine_of[node]
        if node.parent is not None and node.graph not in self._graphs:
            text = f'it lies in a body of "{node.parent.name}", which is launched whole'
            return Reason(text, Separated.UNFUSABLE)
        if node in self._run_bodies:
            return Reason("its bodies have kernels of their own", Separated.UNFUSABLE)
        if not (answer := self._registry[engine].can_fuse(node)):
            return Reason(f"{engine.name} cannot fuse it: {answer.reason}", Separated.UNFUSABLE)
        return None

    def _by_place(self, nodes: Iterable[Node]) -> dict[_Place, list[Node]]:
        plan = self._plan
        return grouped(((n.graph, plan.engine_of[n], plan.stream_of[n]), n) for n in nodes)

    def form_scope(self, scope: Scope, taken_out: Collection[Node]) -> None:
        alone = {node: why for node in scope.members if (why := self._why_alone(node))}
        places = self._by_place(node for node in scope.members if node not in alone)
        splits = [Split(scope.name, node, why) for node, why in alone.items()]
        first = next(iter(places), None)
        splits += (
            Split(scope.name, nodes[0], Reason(_difference(first, place), Separated.PLACEMENT))
            for place, nodes in places.items()
            if first and place is not first
        )
        if scope.strict and self._is_bypassed(scope, splits, places, taken_out):
            return
        for place, nodes in places.items():
            pieces = self._graphs[place[0]].merge(nodes, scope.max_nodes, taken_out)
            self._add(pieces, place, scope)
            for piece in pieces[1:]:
                cut = piece.cut
                # A node that was split out is reported as that, and once.
                if not (cut and cut.asked and any(node in taken_out for node in cut.path)):
                    splits.append(self._split(scope.name, piece, scope.max_nodes, "scope"))
        self._plan.splits += splits

    def _is_bypassed(
        self,
        scope: Scope,
        splits: list[Split],
        places: dict[_Place, list[Node]],
        taken_out: Collection[Node],
    ) -> bool:
        """Apply `strict`, if there are `splits` already or a path would force one."""
        forced = splits or [
            _path_split(scope.name, cut, "scope")
            for (graph, _, _), nodes in places.items()
            for cut in self._graphs[graph].forced_cuts(nodes, taken_out)
        ]
        if forced and scope.strict == "abort":
            raise PlanError([strict_diagnostic(scope, scope.strict, forced)])
        if forced:
            reason = forced[0].reason.after('the scope is not fused at all (strict: "bypass"), as ')
            self._plan.splits.append(evolve(forced[0], reason=reason))
        return bool(forced)

    def form_groups(self) -> None:
        plan = self._plan
        free = (
            node
            for graph in self._graphs
            for node in graph.nodes
            if plan.engine_of[node].composite
            and node not in self._kernel_of
            and node not in self._splits.around
            and self._why_alone(node) is None
        )
        for place, nodes in self._by_place(free).items():
            pieces = self._graphs[place[0]].merge(nodes)
            self._add(pieces, place, None)
            cuts = (self._split(place[1].name, piece, None, "group") for piece in pieces[1:])
            plan.record.group_cuts += cuts

    def _add(self, pieces: Sequence[Piece], place: _Place, scope: Scope | None) -> None:
        for piece in pieces:
            kernel = make_kernel(piece.members, place[1], place[2], scope)
            self._kernel_of.update(dict.fromkeys(piece.members, kernel))

    def _split(self, name: str, piece: Piece, max_nodes: int | None, whole: str) -> Split:
        cut = piece.cut
        if cut is None:
            text = f"the piece before it has reached max_nodes ({max_nodes})"
            return Split(name, piece.members[0], Reason(text, Separated.MAX_NODES), forced=False)
        if not cut.asked:
            return _path_split(name, cut, whole)
        start, end = cut.path[0], cut.path[-1]
        if origin := self._splits.after.get(start):
            text = f'`{origin.rule}` splits after "{start.name}"'
            reason = Reason(text, Separated.RULE, like=origin.rule)
        else:
            origin = self._splits.before[end]
            reason = Reason(f"`{origin.rule}` splits before it", Separated.RULE)
        return Split(name, end, reason, forced=False, path=cut.path, origin=origin)

    def kernels(self) -> Iterable[Kernel]:
        plan = self._plan
        for contraction in self._graphs.values():
            for node in contraction.launch_order():
                yield self._kernel_of.get(node) or make_kernel(
                    [node],
                    plan.engine_of[node],
                    plan.stream_of[node],
                    runs_bodies=node in self._run_bodies,
                )


def _path_split(name: str, cut: Cut, whole: str) -> Split:
    outside = cut.path[1]
    text = f'a path leaves the {whole} through "{outside.name}" ({outside.op}) and comes back'
    return Split(name, cut.path[-1], Reason(text, Separated.PATH, like=outside.op), path=cut.path)


def _difference(first: _Place, other: _Place) -> str:
    if other[0] is not first[0]:
        return "it lies across the edge of a body from the scope's first node"
    if other[1] is not first[1]:
        return f"it is on {other[1].name}, and the scope's first node on {first[1].name}"
    return f"it is on stream {other[2]}, and the scope's first node on stream {first[2]}"
