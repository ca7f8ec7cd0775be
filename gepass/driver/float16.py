"""Lets a float16 value cross a cut between the built-in CPU engines as exactly as inside stock.

Stock ONNX Runtime runs most float16 ops in float32, and does not round between two of them.
"""

from __future__ import annotations

from collections.abc import Iterator

from gepass.engines.registry import EngineRegistry
from gepass.ir import Node, Plan, Tensor
from gepass.support.diagnostics import Diagnostic, one_of


def carry_float16(plan: Plan, registry: EngineRegistry) -> None:
    """Sets `plan.widened` where that changes a value, and warns of the cuts that still round."""

    def on_cpu(*nodes: Node | None) -> bool:
        return all(node and registry[plan.engine_of[node]].widens_float16 for node in nodes)

    edges = list(_rounding_edges(plan, registry))
    wide, in_stock = set[Node](), set[Node]()
    if any(on_cpu(tensor.producer, reader) for tensor, reader in edges):
        from gepass.backends.ort.float16 import computed_in_float32
        from gepass.targets.onnx.widening import can_widen, widen

        in_stock = computed_in_float32(plan.graph)
        wide = {node for node in in_stock if on_cpu(node) and can_widen(node)}
        while any(wide.issuperset((tensor.producer, reader)) for tensor, reader in edges):
            twin = widen(plan, wide)
            refused = {n.name for n, e in twin.engine_of.items() if not registry.supports(e, n)}
            if not refused:
                plan.widened = twin
                break
            kept = {node for node in wide if node.name not in refused}
            wide = kept if kept != wide else set()  # Else it is a cast that was refused.
    asked = {node for each in plan.record.conversions for node in each.nodes}
    rounded = {
        tensor.name: None
        for tensor, reader in edges
        if tensor.producer not in asked
        if not on_cpu(tensor.producer, reader)
        or (in_stock.issuperset(ends := (tensor.producer, reader)) and not wide.issuperset(ends))
    }
    if rounded:
        message = f"the plan cuts through float16 at {one_of(list(rounded), 'tensor')}"
        note = "a cut rounds there, where an uncut runtime may keep float32"
        plan.diagnostics.append(Diagnostic("warning", message, notes=(note,), code="precision"))


def _rounding_edges(plan: Plan, registry: EngineRegistry) -> Iterator[tuple[Tensor, Node]]:
    """Each float16 tensor that is stored between two nodes, with its reader."""
    for kernel in plan.kernels:
        stores_all = registry[kernel.engine].stores_intermediates
        if stores_all or any(tensor.dtype == "float16" for tensor in kernel.inputs):
            fed = set(kernel.inputs)
            for node in kernel.members:
                for t in node.inputs:
                    if t and t.dtype == "float16" and t.producer and (stores_all or t in fed):
                        yield t, node
