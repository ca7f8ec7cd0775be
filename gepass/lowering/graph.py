"""The result of lowering."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

from attrs import frozen

from gepass.ir import Tensor
from gepass.lowering.generators import SizeFunction
from gepass.lowering.listing import list_block
from gepass.lowering.peak import planned_peak
from gepass.lowering.steps import Block


@frozen(eq=False)
class ExecutionGraph:
    root: Block
    slots: int
    """The number of buffers, over all depths."""
    _calculate_size: Callable[[Tensor], SizeFunction]

    @cached_property
    def peak_bytes(self) -> int | None:
        """The most that a run holds at once in launch order, if every size is known or bounded."""
        return planned_peak(self.root, self._calculate_size)

    def render(self) -> str:
        return "\n".join(list_block(self.root))
