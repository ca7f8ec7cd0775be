"""Where a scope is cut before any deadlock is looked for."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Callable, Iterator
from itertools import pairwise

from attrs import frozen

from gepass.engines.interface import Support
from gepass.ir import Graph, Node, Origin, Scope, Split
from gepass.ir.reasons import Reason, Separated
from gepass.partition.kernels import SplitRequests
from gepass.support.collections import grouped
from gepass.support.diagnostics import counted
from gepass.targets.ge.kernels.stream_steps import Schedule, StreamStep, by_position
from gepass.targets.ge.root import root_of


@frozen
class _Request:
    position: float
    node: Node
    side: str
    origin: Origin


class Cutter:
    """Its work on a scope grows with the members, and not with what lies between them."""

    def __init__(
        self, schedule: Schedule, requests: SplitRequests, can_fuse: Callable[[Node], Support]
    ) -> None:
        self._step_of = schedule.step_of
        self._can_fuse = can_fuse
        self._ops = {
            lane: [s for s in lane.steps if s.op is not None and s.op not in requests.around]
            for lane in schedule.lanes
        }
        self._requests = sorted(
            (
                _Request(self._step_of[node].position + shift, node, side, origin)
                for side, shift in (("before", -0.25), ("around", 0), ("after", 0.25))
                for node, origin in getattr(requests, side).items()
            ),
            key=by_position,
        )

    def cut(self, scope: Scope) -> tuple[list[list[StreamStep]], list[Split]]:
        """The members of each piece, and a `Split` for each cut and each ineligible member."""
        by_graph = grouped((node.graph, self._step_of[node]) for node in scope.members)
        groups: list[list[StreamStep]] = []
        splits: list[Split] = []
        for graph, members in by_graph.items():
            first = members[0].node
            if why := why_nothing_fuses(graph):
                reason = Reason(why, Separated.UNFUSABLE, like=root_of(graph).static)
                splits.append(Split(scope.name, first, reason, forced=False))
                continue
            if groups:
                why = f'it lies in another graph, "{graph.name}"'
                splits.append(Split(scope.name, first, Reason(why, Separated.PLACEMENT, "graph")))
            groups += self._cut_graph(scope, sorted(members, key=by_position), splits)
        return groups, splits

    def cut_as_asked(self, scope: Scope) -> tuple[list[list[StreamStep]], list[Split]]:
        """Only the cuts that rules ask for, which hold however GE compiles the graph."""
        members = sorted((self._step_of[node] for node in scope.members), key=by_position)
        splits: list[Split] = []
        return self._divide(scope, members, set(), splits), splits

    def _cut_graph(
        self, scope: Scope, members: list[StreamStep], splits: list[Split]
    ) -> list[list[StreamStep]]:
        eligible, refused = [], []
        for step in members:
            if answer := self._can_fuse(step.node):
                eligible.append(step)
            else:
                refused.append(step)
                reason = Reason(f"it cannot be fused: {answer.reason}", Separated.UNFUSABLE)
                splits.append(Split(scope.name, step.node, reason))
        lanes = grouped((step.lane, step) for step in eligible)

        def gap_at(position: float) -> int:
            return bisect(eligible, position, key=by_position)

        starts = {gap_at(step.position) for step in refused if step.lane in lanes}
        outsiders = (step for run in lanes.values() for step in self._between(run, eligible))
        for step in sorted(outsiders, key=by_position):
            if gap_at(step.position) not in starts:
                starts.add(gap_at(step.position))
                splits.append(Split(scope.name, step.node, _outsider(step.node)))
        return self._divide(scope, eligible, starts, splits)

    def _divide(
        self, scope: Scope, eligible: list[StreamStep], starts: set[int], splits: list[Split]
    ) -> list[list[StreamStep]]:
        """Cut before each of `starts`, where rules ask for it, and at `max_nodes`."""
        for start, request in self._requested(eligible):
            if start not in starts:
                starts.add(start)
                reason = Reason(f"`{request.origin.rule}` splits {request.side} it", Separated.RULE)
                splits.append(Split(scope.name, request.node, reason, False, origin=request.origin))

        groups = []
        for start, end in pairwise(sorted({0, *starts, len(eligible)})):
            size = scope.max_nodes or end - start
            groups += [eligible[at : min(at + size, end)] for at in range(start, end, size)]
            why = f"the piece before it has {counted(size, 'node')}, which is `max_nodes`"
            reason = Reason(why, Separated.MAX_NODES)
            splits += [
                Split(scope.name, eligible[at].node, reason, False, origin=scope.origin)
                for at in range(start + size, end, size)
            ]
        return groups

    def _between(self, run: list[StreamStep], eligible: list[StreamStep]) -> Iterator[StreamStep]:
        """The ops between the members of one lane: the first after each member of any lane."""
        ops = self._ops[run[0].lane]
        for before, after in pairwise(run):
            if after.offset == before.offset + 1:
                continue
            member = before
            while member is not after:
                step = ops[bisect(ops, member.position, key=by_position)]
                if step is after:
                    break
                yield step
                member = eligible[bisect(eligible, step.position, key=by_position)]

    def _requested(self, eligible: list[StreamStep]) -> Iterator[tuple[int, _Request]]:
        for start, (before, after) in enumerate(pairwise(eligible), 1):
            at = bisect(self._requests, before.position, key=by_position)
            if at < len(self._requests) and self._requests[at].position < after.position:
                yield start, self._requests[at]


def why_nothing_fuses(graph: Graph) -> str | None:
    root = root_of(graph)
    if graph is not root and not root.static:
        return f'the root graph "{root.name}" is dynamic, so GE fuses nothing, in subgraphs either'
    if not graph.static:
        return f'the graph "{graph.name}" is dynamic, and only static graphs fuse'
    return None


def _outsider(node: Node) -> Reason:
    where = f" on stream {node.stream}" if node.stream >= 0 else ""
    text = f"this {node.op} is not in the scope, and runs between its members{where}"
    return Reason(text, Separated.PATH)
