"""Circular waits: a kernel waits for a step that in turn waits for the kernel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

from gepass.ir import Node, Split
from gepass.ir.reasons import Reason, Separated
from gepass.targets.ge.kernels.stream_steps import Lane, Piece, Schedule, StreamStep, needs
from gepass.targets.ge.schedule import event_key
from gepass.targets.ge.vocabulary import NO_STREAM


def split_at(piece: Piece, step: StreamStep, reason: str, path: Sequence[Node] = ()) -> Split:
    """The record of a cut before `step`. It names the first member that the cut puts off."""
    while step.op is None:
        step = step.lane.steps[step.offset + 1]
    return Split(piece.scope.name, step.op, Reason(reason, Separated.DEADLOCK), path=path)


def describe_wait(step: StreamStep, source: StreamStep) -> str:
    """What a kernel waits for at `step`, where `source` is one of its `needs`."""
    for recv, sender in zip(step.waits, step.senders, strict=True):
        if sender is source:
            kind, number = event_key(recv)
            return f'"{source.node.name}" ({kind.removesuffix("_id")} {number}, "{recv.name}")'
    return f'"{source.node.name}" (before it on stream {step.lane.stream})'


def split_at_events(piece: Piece) -> list[Split]:
    """Cut the piece wherever it would wait or signal inside, for an engine that cannot."""
    starts = [
        step
        for before, step in pairwise(piece.steps)
        if before.signals or step.waits or step.lane is not before.lane
    ]
    reason = "the engine cannot wait or signal inside a kernel, as it would have to here"
    piece.divide(starts)
    return list(dict.fromkeys(split_at(piece, step, reason) for step in starts))


class DryRun:
    """Runs the merged schedule with cores to spare, and splits a kernel wherever it gets stuck.

    Each lane and each kernel keeps its place, so a search for what holds a step up visits a few
    steps a lane, however long the lanes are.
    """

    def __init__(self, schedule: Schedule) -> None:
        self.order: list[StreamStep] = []
        """The steps as they ended."""
        self.splits: list[Split] = []
        self._ended: set[StreamStep] = set()
        self._progress: dict[Lane | Piece, int] = {}
        for step in schedule.steps:
            while step not in self._ended:
                self._run(step)

    def _run(self, goal: StreamStep) -> None:
        """Run until `goal` has ended, or a kernel had to be split."""
        stack = {goal: None}
        while stack:
            step = next(reversed(stack))
            blocker = self._blocker(step)
            if blocker is None:
                self._end(step)
                del stack[step]
            elif blocker in stack:
                steps = list(stack)
                self._break(steps[steps.index(blocker) :])
                return
            else:
                stack[blocker] = None

    def _blocker(self, step: StreamStep) -> StreamStep | None:
        if step.piece is not None and (current := self._current(step.piece)) is not step:
            return current
        if step.lane.stream != NO_STREAM and (current := self._current(step.lane)) is not step:
            return current
        return next(self._unmet(step), None)

    def _unmet(self, step: StreamStep) -> Iterator[StreamStep]:
        return (need for need in needs(step) if need not in self._ended)

    def _current(self, runner: Lane | Piece) -> StreamStep:
        return runner.steps[self._progress.get(runner, 0)]

    def _end(self, step: StreamStep) -> None:
        self._ended.add(step)
        self.order.append(step)
        self._progress[step.lane] = step.offset + 1
        if step.piece is not None:
            self._progress[step.piece] = self._progress.get(step.piece, 0) + 1

    def _break(self, cycle: list[StreamStep]) -> None:
        """Each of `cycle` waits for the next.

        The file's own orderings form no cycle, so one link was made by merging: either a step
        waits for the end of the kernel that has its stream, or a kernel waits for its turn there.
        """
        for step in cycle:
            previous = step.previous
            piece = previous.piece if previous in self._ended else None
            if piece is None or piece is step.piece or piece.home is not step.lane:
                continue
            if piece.steps[-1] not in self._ended and self._current(piece) in cycle:
                return self._split_running(piece, step, cycle)
        for step in cycle:
            piece = step.piece
            if piece is not None and step is piece.steps[0] and step.lane is not piece.home:
                previous = piece.first_on[piece.home].previous
                if previous is not None and needs(step)[-1] is self._blocker(step):
                    return self._split_queued(piece, previous, cycle)
        raise AssertionError("the reader has refused files that deadlock on their own")

    def _split_running(self, piece: Piece, successor: StreamStep, cycle: list[StreamStep]) -> None:
        step = self._current(piece)
        previous = step.previous
        source = next(self._unmet(step)) if not previous or previous in self._ended else previous
        wait = describe_wait(step, source)
        reason = (
            f"a deadlock: the kernel would wait here for {wait}, which needs "
            f'"{successor.node.name}", and that follows the kernel on stream {piece.home.stream}'
        )
        self._split(piece, step, reason, cycle)

    def _split_queued(self, piece: Piece, previous: StreamStep, cycle: list[StreamStep]) -> None:
        reason = (
            f'a deadlock: the kernel would wait for "{previous.node.name}" on stream '
            f'{piece.home.stream}, which needs its member "{piece.steps[0].node.name}"'
        )
        self._split(piece, piece.first_on[piece.home], reason, cycle)

    def _split(self, piece: Piece, step: StreamStep, reason: str, cycle: list[StreamStep]) -> None:
        self.splits.append(split_at(piece, step, reason, [s.node for s in reversed(cycle)]))
        for part in piece.divide([step]):
            self._progress[part] = sum(step in self._ended for step in part.steps)
