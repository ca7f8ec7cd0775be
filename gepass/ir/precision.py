"""The precisions that rules can ask for, and the one in which a node computes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from gepass.ir.graph import Node, Tensor
from gepass.ir.quantised import quantised_units

IN_BLOCKS = ("w8", "w4", "w8a8", "w4a8")
PRECISIONS = ("float32", "float16", *IN_BLOCKS, "int8_dynamic", "int8")
BLOCKS = (16, 32, 64, 128, 256)
DEFAULT_BLOCK = 32

Ranges = Callable[[Tensor], tuple[float, float] | None]
"""The least and the greatest value that calibration saw in a tensor."""

_DYNAMIC = ("MatMulInteger", "ConvInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul")


class Precision(NamedTuple):
    name: str
    block: int = DEFAULT_BLOCK

    @property
    def bits(self) -> int:
        """Of weights in blocks."""
        return int(self.name[1])


def precisions(nodes: Iterable[Node]) -> dict[Node, str]:
    """By their ops and types, whoever converted them. Nodes without floats are left out."""
    found = {node: name for node in nodes if (name := _own_precision(node))}
    for unit in quantised_units(list(found)):
        if any(not node.tensors[0].is_const for node in unit.before) or unit.after:
            found |= dict.fromkeys((*unit.before, unit.op, *unit.after), "int8")
    return found


def _own_precision(node: Node) -> str | None:
    if node.op in ("MatMulNBits", "GatherBlockQuantized"):
        rounds = node.attrs.get("accuracy_level") == 4
        return f"w{node.attrs.get('bits', 4)}{'a8' * rounds}"
    if node.op in (*_DYNAMIC, "DynamicQuantizeLinear"):
        return "int8_dynamic"
    if node.op.startswith("QLinear"):
        return "int8"
    dtypes = [str(t.dtype) for t in (*node.outputs, *node.inputs) if t and "float" in str(t.dtype)]
    return dtypes[0] if dtypes else None
