"""One order for the steps of a GE graph, whose super kernels may wait for later kernels."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from gepass.lowering.liveness import StepGroup
from gepass.lowering.steps import Free, Send, Step


def interleave(groups: Sequence[StepGroup]) -> list[Step]:
    """Launch order, except that no kernel ends before all that it reads has been launched.

    Each stream keeps its own order, so whatever follows such a kernel on its stream waits too.
    """
    unmade = {buffer for group in groups for buffer in group.writes}
    queues: dict[int, deque[StepGroup]] = {}
    ordered: list[Step] = []

    def advance(queue: deque[StepGroup]) -> bool:
        waiting = len(queue)
        while queue and unmade.isdisjoint(queue[0].reads):
            part = queue.popleft()
            ordered.extend(part.steps)
            unmade.difference_update(part.writes)
        return len(queue) < waiting

    for group in groups:
        queues.setdefault(group.stream, deque()).extend(_halves(group))
        while any(advance(queue) for queue in queues.values()):
            queues = {stream: queue for stream, queue in queues.items() if queue}
    # A file need not order its edges, so some waits may never be over.
    return ordered + [step for queue in queues.values() for part in queue for step in part.steps]


def _halves(group: StepGroup) -> tuple[StepGroup, StepGroup]:
    start, end = (
        StepGroup(group.stream, writes=group.writes),
        StepGroup(group.stream, reads=group.reads),
    )
    for step in group.steps:
        ends = isinstance(step, Free) or (isinstance(step, Send) and not step.inside)
        (end if ends else start).steps.append(step)
    return start, end
