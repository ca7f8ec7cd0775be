"""Waits that starve: those of a kernel for something that needs the cores that it holds."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping

from attrs import define, field, frozen

from gepass.diagnostics import counted
from gepass.formats.ge.vocabulary import number_of, text_of
from gepass.ir import EngineSpec, Node, Split
from gepass.passes.ge.steps import Lane, Piece, Step, needs
from gepass.passes.ge.waits import describe_wait, split_at

KINDS = ("cube", "vector")
_CORELESS_ENGINES = frozenset({"rts", "dsa", "aicpu", "aicpu_tf", "dvpp", "host"})

Clock = Mapping[Lane, int]
"""For each other lane, how many of the steps that it runs after merging have surely ended."""
Crowd = Mapping[str, Mapping[int, int]]
"""By kind and stream, the most cores that another waiting kernel may hold at the same time."""


def cores_of(node: Node, engine: EngineSpec, kind: str) -> int:
    """How many cores of one kind the node's own kernel runs on."""
    blocks = max(number_of(node.attrs, "tvm_blockdim"), 0)
    if not blocks or engine.name in _CORELESS_ENGINES:
        return 0
    core_type = text_of(node.attrs, "_cube_vector_core_type")
    if core_type.startswith("MIX"):
        match node.attrs.get("_task_ratio_cube_vector"):
            case [int(cube), int(vector)]:
                return blocks * max(cube if kind == "cube" else vector, 0)
        return blocks
    on_vector = core_type == "AIV" or (core_type != "AIC" and engine.name == "vector")
    return blocks if on_vector == (kind == "vector") else 0


class Demands:
    """The cores that each op needs, of the kinds that have a budget."""

    def __init__(self, budget: Mapping[str, int], engine_of: Mapping[Node, EngineSpec]) -> None:
        self.budget = budget
        # A kernel with more blocks than there are cores runs them in turns, on all the cores.
        self._cores = {
            kind: {node: min(cores_of(node, e, kind), total) for node, e in engine_of.items()}
            for kind, total in budget.items()
        }
        for cores in self._cores.values():
            for node in sorted((n for n in engine_of if n.bodies), key=_depth, reverse=True):
                inner = (cores.get(n, 0) for body in node.bodies.values() for n in body.nodes)
                cores[node] = max(inner, default=0)

    def of(self, step: Step, kind: str) -> int:
        return 0 if step.op is None else self._cores[kind].get(step.op, 0)


def _depth(node: Node) -> int:
    depth = 0
    while node.parent is not None:
        node, depth = node.parent, depth + 1
    return depth


@frozen
class _Launch:
    """The hungriest launch on one lane that has yet to start when a kernel comes to a wait."""

    step: Step
    kind: str
    cores: int
    source: Step
    """The need of the waiting step that leads to it."""


@define(eq=False)
class _Waiter:
    piece: Piece
    held: dict[str, int]
    awaited: dict[Step, list[_Launch]] = field(factory=dict)
    """By the step that waits, in order."""


@frozen
class _Shortage:
    step: Step
    launch: _Launch
    room: int
    """The most cores that the waiting kernel may hold."""
    crowded: int


class CoreCheck:
    """One look at a merged schedule that `order` runs to its end when cores are plentiful."""

    def __init__(self, order: list[Step], demands: Demands) -> None:
        self._demands = demands
        self._budget = demands.budget
        self._clock: dict[Step, Clock] = {}
        self._place: dict[Step, int] = {}
        self._runs: defaultdict[Lane, list[Step]] = defaultdict(list)
        # Few sizes of launch exist, so the greatest in a range is a few bisections away.
        self._launches: defaultdict[tuple[Lane, str], dict[int, list[int]]] = defaultdict(dict)
        self._waiters: dict[Piece, _Waiter] = {}
        for step in order:
            self._advance(step)
        self._queues: defaultdict[Lane, list[_Waiter]] = defaultdict(list)
        for waiter in self._waiters.values():
            if waiter.awaited:
                self._queues[waiter.piece.home].append(waiter)

    def split(self) -> list[Split]:
        """Divide the kernels that could starve what they wait for."""
        waiters = [waiter for queue in self._queues.values() for waiter in queue]
        found = {w: short for w in waiters if (short := self._shortages(w, {}))}
        found = found or self._crowded(waiters)
        splits = []
        for waiter, shortages in found.items():
            splits += [self._describe(waiter.piece, shortage) for shortage in shortages]
            waiter.piece.divide([shortage.step for shortage in shortages])
        return splits

    def _advance(self, step: Step) -> None:
        piece, run = step.piece, self._runs[step.host]
        starts = piece is None or step is piece.steps[0]
        if starts:
            steps = [step] if piece is None else piece.steps
            held = {k: max(self._demands.of(each, k) for each in steps) for k in self._budget}
            for kind, cores in held.items():
                if cores:
                    self._launches[step.host, kind].setdefault(cores, []).append(len(run))
            if piece is not None:
                self._waiters[piece] = _Waiter(piece, held)
        clock = self._clock[run[-1]] if run else {}
        for source in needs(step):
            if source.host is step.host:
                continue
            reached = {**self._clock[source], source.host: self._place[source] + 1}
            news = {
                lane: count
                for lane, count in reached.items()
                if count > clock.get(lane, 0) and lane is not step.host
            }
            if piece is not None and not starts:
                for launch in self._pending(clock, news, source):
                    self._waiters[piece].awaited.setdefault(step, []).append(launch)
            clock = {**clock, **news}
        self._clock[step], self._place[step] = clock, len(run)
        run.append(step)

    def _pending(self, clock: Clock, news: Clock, source: Step) -> Iterator[_Launch]:
        for lane, end in news.items():
            for kind in self._budget:
                sizes = self._launches[lane, kind]
                for cores in sorted(sizes, reverse=True):
                    at = bisect_left(sizes[cores], end) - 1
                    if at >= 0 and sizes[cores][at] >= clock.get(lane, 0):
                        yield _Launch(self._runs[lane][sizes[cores][at]], kind, cores, source)
                        break

    def _shortages(self, waiter: _Waiter, crowd: Crowd) -> list[_Shortage]:
        """The waits to split at: as a piece grows past what a wait leaves room for, the latest."""
        found: list[_Shortage] = []
        for_each_kind = dict.fromkeys(self._budget, 0)
        held, room = for_each_kind.copy(), dict(self._budget)
        waits: list[tuple[int, _Shortage]] = []
        steps, start, at = waiter.piece.steps, 0, 0
        while at < len(steps):
            step = steps[at]
            for launch in waiter.awaited.get(step, ()) if at > start else ():
                others = crowd.get(launch.kind, {})
                # A launch that is next on its stream has no waiting kernel before it there.
                crowded = sum(others.values()) - others.get(launch.step.host.stream, 0)
                left = self._budget[launch.kind] - launch.cores - crowded
                waits.append((at, _Shortage(step, launch, left, crowded)))
                room[launch.kind] = min(room[launch.kind], left)
            for kind in held:
                held[kind] = max(held[kind], self._demands.of(step, kind))
            at += 1
            if any(held[kind] > room[kind] for kind in held):
                at, shortage = next(
                    w for w in reversed(waits) if held[w[1].launch.kind] > w[1].room
                )
                found.append(shortage)
                start, held, room, waits = at, for_each_kind.copy(), dict(self._budget), []
        return found

    def _crowded(self, waiters: list[_Waiter]) -> dict[_Waiter, list[_Shortage]]:
        """Kernels that each leave room enough may not do so together.

        One that is safe beside all the suspects will end, and is no suspect any more.
        """
        suspects, count = waiters, None
        while count != len(suspects):
            count = len(suspects)
            suspects = [waiter for waiter in suspects if self._try_to_clear(waiter)]
        found = {}
        for waiter in reversed(suspects):
            if shortages := self._try_to_clear(waiter):
                found[waiter] = shortages
                waiter.held = dict.fromkeys(waiter.held, 0)
        return found

    def _try_to_clear(self, waiter: _Waiter) -> list[_Shortage]:
        shortages = self._shortages(waiter, self._crowd(waiter))
        if not shortages:
            waiter.held = dict.fromkeys(waiter.held, 0)
        return shortages

    def _crowd(self, waiter: _Waiter) -> Crowd:
        crowd: dict[str, dict[int, int]] = {kind: {} for kind in self._budget}
        home = waiter.piece.home
        begun, last_wait = self._clock[waiter.piece.steps[0]], self._last_wait(waiter)
        for lane, queue in self._queues.items():
            if lane.stream == home.stream:
                continue
            first = bisect_left(queue, begun.get(lane, 0), key=self._last_wait)
            end = bisect_right(
                queue, last_wait, key=lambda other: self._clock[other.piece.steps[0]].get(home, 0)
            )
            for kind, held in crowd.items():
                most = max((other.held[kind] for other in queue[first:end]), default=0)
                held[lane.stream] = max(most, held.get(lane.stream, 0))
        return crowd

    def _last_wait(self, waiter: _Waiter) -> int:
        return self._place[next(reversed(waiter.awaited))]

    def _describe(self, piece: Piece, shortage: _Shortage) -> Split:
        step, launch = shortage.step, shortage.launch
        hungry = launch.step
        if hungry.piece is not None:
            hungry = max(hungry.piece.steps, key=lambda each: self._demands.of(each, launch.kind))
        holders = "it and other waiting kernels hold" if shortage.crowded else "it holds"
        reason = (
            f"a deadlock: the kernel would wait here for {describe_wait(step, launch.source)}, but "
            f'"{hungry.node.name}" needs {launch.cores} of the '
            f"{counted(self._budget[launch.kind], f'{launch.kind} core')}, "
            f"and {holders} more than the rest"
        )
        path = [hungry.node, launch.source.node, *step.waits, step.node]
        return split_at(piece, step, reason, list(dict.fromkeys(path)))
