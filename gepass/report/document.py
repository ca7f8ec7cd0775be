"""The JSON report. Keys may be added; none may go or change its meaning."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from gepass.diagnostics import Diagnostic
from gepass.ir import Plan
from gepass.report.rewrites import rewrite_entries

if TYPE_CHECKING:
    from gepass.lowering import ExecutionGraph

FORMAT = 1


def report_document(
    plan: Plan, lowered: ExecutionGraph, seconds: Mapping[str, float]
) -> dict[str, Any]:
    origins = plan.record.engine_origin
    return {
        "format": FORMAT,
        "graph": {"name": plan.graph.name, "format": plan.graph.format},
        "nodes": [
            {
                "name": node.name,
                "op": node.op,
                "engine": plan.engine_of[node].name,
                "stream": plan.stream_of[node],
                "kernel": plan.kernel_of[node].name,
                "rule": origins[node].rule if node in origins else None,
            }
            for node in plan.graph.compute_nodes()
        ],
        "kernels": [
            {
                "name": kernel.name,
                "engine": kernel.engine.name,
                "stream": kernel.stream,
                "scope": kernel.scope,
                "nodes": [node.name for node in kernel.nodes],
            }
            for kernel in plan.kernels
        ],
        "rewrites": rewrite_entries(plan),
        "splits": [
            {"scope": split.scope, "node": split.node.name, "reason": split.reason}
            for split in plan.splits
        ],
        "events": [{"after": e.after.name, "before": e.before.name} for e in plan.events],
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


def _diagnostic(diagnostic: Diagnostic) -> dict[str, Any]:
    span = diagnostic.spans[0] if diagnostic.spans else None
    return {
        "severity": diagnostic.severity,
        "message": diagnostic.message,
        "file": span and span.source.path,
        "line": span and span.line,
        "column": span and span.column,
    }
