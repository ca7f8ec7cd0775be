"""Hold-and-wait deadlocks: a kernel holds cores, and waits for a launch that needs them."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping

from attrs import define, evolve, field, frozen

from gepass.ir import Split
from gepass.support.diagnostics import counted
from gepass.targets.ge.kernels.circular_wait import describe_wait, split_at
from gepass.targets.ge.kernels.cores import Demands, Profile
from gepass.targets.ge.kernels.stream_steps import Lane, Piece, StreamStep, needs

Clock = Mapping[Lane, int]
"""For each other lane, how many of the steps that it runs after merging have surely ended."""
Crowd = Mapping[str, Mapping[int, int]]
"""By kind and stream, the most cores that another waiting kernel may hold at the same time."""


@frozen
class _Launch:
    """The most demanding launch on one lane that has yet to start when a kernel comes to a wait."""

    step: StreamStep
    kind: str
    cores: int
    source: StreamStep
    """The need of the waiting step that leads to it."""


@define(eq=False)
class _Waiter:
    piece: Piece
    held: dict[str, int]
    awaited: dict[StreamStep, list[_Launch]] = field(factory=dict)
    """By the step that waits, in order."""


@frozen
class _Shortage:
    step: StreamStep
    launch: _Launch
    room: int
    """The most cores that the waiting kernel may hold."""
    crowded: int
    held: int = 0


class HoldAndWaitCheck:
    """One look at a merged schedule that `order` runs to its end when cores are plentiful."""

    def __init__(self, order: list[StreamStep], demands: Demands) -> None:
        self._demands = demands
        self._budget = demands.budget
        self._clock: dict[StreamStep, Clock] = {}
        self._place: dict[StreamStep, int] = {}
        self._runs: defaultdict[Lane, list[StreamStep]] = defaultdict(list)
        self._launches: defaultdict[tuple[Lane, str], Profile] = defaultdict(Profile)
        self._suspects: defaultdict[tuple[Lane, str], Profile] = defaultdict(Profile)
        """The cores held by waiting kernels that are not yet known to end."""
        self._waiters: dict[Piece, _Waiter] = {}
        for step in order:
            self._advance(step)
        self._queues: defaultdict[Lane, list[_Waiter]] = defaultdict(list)
        for waiter in self._waiters.values():
            if waiter.awaited:
                self._queues[waiter.piece.home].append(waiter)
                for kind, cores in waiter.held.items():
                    self._suspects[waiter.piece.home, kind].add(self._last_wait(waiter), cores)

    def split(self) -> list[Split]:
        """Divide the kernels that hold cores which what they wait for needs."""
        waiters = [waiter for queue in self._queues.values() for waiter in queue]
        found = {w: short for w in waiters if (short := self._shortages(w, {}))}
        found = found or self._crowded(waiters)
        splits = []
        for waiter, shortages in found.items():
            splits += [self._describe(waiter.piece, shortage) for shortage in shortages]
            waiter.piece.divide([shortage.step for shortage in shortages])
        return splits

    def _advance(self, step: StreamStep) -> None:
        piece, run = step.piece, self._runs[step.host]
        starts = piece is None or step is piece.steps[0]
        if starts:
            steps = [step] if piece is None else piece.steps
            held = {k: max(self._demands.of(each, k) for each in steps) for k in self._budget}
            for kind, cores in held.items():
                self._launches[step.host, kind].add(len(run), cores)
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

    def _pending(self, clock: Clock, news: Clock, source: StreamStep) -> Iterator[_Launch]:
        for lane, end in news.items():
            for kind in self._budget:
                if peak := self._launches[lane, kind].peak(clock.get(lane, 0), end):
                    cores, place = peak
                    yield _Launch(self._runs[lane][place], kind, cores, source)

    def _shortages(self, waiter: _Waiter, crowd: Crowd) -> list[_Shortage]:
        """The waits to split at: as a piece grows past what a wait leaves room for, the latest."""
        found: list[_Shortage] = []
        held, room = dict.fromkeys(self._budget, 0), dict(self._budget)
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
                found.append(evolve(shortage, held=held[shortage.launch.kind]))
                start, waits = at, []
                held, room = dict.fromkeys(self._budget, 0), dict(self._budget)
        return found

    def _crowded(self, waiters: list[_Waiter]) -> dict[_Waiter, list[_Shortage]]:
        """Kernels that each leave room enough may not do so together.

        One that is safe beside all the suspects will end, and is no suspect any more.
        """
        suspects, count = waiters, None
        while count != len(suspects):
            count = len(suspects)
            suspects = [waiter for waiter in suspects if self._examine(waiter)]
        found = {}
        for waiter in reversed(suspects):
            if shortages := self._examine(waiter):
                found[waiter] = shortages
                self._clear(waiter)
        return found

    def _examine(self, waiter: _Waiter) -> list[_Shortage]:
        """Its shortages beside the suspects. With none, it is taken out of the others' crowds."""
        shortages = self._shortages(waiter, self._crowd(waiter))
        if not shortages:
            self._clear(waiter)
        return shortages

    def _clear(self, waiter: _Waiter) -> None:
        for kind, cores in waiter.held.items():
            self._suspects[waiter.piece.home, kind].discard(self._last_wait(waiter), cores)

    def _crowd(self, waiter: _Waiter) -> Crowd:
        crowd: dict[str, dict[int, int]] = {kind: {} for kind in self._budget}
        home = waiter.piece.home
        begun, last_wait = self._clock[waiter.piece.steps[0]], self._last_wait(waiter)
        for lane, queue in self._queues.items():
            if lane.stream == home.stream:
                continue
            # Not those past their waits when this one begins, nor those that begin after its own.
            count = bisect_right(
                queue, last_wait, key=lambda other: self._clock[other.piece.steps[0]].get(home, 0)
            )
            end = self._last_wait(queue[count - 1]) + 1 if count else 0
            for kind, held in crowd.items():
                if peak := self._suspects[lane, kind].peak(begun.get(lane, 0), end):
                    held[lane.stream] = max(peak[0], held.get(lane.stream, 0))
        return crowd

    def _last_wait(self, waiter: _Waiter) -> int:
        return self._place[next(reversed(waiter.awaited))]

    def _describe(self, piece: Piece, shortage: _Shortage) -> Split:
        step, launch = shortage.step, shortage.launch
        blocked = launch.step
        if blocked.piece is not None:
            blocked = max(blocked.piece.steps, key=lambda each: self._demands.of(each, launch.kind))
        others = f", and other waiting kernels {shortage.crowded}" if shortage.crowded else ""
        needer = "that" if blocked is launch.source else f'"{blocked.node.name}", on the way there,'
        reason = (
            f"a deadlock: the kernel would wait here for {describe_wait(step, launch.source)}; "
            f"{needer} needs {counted(launch.cores, f'{launch.kind} core')}, but the kernel holds "
            f"{shortage.held} of the {self._budget[launch.kind]}{others}"
        )
        path = [blocked.node, launch.source.node, *step.waits, step.node]
        return split_at(piece, step, reason, list(dict.fromkeys(path)))
