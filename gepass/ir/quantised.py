"""Quantised units: DequantizeLinear, an op and QuantizeLinear, which runtimes run as one op."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from attrs import frozen

from gepass.ir.graph import Node, Tensor
from gepass.ir.plan import Plan

DEQUANTISE, QUANTISE = "DequantizeLinear", "QuantizeLinear"
_CLAMPS = ("Relu", "Clip")
"""These may stand between the op and its QuantizeLinear, whose range absorbs them."""
_PRODUCTS = ("MatMul", "Gemm", "Conv")
"""These have integer forms with a float result too, so they need no QuantizeLinear."""


@frozen
class QuantisedUnit:
    op: Node
    before: list[Node]
    """Its DequantizeLinear nodes, which other units may share."""
    after: list[Node]
    """Producers first."""

    def is_cut(self, plan: Plan) -> bool:
        kernel = plan.kernel_of[self.op]
        elsewhere = [n for n in (*self.before, *self.after) if plan.kernel_of[n] is not kernel]
        return bool(elsewhere) and not set(elsewhere).issubset(kernel.members)


def quantised_units(nodes: Iterable[Node]) -> Iterator[QuantisedUnit]:
    readers = {
        reader: None
        for node in nodes
        if node.op == DEQUANTISE
        for reader in node.consumers
        if reader.graph is node.graph and reader.op not in (DEQUANTISE, QUANTISE)
    }
    for op in readers:
        after = [node for tensor in op.outputs for node in _quantisers(tensor)]
        if not op.bodies and (after or op.op in _PRODUCTS):
            before = [n for n in op.producers if n.op == DEQUANTISE and n.graph is op.graph]
            yield QuantisedUnit(op, before, after)


def _quantisers(tensor: Tensor | None) -> list[Node]:
    chain = []
    if (reader := _only_reader(tensor)) and reader.op in _CLAMPS:
        chain.append(reader)
        reader = _only_reader(reader.outputs[0])
    return [*chain, reader] if reader and reader.op == QUANTISE else []


def _only_reader(tensor: Tensor | None) -> Node | None:
    if tensor is None or len(tensor.consumers) != 1 or tensor.is_output:
        return None
    return tensor.consumers[0]
