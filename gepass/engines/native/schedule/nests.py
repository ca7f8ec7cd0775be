"""Loop nests: all that generated code depends on. Sizes and strides come to it in a table."""

from __future__ import annotations

from enum import IntEnum
from typing import Literal, NamedTuple

Stride = Literal["none", "unit", "any"]
"""How far an access moves for each step of the innermost loop."""


class Instruction(NamedTuple):
    """One vector operation: a primitive, or one of these.

    `literal` has its bits in `detail`; `count`, `load` and `store` the number of their access;
    `result` the number of the earlier sweep that reduced it.
    """

    op: str
    dtype: str
    operands: tuple[int, ...] = ()
    detail: int = 0
    stride: Stride = "none"


class Sweep(NamedTuple):
    """One pass over a row."""

    steps: tuple[Instruction, ...]
    reduction: str | None
    """How the values of its last step are combined. None for the sweep that stores."""
    segmented: bool
    """Whether the row has several axes, so that there is a loop around the innermost."""


class Nest(NamedTuple):
    """For each row: the sweeps that reduce, then the one that stores."""

    sweeps: tuple[Sweep, ...]
    accesses: int

    def sweep_entry(self, sweep: int) -> int:
        return len(NestField) + sweep * len(SweepField)

    def access_entry(self, access: int) -> int:
        return self.sweep_entry(len(self.sweeps)) + access * len(AccessField)

    @property
    def entries(self) -> int:
        return self.access_entry(self.accesses)


class Program(NamedTuple):
    stages: tuple[tuple[Nest, ...], ...]
    """The nests of one stage are independent. Each stage but the last fills scratch memory."""
    table: tuple[int, ...] | None = None
    """The one table that it serves, if it is compiled for exact shapes."""


# The table has the fields below for each nest in turn, and then the lists of axes that they point
# to. A list starts with the innermost axis. An axis is its size and a stride for each access.


class NestField(IntEnum):
    WORK = 0
    """What is shared out among units: rows if the nest reduces, and elements if not."""
    UNITS = 1
    RANK = 2
    AXES = 3


class SweepField(IntEnum):
    LENGTH = 0
    SEGMENTS = 1
    RANK = 2
    AXES = 3


class AccessField(IntEnum):
    SLOT = 0
    OFFSET = 1
    """For a `count`, the number itself."""
    STRIDE = 2
