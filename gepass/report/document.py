"""The JSON report. Keys may be added; none may go or change its meaning."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from gepass.ir import Node, Plan
from gepass.ir.modules import module_path
from gepass.partition.copies import find_transfers
from gepass.report.precision import precision_entry, precision_of
from gepass.report.rewrites import rewrite_entries
from gepass.report.sections import engine_reason
from gepass.report.transfers import traffic_entries, transfer_entry
from gepass.support.diagnostics import Diagnostic

if TYPE_CHECKING:
    from gepass.lowering import ExecutionGraph

FORMAT = 1


def report_document(
    plan: Plan, lowered: ExecutionGraph, seconds: Mapping[str, float]
) -> dict[str, Any]:
    origins, precisions = plan.record.engine_origin, precision_of(plan)
    return {
        "format": FORMAT,
        "graph": {"name": plan.graph.name, "format": plan.graph.format},
        "nodes": [
            {
                "name": name,
                "op": op or node.op,
                "engine": plan.engine_of[node].name,
                "stream": plan.stream_of[node],
                "kernel": plan.kernel_of[node].name,
                "rule": origins[node].rule if node in origins else None,
                "reason": engine_reason(plan, node),
                "module": module_path(name, node.meta),
                "precision": precisions.get(node),
            }
            for node in plan.graph.compute_nodes()
            for name, op in _members(plan, node).items()
        ],
        "kernels": [
            {
                "name": kernel.name,
                "engine": kernel.engine.name,
                "stream": kernel.stream,
                "scope": kernel.scope,
                "nodes": [name for node in kernel.nodes for name in _members(plan, node)],
                **_built(plan, kernel.nodes[0]),
            }
            for kernel in plan.kernels
        ],
        "rewrites": rewrite_entries(plan),
        "precision": precision_entry(plan),
        "splits": [
            {"scope": split.scope, "node": split.node.name, "reason": split.reason}
            for split in plan.splits
        ],
        "events": [
            {
                "after": [*_members(plan, e.after)][-1],
                "before": next(iter(_members(plan, e.before))),
            }
            for e in plan.events
        ],
        "transfers": [transfer_entry(transfer) for transfer in find_transfers(plan)],
        "traffic": traffic_entries(plan),
        "copies": [
            {"tensor": c.tensor.name, "from": c.source, "to": c.target} for c in plan.copies
        ],
        "rules": [
            {
                "name": tally.name,
                "file": tally.span.source.path if tally.span else None,
                "matches": len(tally.matches),
                "applied": tally.applied,
                "unknown": len(tally.unknown),
            }
            for tally in plan.record.rules
        ],
        "diagnostics": [_diagnostic(diagnostic) for diagnostic in plan.diagnostics],
        "peak_bytes": lowered.peak_bytes,
        "seconds": dict(seconds),
    }


def _members(plan: Plan, node: Node) -> Mapping[str, str | None]:
    """A super kernel that is built already is reported by its members, like a planned one."""
    built = plan.record.built.get(node)
    return built.members if built else {node.name: node.op}


def _built(plan: Plan, node: Node) -> dict[str, Any]:
    if not (built := plan.record.built.get(node)):
        return {}
    names = list(built.members)
    ends = {"first": names[0], "last": names[-1]}
    return {"built": {"node": node.name, **ends, "complete": built.complete}}


def _diagnostic(diagnostic: Diagnostic) -> dict[str, Any]:
    span = diagnostic.spans[0] if diagnostic.spans else None
    return {
        "severity": diagnostic.severity,
        "message": diagnostic.message,
        "file": span and span.source.path,
        "line": span and span.line,
        "column": span and span.column,
    }
