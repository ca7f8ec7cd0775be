"""Events after merging: members take theirs along, and borrowed streams get new ones."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count

from attrs import evolve

from gepass.ir import Event, Graph, Node, Plan
from gepass.partition.merge import merge_kernels
from gepass.support.collections import grouped, unique_name
from gepass.targets.ge.kernels.stream_steps import Piece, Schedule, StreamStep
from gepass.targets.ge.schedule import all_nodes, event_key
from gepass.targets.ge.vocabulary import SENDS

FIRST_MEMORY_EVENT = 1073741823


def list_events(schedule: Schedule) -> list[Event]:
    """The file's events and the new ones, except those within one kernel, by the ops they join."""
    # A step without an op stands for the op before it when it signals, and after it when it waits.
    last_op: dict[StreamStep, StreamStep] = {}
    next_op: dict[StreamStep, StreamStep] = {}
    for lane in schedule.lanes:
        for nearest, steps in ((last_op, lane.steps), (next_op, lane.steps[::-1])):
            seen = None
            for step in steps:
                if step.op is not None:
                    seen = step
                elif seen is not None:
                    nearest[step] = seen
    pairs = [(sender, step) for step in schedule.steps for sender in step.senders]
    pairs += dict.fromkeys(link for piece in _pieces(schedule) for link in _links(piece))
    ends = ((last_op.get(a, a), next_op.get(b, b)) for a, b in pairs)
    return [Event(a.node, b.node) for a, b in ends if a.piece is None or a.piece is not b.piece]


def _pieces(schedule: Schedule) -> list[Piece]:
    return list({step.piece: None for step in schedule.steps if step.piece is not None})


def _links(piece: Piece) -> Iterator[tuple[StreamStep, StreamStep]]:
    """The orderings that members from other streams had from their place there."""
    for lane, first in piece.first_on.items():
        if lane is not piece.home:
            last = piece.last_on[lane]
            if first.previous is not None:
                yield first.previous, first
            if last.following is not None:
                yield last, last.following


def merge(plan: Plan, schedule: Schedule) -> Graph:
    pieces = _pieces(schedule)
    kernels = [evolve(plan.kernel_of[p.steps[0].node], members=_contents(p)) for p in pieces]
    merged = merge_kernels(evolve(plan, kernels=kernels), keep_order=True)
    if pieces:
        _Rewiring(schedule, merged).rewire(pieces)
    return merged


def _contents(piece: Piece) -> list[Node]:
    """Its members and events, but for the first waits and the last signals, which stay outside."""
    nodes = [n for s in piece.steps for n in (*s.waits, *filter(None, [s.op]), *s.signals)]
    return nodes[len(piece.steps[0].waits) : len(nodes) - len(piece.steps[-1].signals)]


class _Rewiring:
    def __init__(self, schedule: Schedule, merged: Graph) -> None:
        self._schedule = schedule
        by_name = {node.name: node for node in all_nodes(merged)}
        self._names = set(by_name)
        self._copy = {node: by_name[node.name] for node in schedule.nodes}
        numbers = [event_key(node)[1] for node in schedule.nodes if node.op in SENDS]
        ordinary = [number for number in numbers if number < FIRST_MEMORY_EVENT]
        self._numbers = count(max(ordinary, default=-1) + 1)
        self._memory_numbers = count(max([FIRST_MEMORY_EVENT - 1, *numbers]) + 1)
        self._in_place_of: dict[Node, list[Node]] = {}
        """What the outer graph holds where it had a node of a piece."""

    def rewire(self, pieces: list[Piece]) -> None:
        self._turn_into_memory_events()
        for piece in pieces:
            self._place(piece)
        for graph in dict.fromkeys(piece.steps[0].node.graph for piece in pieces):
            nodes = [
                n for old in graph.nodes for n in self._in_place_of.get(old, [self._copy[old]])
            ]
            nodes[0].graph.nodes = nodes

    def _holder(self, node: Node) -> Node:
        """The node's copy, or the `SuperKernel` that holds that."""
        copy = self._copy[node]
        piece = self._schedule.step_of[node].piece
        if piece is not None and copy.graph is self._copy[piece.steps[0].node].graph:
            assert copy.graph.owner is not None
            return copy.graph.owner
        return copy

    def _turn_into_memory_events(self) -> None:
        """A running kernel sees only memory, so an event with one end in it changes at all ends."""
        send_of = self._schedule.send_of
        events = (node for node in self._schedule.nodes if node.op in SENDS or node in send_of)
        ends = grouped((send_of.get(node, node), node) for node in events)
        inside = {n for piece in _pieces(self._schedule) for n in _contents(piece)}
        for nodes in ends.values():
            if not inside.isdisjoint(nodes):
                number = next(self._memory_numbers)
                for node in nodes:
                    copy = self._copy[node]
                    copy.op = "SendMem" if node.op in SENDS else "RecvMem"
                    copy.attrs = {"event_id": number}

    def _place(self, piece: Piece) -> None:
        body = self._copy[piece.steps[0].node].graph
        kernel = body.owner
        assert kernel is not None
        head, tail = piece.steps[0], piece.steps[-1]
        for step in piece.steps:
            self._in_place_of.update((n, []) for n in (*step.waits, step.node, *step.signals))
        leading = [self._copy[node] for node in head.waits]
        trailing = [self._copy[node] for node in tail.signals]
        earlier: dict[Node, Node] = {}
        later: dict[Node, Node] = {}
        for source, target in _links(piece):
            if target.piece is piece:
                stub, end = self._link(source, target, kernel, into=True)
                if target is head:
                    leading.insert(0, end)
                else:
                    earlier[self._copy[(target.waits or [target.node])[0]]] = end
            else:
                end, stub = self._link(source, target, kernel, into=False)
                if source is tail:
                    trailing.append(end)
                else:
                    later[self._copy[(source.signals or [source.node])[-1]]] = end
            self._in_place_of[piece.first_on[source.lane].node].append(stub)
        around = ((earlier.get(node), node, later.get(node)) for node in body.nodes)
        body.nodes = [node for nodes in around for node in nodes if node is not None]
        for node in (*leading, *body.nodes, *trailing):
            node.stream = piece.home.stream
        self._in_place_of[piece.first_on[piece.home].node] = [*leading, kernel, *trailing]

    def _link(
        self, source: StreamStep, target: StreamStep, kernel: Node, *, into: bool
    ) -> tuple[Node, Node]:
        """A new Send and Recv: one stays on the borrowed stream, the other goes with the kernel."""
        step = target if into else source
        assert step.piece is not None
        member, inside = self._copy[step.node], step is not step.piece.steps[0 if into else -1]
        near = member if inside else kernel
        neighbour = (source if into else target).op
        number = next(self._memory_numbers if inside else self._numbers)
        graphs = (kernel.graph, near.graph) if into else (near.graph, kernel.graph)
        send, recv = (
            self._event(
                f"{op}Mem" if inside else op, number, graph, member.index, source.lane.stream
            )
            for op, graph in zip(("Send", "Recv"), graphs, strict=True)
        )
        far = None if neighbour is None else self._holder(neighbour)
        before, after = (far, near) if into else (near, far)
        if before is not None:
            send.control_inputs = [before]
        if after is not None:
            after.control_inputs = [*after.control_inputs, recv]
        return send, recv

    def _event(self, op: str, number: int, graph: Graph, index: int, stream: int) -> Node:
        name = unique_name(f"{op}_{number}", self._names)
        return Node(
            name, op, graph, index, attrs={"event_id": number}, compute=False, stream=stream
        )
