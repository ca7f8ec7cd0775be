"""The result of lowering."""

from __future__ import annotations

from attrs import frozen

from gepass.lowering.listing import list_block
from gepass.lowering.steps import Block


@frozen(eq=False)
class ExecutionGraph:
    root: Block
    slots: int
    """The number of buffers, over all depths."""
    peak_bytes: int | None
    """The most that a run holds at once in launch order, if every size is known or bounded."""

    def render(self) -> str:
        return "\n".join(list_block(self.root))
