"""Loop nests: all that a model's own code depends on. Sizes and strides come to it in a table."""

from __future__ import annotations

from typing import NamedTuple

from gepass.backends.native.formats import WeightFormat
from gepass.backends.native.fusion.instructions import Instruction


class Sweep(NamedTuple):
    """One pass over a row."""

    steps: tuple[Instruction, ...]
    reduction: str | None
    """How the values of its last step are combined. None for the sweep that stores."""
    segmented: bool
    """Whether the row has several axes, so that there is a loop around the innermost."""
    invariant: tuple[int, ...] = ()
    """In an outer-vectorised nest, the accesses that do not move during the sweep."""


class Nest(NamedTuple):
    """For each row of a window: the sweeps that reduce, then the one that stores."""

    sweeps: tuple[Sweep, ...]
    accesses: int
    rows: int
    """How many rows of scratch memory it keeps values in."""
    outer_vectorised: bool = False
    """Whether each lane has a row of its own, as suits a reduction down columns."""


Library = str | WeightFormat
"""Its name, or the format whose microkernels and blocking loops it holds."""


class Routine(NamedTuple):
    """A function that is the same for every model."""

    library: Library
    name: str


Code = Nest | Routine
