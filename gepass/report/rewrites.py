"""What `expand` and `replace` did, for the summary, `explain` and the JSON report."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from gepass.ir import Node, Plan
from gepass.ir.record import Rewrite
from gepass.report.sections import Row, Section, op_mix
from gepass.support.diagnostics import counted


def summarise_rewrites(plan: Plan) -> Section:
    """A row for each rule and op. What further expansions did is part of the first one's row."""
    alike: dict[tuple[str, str, float], list[Rewrite]] = {}
    for rewrite in plan.record.rewrites:
        if rewrite.parent is None:
            ops = " + ".join(dict.fromkeys(node.op for node in rewrite.replaced))
            alike.setdefault((rewrite.origin.rule, ops, rewrite.tolerance), []).append(rewrite)
    rows = []
    for (rule, ops, tolerance), rewrites in sorted(alike.items(), key=lambda pair: -len(pair[1])):
        made = counted(sum(len(rewrite.nodes) for rewrite in rewrites), "node")
        caveats = [f"within {tolerance:g}"] if tolerance else []
        if any(rewrite.unchecked for rewrite in rewrites):
            caveats.append("unchecked")
        rows.append((rule, f"{len(rewrites):,} {ops} -> {made}", ", ".join(caveats)))
    return Section("Rewrites", rows)


def origin_rows(plan: Plan, node: Node) -> Iterator[Row]:
    """Where the node came from, back to the model as it was read."""
    if made_by := plan.record.rewrite_of.get(node):
        yield from (("from", _describe(rewrite)) for rewrite in made_by.lineage())


def explain_replaced(plan: Plan, name: str) -> list[Section]:
    """For a node that is no longer there. Empty if no rewrite took one of that name."""
    for rewrite in plan.record.rewrites:
        for node in rewrite.replaced:
            if node.name == name:
                facts = [("was", _describe(rewrite)), ("at", str(rewrite.origin.span))]
                rows = [(new.name, new.op, plan.engine_of[new].name) for new in rewrite.nodes]
                return [
                    Section(f'Node "{name}" ({node.op}) is rewritten', facts),
                    Section(f"It became {op_mix(rewrite.nodes) or 'no node'}", rows),
                ]
    return []


def _describe(rewrite: Rewrite) -> str:
    nodes = ", ".join(f'"{node.name}" ({node.op})' for node in rewrite.replaced)
    check = "unchecked" if rewrite.error is None else f"largest difference {rewrite.error:.1e}"
    if rewrite.function is None:
        body = f" with a stable body ({check})" if rewrite.stable else ""
        return f"{nodes}, expanded by `{rewrite.origin.rule}`{body}"
    if rewrite.tolerance:
        check += f", tolerance {rewrite.tolerance:g}"
    return f"{nodes}, replaced by {rewrite.function.name} in `{rewrite.origin.rule}` ({check})"


def rewrite_entries(plan: Plan) -> list[dict[str, Any]]:
    return [
        {
            "rule": rewrite.origin.rule,
            "action": "replace" if rewrite.function else "expand",
            "function": rewrite.function and rewrite.function.name,
            "replaced": [{"name": node.name, "op": node.op} for node in rewrite.replaced],
            "nodes": [node.name for node in rewrite.nodes],
            "tolerance": rewrite.tolerance or None,
            "difference": rewrite.error,
        }
        for rewrite in plan.record.rewrites
    ]
