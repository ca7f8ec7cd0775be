"""Quantised units: DequantizeLinear, an op and QuantizeLinear, which runtimes run as one op."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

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


def ops_of_units(node: Node) -> list[Node]:
    """The ops whose units it may belong to, itself included."""
    if node.op == DEQUANTISE:
        return node.consumers
    ops = [node]
    while ops[-1].op in (QUANTISE, *_CLAMPS) and len(ops) < 3:
        source = ops[-1].tensors[0]
        if source.producer is None or node not in _quantisers(source):
            break
        ops.append(source.producer)
    return ops


def quantised_dtypes(op: Node, data: Sequence[Tensor]) -> list[str | None] | None:
    """The types of its data as an accelerator sees them, without the float32 in between.

    None if it has no quantised data. The int32 of a bias is left out.
    """
    codes: dict[Tensor, str | None] = {}
    for tensor in data if op.op not in (QUANTISE, DEQUANTISE) else ():
        if tensor.producer is op:
            if chain := _quantisers(tensor):
                codes[tensor] = chain[-1].tensors[-1].dtype
        elif tensor.producer and tensor.producer.op == DEQUANTISE:
            codes[tensor] = tensor.producer.tensors[0].dtype
    if op.op in _PRODUCTS and all(tensor in codes for tensor in op.inputs[:2]):
        codes = (
            dict.fromkeys(data, codes[op.tensors[0]]) | codes
        )  # Its bias and result may be float.
    dtypes = [codes.get(tensor, tensor.dtype) for tensor in data]
    return [dtype for dtype in dtypes if dtype != "int32"] if codes else None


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
