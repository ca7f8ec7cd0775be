"""What `precision` did, for the summary, `explain` and the JSON report."""

from __future__ import annotations

from typing import Any

from gepass.ir import Graph, Node, Plan
from gepass.ir.precision import precisions
from gepass.report.sections import Section, grouped, op_mix, size_text
from gepass.support.diagnostics import counted


def precision_of(plan: Plan) -> dict[Node, str]:
    found = precisions(plan.graph.compute_nodes())
    for each in plan.record.conversions:
        found |= {node: each.precision for node in each.nodes if node.name == each.node.name}
    return found


def weight_bytes(graph: Graph) -> int:
    read = {tensor for node in graph.compute_nodes() for tensor in node.inputs}
    return sum(tensor.bytes or 0 for tensor in read if tensor and tensor.is_const)


def summarise_precision(plan: Plan) -> Section:
    if plan.record.unconverted is None:
        return Section("Precision")
    alike = grouped(plan.record.conversions, lambda each: (each.precision, each.origin.rule))
    rows = [
        (name, rule, counted(len(some), "node"), op_mix(each.node for each in some))
        for (name, rule), some in sorted(alike.items(), key=lambda item: -len(item[1]))
    ]
    before, after = map(weight_bytes, (plan.record.unconverted, plan.graph))
    return Section(f"Precision: weights of {size_text(before)} became {size_text(after)}", rows)


def precision_entry(plan: Plan) -> dict[str, Any] | None:
    if plan.record.unconverted is None:
        return None
    return {
        "weight_bytes_before": weight_bytes(plan.record.unconverted),
        "weight_bytes_after": weight_bytes(plan.graph),
        "nodes": [
            {"name": x.node.name, "op": x.node.op, "precision": x.precision, "rule": x.origin.rule}
            for x in plan.record.conversions
        ],
    }
