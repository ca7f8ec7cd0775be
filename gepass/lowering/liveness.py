"""Frees every buffer after its last use."""

from __future__ import annotations

from collections.abc import Container, Sequence

from attrs import define, field

from gepass.lowering.steps import Buffer, Free, Step


@define(eq=False, weakref_slot=False)
class StepGroup:
    """Steps that follow each other on one stream: a kernel, with its events and copies."""

    stream: int
    steps: list[Step] = field(factory=list)
    reads: Sequence[Buffer] = ()
    """What other groups make."""
    writes: list[Buffer] = field(factory=list)


def add_frees(groups: Sequence[StepGroup], outliving: Container[Buffer]) -> None:
    """Free what the groups make, except `outliving`, after its last use on each stream.

    No event is added for this: a buffer that several streams read has a Free on each.
    """
    last_uses: dict[Buffer, dict[int, StepGroup]] = {}
    for group in reversed(groups):
        for buffer in group.reads:
            last_uses.setdefault(buffer, {}).setdefault(group.stream, group)
        for buffer in group.writes:
            if buffer not in last_uses:
                last_uses[buffer] = {group.stream: group}
    for group in groups:
        for buffer in group.writes:
            if buffer not in outliving:
                uses = last_uses[buffer]
                for stream, user in uses.items():
                    user.steps.append(Free(stream, buffer, len(uses)))
