"""One order for the steps of a GE graph, whose super kernels may wait for later kernels."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from gepass.lowering.guards import Stage
from gepass.lowering.steps import Free, Send, Step


def interleave(stages: Sequence[Stage]) -> list[Step]:
    """Launch order, except that no kernel ends before all that it reads has been launched.

    Each stream keeps its own order, so whatever follows such a kernel on its stream waits too.
    """
    unmade = {buffer for stage in stages for buffer in stage.writes}
    queues: dict[int, deque[Stage]] = {}
    ordered: list[Step] = []

    def advance(queue: deque[Stage]) -> bool:
        waiting = len(queue)
        while queue and unmade.isdisjoint(queue[0].reads):
            part = queue.popleft()
            ordered.extend(part.steps)
            unmade.difference_update(part.writes)
        return len(queue) < waiting

    for stage in stages:
        queues.setdefault(stage.stream, deque()).extend(_halves(stage))
        while any(advance(queue) for queue in queues.values()):
            queues = {stream: queue for stream, queue in queues.items() if queue}
    # A file need not order its edges, so some waits may never be over.
    return ordered + [step for queue in queues.values() for part in queue for step in part.steps]


def _halves(stage: Stage) -> tuple[Stage, Stage]:
    start, end = Stage(stage.stream, writes=stage.writes), Stage(stage.stream, reads=stage.reads)
    for step in stage.steps:
        ends = isinstance(step, Free) or (isinstance(step, Send) and not step.inside)
        (end if ends else start).steps.append(step)
    return start, end
