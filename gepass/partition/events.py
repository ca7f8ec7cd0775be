"""The fewest events that order an ONNX plan's streams."""

from __future__ import annotations

from collections.abc import Iterator

from gepass.ir import Event, Graph, Kernel, Plan

_Clock = dict[int, int]
"""For each other stream, the position of the latest kernel that is known to have ended."""


def find_events(plan: Plan) -> list[Event]:
    """An event for each dependency that stream order and the other events do not imply."""
    if len(plan.streams) < 2:
        return []
    position = {kernel: place for place, kernel in enumerate(plan.kernels)}
    stream_clocks: dict[tuple[Graph, int], _Clock] = {}
    clock_of: dict[Kernel, _Clock] = {}
    events = []
    for kernel in plan.kernels:
        clock = stream_clocks.get((kernel.graph, kernel.stream), {})
        # Latest first, since only a later kernel can imply an earlier one.
        for source, event in sorted(_crossings(plan, kernel), key=lambda c: -position[c[0]]):
            if clock.get(source.stream, -1) < position[source]:
                events.append(event)
                clock = clock | {source.stream: position[source]}
                for stream, known in clock_of[source].items():
                    clock[stream] = max(known, clock.get(stream, -1))
        clock_of[kernel] = stream_clocks[kernel.graph, kernel.stream] = clock
    return events


def _crossings(plan: Plan, kernel: Kernel) -> Iterator[tuple[Kernel, Event]]:
    for member in kernel.members:
        for producer in member.producers:
            source = plan.kernel_of[producer]
            if producer.graph is kernel.graph and source.stream != kernel.stream:
                yield source, Event(producer, member)
