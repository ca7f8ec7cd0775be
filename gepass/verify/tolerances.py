"""How far a tensor may be from stock's."""

from __future__ import annotations

from functools import cached_property, partial

from gepass.engines.executable import Value
from gepass.ir import Graph, Tensor
from gepass.runtime.containers import Array
from gepass.verify.difference import Difference, compare, magnitude

_FLOAT32 = 1e-4
_BY_TYPE = {"float64": 1e-9, "float32": _FLOAT32, "float16": 4e-3, "bfloat16": 3e-2}
"""Relative to an element, and to its array. For the 16-bit types it is four steps of the type."""
_UNDERFLOW = {
    "float64": 2.0**-1022,
    "float32": 2.0**-126,
    "float16": 2.0**-22,
    "bfloat16": 2.0**-126,
}
"""Subnormal numbers may be flushed to zero. float16's are in common use: four steps."""


class Tolerances:
    """What the user gave, or else that of the coarsest type that a tensor was computed in."""

    def __init__(self, graph: Graph, rtol: float | None, atol: float | None) -> None:
        self._graph, self._rtol, self._atol = graph, rtol, atol
        self.given = rtol is not None or atol is not None

    def compare(self, tensor: Tensor, ours: Value, expected: Value) -> Difference:
        default = self._default(tensor)
        rtol = default if self._rtol is None else self._rtol
        atol = partial(_scaled, default) if self._atol is None else self._atol
        return compare(ours, expected, rtol, atol)

    def is_slight(self, tensor: Tensor, difference: Difference) -> bool:
        """Whether it is a fault only because the value is small."""
        return not (self.given or difference.gross) and difference.error <= self._default(tensor)

    def _default(self, tensor: Tensor) -> float:
        return max(_BY_TYPE.get(tensor.dtype or "", _FLOAT32), self._inherited.get(tensor, 0))

    @cached_property
    def _inherited(self) -> dict[Tensor, float]:
        """Inputs and weights are exact in any type, and so is what passes through whole numbers."""
        found = dict.fromkeys(self._graph.inputs, 0.0)
        for node in self._graph.nodes:
            read = [found[tensor] for tensor in node.inputs if tensor in found]
            if read:
                inner = [tensor for part in node.body for tensor in part.outputs if tensor]
                coarsest = max(*read, 0, *(_BY_TYPE.get(t.dtype or "", 0) for t in inner))
                for tensor in filter(None, node.outputs):
                    own = _BY_TYPE.get(tensor.dtype or "")
                    found[tensor] = max(coarsest, own) if own else 0
        return found


def _scaled(tolerance: float, expected: Array) -> float:
    """It stops growing at 1, or a mask's huge numbers would excuse all that lies beside them."""
    return max(tolerance * min(magnitude(expected), 1), _UNDERFLOW.get(expected.dtype.name, 0))
