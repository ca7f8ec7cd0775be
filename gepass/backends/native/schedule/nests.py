"""Loop nests: all that a model's own code depends on. Sizes and strides come to it in a table."""

from __future__ import annotations

from typing import Literal, NamedTuple

from gepass.backends.native.formats import WeightFormat

Stride = Literal["none", "unit", "any"]
"""How far an access moves for each step of the innermost loop."""
Place = Literal["buffer", "tile", "row", "transposed"]
"""A tile is a block of a matmul. A row holds what one sweep keeps for later ones. A transposed
access runs down a buffer's columns, so a few rows at a time are transposed into scratch memory."""

_COSTS = {"div": 4, "sqrt": 6, "rem": 30, "pow": 60, "exp_ftz": 10, "literal": 0, "result": 0}
_COSTS |= dict.fromkeys(("exp", "log", "sin", "cos", "tanh", "sigmoid", "erf"), 16)


def cost_of(op: str) -> int:
    """Roughly, in vector instructions."""
    return _COSTS.get(op, 1)


class Instruction(NamedTuple):
    """One vector operation: a primitive, or one of these.

    `literal` has its bits in `detail`, and `result` the number of the sweep that reduced it.
    `index`, `load` and `store` have the number of their access, tile or row. A `load` may have an
    operand, which is added to its offset.
    """

    op: str
    dtype: str
    operands: tuple[int, ...] = ()
    detail: int = 0
    stride: Stride = "none"
    place: Place = "buffer"

    @property
    def is_access(self) -> bool:
        return self.op in ("index", "load", "store") and self.place in ("buffer", "transposed")

    @property
    def cost(self) -> int:
        if self.place == "transposed":
            return 6
        return 24 if self.stride == "any" and self.op != "index" else cost_of(self.op)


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
