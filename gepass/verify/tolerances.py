"""How far a tensor may be from stock's."""

from __future__ import annotations

from functools import cached_property

from gepass.engines.executable import Value
from gepass.ir import Graph, Tensor
from gepass.verify.difference import Difference, compare

_FLOAT32 = 1e-4
_BY_TYPE = {"float64": 1e-9, "float32": _FLOAT32, "float16": 4e-3, "bfloat16": 3e-2}
"""Both relative and absolute. For the 16-bit types it is four steps of the type at 1."""


class Tolerances:
    """What the user gave, or else that of the coarsest type that a tensor was computed in."""

    def __init__(self, graph: Graph, rtol: float | None, atol: float | None) -> None:
        self._graph, self._rtol, self._atol = graph, rtol, atol
        self.given = rtol is not None or atol is not None

    def compare(self, tensor: Tensor, ours: Value, expected: Value) -> Difference:
        own = _BY_TYPE.get(tensor.dtype or "", _FLOAT32)
        default = max(own, self._inherited.get(tensor, 0))
        rtol, atol = (default if given is None else given for given in (self._rtol, self._atol))
        return compare(ours, expected, rtol, atol)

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
