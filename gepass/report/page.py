"""The plan as one HTML file that needs no network."""

from __future__ import annotations

import base64
import hashlib
import json
from importlib.resources import files
from string import Template
from typing import Any

from gepass.diagnostics import printable
from gepass.engines.registry import EngineRegistry
from gepass.ir import Kernel, Plan, RuleTally
from gepass.report.explain import Explainer, explain_rule
from gepass.report.sections import Section, op_mix
from gepass.report.summary import headline

_MOST_ROWS = 30


def render_page(plan: Plan, registry: EngineRegistry, title: str, peak_bytes: int | None) -> str:
    assets = files("gepass.report") / "assets"
    page, style, script = (
        (assets / name).read_text("utf-8") for name in ("page.html", "page.css", "page.js")
    )
    data = _PageData(plan, registry).collect() | {"title": headline(plan, title, peak_bytes)}
    return Template(page).substitute(
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # With no `<` in it, no name can end the element that holds the data.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


class _PageData:
    """Rows repeat from node to node, so each is stored once and referred to by number."""

    def __init__(self, plan: Plan, registry: EngineRegistry) -> None:
        self._plan = plan
        self._explainer = Explainer(plan, registry)
        self._rows: dict[tuple[str, ...], int] = {}
        self._kernel_number = {kernel: number for number, kernel in enumerate(plan.kernels)}

    def collect(self) -> dict[str, Any]:
        plan = self._plan
        tallies = plan.record.rules
        rule_number = {(t.name, t.span and t.span.source): n for n, t in enumerate(tallies)}
        nodes = []
        for node in plan.graph.compute_nodes():
            origins = (remark.origin for remark in plan.record.remarks.get(node, ()))
            rules = {rule_number[o.rule, o.span and o.span.source] for o in origins}
            nodes.append(
                {
                    "name": printable(node.name),
                    "op": printable(node.op),
                    "kernel": self._kernel_number[plan.kernel_of[node]],
                    "sections": self._sections(self._explainer.node(node)),
                    "rules": sorted(rules),
                }
            )
        return {
            "nodes": nodes,
            "kernels": [self._kernel(kernel) for kernel in plan.kernels],
            "rules": [self._rule(tally) for tally in tallies],
            "diagnostics": [diagnostic.render() for diagnostic in plan.diagnostics[:_MOST_ROWS]],
            "rows": [[printable(cell) for cell in row] for row in self._rows],
        }

    def _kernel(self, kernel: Kernel) -> dict[str, Any]:
        makers = [tensor.producer for tensor in kernel.inputs] + [kernel.graph.owner]
        sources = (self._plan.kernel_of[node] for node in makers if node and node.compute)
        return {
            "name": kernel.name,
            "engine": kernel.engine.name,
            "memory": kernel.engine.memory,
            "stream": kernel.stream,
            "scope": kernel.scope and printable(kernel.scope),
            "ops": printable(op_mix(kernel.nodes, 2)),
            "sources": sorted({self._kernel_number[source] for source in sources}),
            "sections": self._sections(self._explainer.kernel(kernel)),
        }

    def _rule(self, tally: RuleTally) -> dict[str, Any]:
        return {
            "name": tally.name,
            "applied": tally.applied,
            "at": str(tally.span or "a Python pass"),
            "source": tally.text,
            "sections": self._sections(explain_rule(tally)),
        }

    def _sections(self, sections: list[Section]) -> list[tuple[str, list[int], int]]:
        return [
            (
                printable(section.title),
                [self._rows.setdefault(row, len(self._rows)) for row in section.rows],
                section.omitted,
            )
            for section in (section.at_most(_MOST_ROWS) for section in sections)
        ]
