"""The pass itself: for each stored value, the bodies that fill its memory."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from attrs import frozen

from gepass.backends.native.cpu import Cpu
from gepass.backends.native.fusion.bodies import bodies, targets
from gepass.backends.native.fusion.contractions import Panels
from gepass.backends.native.fusion.inlining import Body
from gepass.backends.native.fusion.matmuls import MatMulBody, matmul_body
from gepass.backends.native.fusion.memory import Memory
from gepass.backends.native.trace.primitives import (
    Contraction,
    Feed,
    Reshape,
    Rounded,
    Scan,
    Value,
    Weight,
)
from gepass.backends.native.trace.tracer import Trace


class MapBody(NamedTuple):
    """A value that a library routine computes, and the stored value that it reads."""

    value: Scan | Rounded
    source: Value


Group = Body | MatMulBody | MapBody
"""What becomes one task."""


@frozen
class Fusion:
    results: Sequence[Value]
    """The outputs, then the faults' flags. All differ, and the launch writes each."""
    groups: Mapping[Value, Sequence[Group]]
    """Writers come before their readers. What else they read is a feed or a constant."""


def fuse(trace: Trace, cpu: Cpu, *, fold: bool) -> Fusion:
    wanted = [trace.updates.get(at, output) for at, output in enumerate(trace.outputs)]
    wanted += [flag for flag, _ in trace.faults]
    memory = Memory(wanted, cpu, fold=fold)
    results: dict[Value, None] = {}
    for value in wanted:
        is_copy = value in results or isinstance(value, Feed | Weight)
        results[Reshape(value.dtype, value.shape, value) if is_copy else value] = None
    groups: dict[Value, list[Group]] = {}
    reads: dict[Value, list[Value]] = {}
    pending = deque(results)
    while pending:
        value = pending.popleft()
        if value not in groups:
            groups[value] = list(_groups(value, memory))
            reads[value] = [
                source
                for group in groups[value]
                for source in _accessed(group)
                if not (source is value or isinstance(source, Feed | Panels))
                and (source in results or source not in memory.constant)
            ]
            pending += reads[value]
    ordered: dict[Value, list[Group]] = {}

    def visit(value: Value) -> None:
        """The trace's order will do, except for the values that fusion has made."""
        if value not in ordered:
            for source in reads[value]:
                visit(source)
            ordered[value] = groups[value]

    for value in sorted(groups, key=lambda value: value.serial):
        visit(value)
    return Fusion(list(results), ordered)


def _groups(value: Value, memory: Memory) -> Iterator[Group]:
    if not value.size:
        return
    if value in memory.fused:
        yield matmul_body(value, memory.fused[value], memory)
    elif isinstance(value, Contraction):
        yield matmul_body(value, memory.alone(value), memory)
    elif isinstance(value, Scan | Rounded):
        yield MapBody(value, memory.store(value.source))
    else:
        for part, target, own in targets(value, memory):
            yield from bodies(part, target, memory, own=own)


def _accessed(group: Group) -> list[Value]:
    if isinstance(group, MapBody):
        return [group.source]
    return [access.value for access in group.accesses if access.value]
