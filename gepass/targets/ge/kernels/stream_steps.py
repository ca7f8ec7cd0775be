"""The file's schedule as steps on streams, and the pieces of scopes that take steps over."""

from __future__ import annotations

from operator import attrgetter

from attrs import define, field

from gepass.ir import Graph, Node, Scope
from gepass.targets.ge.schedule import all_nodes, pair_events, running_order
from gepass.targets.ge.vocabulary import COLLECTIVE, NO_STREAM, RECVS, SENDS, STORAGE, number_of

by_rank = attrgetter("rank")
by_position = attrgetter("position")


@define(eq=False, repr=False)
class Lane:
    """One stream of one graph."""

    stream: int
    steps: list[StreamStep] = field(factory=list)


@define(eq=False, repr=False, weakref_slot=False)
class StreamStep:
    """An op with the Recvs just before it and the Sends just after it.

    A step with no op only passes events on: its Sends follow Recvs with no op between.
    """

    lane: Lane
    offset: int
    """Its place in its lane."""
    waits: list[Node] = field(factory=list)
    op: Node | None = None
    signals: list[Node] = field(factory=list)
    position: int = 0
    """The op's place in the file's order."""
    rank: int = 0
    """Greater than that of everything that it waits for, which a position need not be."""
    senders: list[StreamStep] = field(factory=list)
    """The step behind each of `waits`."""
    piece: Piece | None = None

    @property
    def previous(self) -> StreamStep | None:
        return self._neighbour(self.offset - 1)

    @property
    def following(self) -> StreamStep | None:
        return self._neighbour(self.offset + 1)

    def _neighbour(self, offset: int) -> StreamStep | None:
        exists = self.lane.stream != NO_STREAM and 0 <= offset < len(self.lane.steps)
        return self.lane.steps[offset] if exists else None

    @property
    def node(self) -> Node:
        """The node that stands for it: all its waits are over there, and no signal is sent yet."""
        return self.op or (self.signals[0] if self.signals else self.waits[-1])

    @property
    def host(self) -> Lane:
        """The lane that runs it after merging."""
        return self.lane if self.piece is None else self.piece.home


class Piece:
    """Members of a scope that become one super kernel, which runs its steps one after another."""

    def __init__(self, scope: Scope, members: list[StreamStep]) -> None:
        """On each lane, no op may lie between two of `members`."""
        self.scope = scope
        self.first_on: dict[Lane, StreamStep] = {}
        self.last_on: dict[Lane, StreamStep] = {}
        for step in sorted(members, key=by_position):
            self.first_on.setdefault(step.lane, step)
            self.last_on[step.lane] = step
        self.home = _choose_home(list(self.first_on.values()))
        self.steps = [
            step
            for lane, first in self.first_on.items()
            for step in lane.steps[first.offset : self.last_on[lane].offset + 1]
        ]
        self.steps.sort(key=by_rank)
        for step in self.steps:
            step.piece = self

    @property
    def members(self) -> list[Node]:
        return [step.op for step in self.steps if step.op is not None]

    def divide(self, starts: list[StreamStep]) -> list[Piece]:
        """The pieces that take its place, with a new one begun at each of `starts`."""
        groups: list[list[StreamStep]] = [[]]
        boundaries = set(starts)
        for step in self.steps:
            step.piece = None
            if step in boundaries:
                groups.append([])
            if step.op is not None:
                groups[-1].append(step)
        return [Piece(self.scope, group) for group in groups if group]


def _choose_home(firsts: list[StreamStep]) -> Lane:
    """`firsts` are the first members on each lane, in the file's order."""
    firsts = [step for step in firsts if step.lane.stream != NO_STREAM] or firsts
    computing = [step.lane for step in firsts if not number_of(step.node.attrs, COLLECTIVE)]
    if not computing or computing[0] is firsts[0].lane:
        return firsts[0].lane
    return min(computing, key=attrgetter("stream"))


def needs(step: StreamStep) -> list[StreamStep]:
    """The steps that must have ended before `step` starts, apart from its own kernel's."""
    piece = step.piece
    found = [sender for sender in step.senders if piece is None or sender.piece is not piece]
    entries = [step]
    if piece is not None and step is piece.steps[0] and step.lane is not piece.home:
        entries.append(piece.first_on[piece.home])
    for entry in entries:
        previous = entry.previous
        if previous is None or (piece is not None and previous.piece is piece):
            continue
        # A kernel keeps its own stream to its very end. Those it borrows from go on at once.
        if previous.piece is not None and previous.piece.home is previous.lane:
            previous = previous.piece.steps[-1]
        found.append(previous)
    return found


class Schedule:
    """All graphs at once, since an event may join a graph and a subgraph."""

    def __init__(self, root: Graph) -> None:
        self.nodes = all_nodes(root)
        self.send_of = pair_events(self.nodes)
        self.step_of: dict[Node, StreamStep] = {}
        lanes: dict[tuple[Graph, int], Lane] = {}
        for position, node in enumerate(self.nodes):
            if node.op not in STORAGE and (node.op not in RECVS or node in self.send_of):
                if (node.graph, node.stream) not in lanes:
                    lanes[node.graph, node.stream] = Lane(node.stream)
                self.step_of[node] = _append(lanes[node.graph, node.stream], node, position)
        self.lanes = list(lanes.values())
        self.steps: list[StreamStep] = []
        """By rank."""
        for node in running_order(self.nodes, self.send_of):
            step = self.step_of.get(node)
            if step is not None and node is step.node:
                step.rank = len(self.steps)
                step.senders = [self.step_of[self.send_of[recv]] for recv in step.waits]
                self.steps.append(step)


def _append(lane: Lane, node: Node, position: int) -> StreamStep:
    step = lane.steps[-1] if lane.steps else None
    if step is None or (node.op not in SENDS and (step.op is not None or step.signals)):
        step = StreamStep(lane, len(lane.steps))
        lane.steps.append(step)
    if node.op in SENDS:
        step.signals.append(node)
    elif node.op in RECVS:
        step.waits.append(node)
    else:
        step.op, step.position = node, position
    return step
