"""What the body of a loop is made of."""

from typing import Literal, NamedTuple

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
