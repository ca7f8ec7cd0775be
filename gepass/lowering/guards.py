"""Places a Free guard for every buffer."""

from __future__ import annotations

from collections.abc import Container, Sequence

from attrs import define, field

from gepass.lowering.steps import Buffer, Free, Step


@define(eq=False, weakref_slot=False)
class Stage:
    """Steps that follow each other on one stream: a kernel, with its events and copies."""

    stream: int
    steps: list[Step] = field(factory=list)
    reads: Sequence[Buffer] = ()
    """What other stages make."""
    writes: list[Buffer] = field(factory=list)


def add_guards(stages: Sequence[Stage], outliving: Container[Buffer]) -> None:
    """Free what the stages make, except `outliving`, after its last use on each stream.

    No event is added for this: a buffer that several streams read has a guard on each.
    """
    last_uses: dict[Buffer, dict[int, Stage]] = {}
    for stage in reversed(stages):
        for buffer in stage.reads:
            last_uses.setdefault(buffer, {}).setdefault(stage.stream, stage)
        for buffer in stage.writes:
            if buffer not in last_uses:
                last_uses[buffer] = {stage.stream: stage}
    for stage in stages:
        for buffer in stage.writes:
            if buffer not in outliving:
                uses = last_uses[buffer]
                for stream, user in uses.items():
                    user.steps.append(Free(stream, buffer, len(uses)))
