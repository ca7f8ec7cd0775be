"""What the page knows of a plan. Items refer to each other by their place in their list."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import takewhile
from typing import Any, TypeVar

from gepass.engines.registry import EngineRegistry
from gepass.ir import Copy, EngineSpec, Kernel, Node, Plan, RuleTally, Scope, Tensor
from gepass.ir.reasons import Placed, Refused
from gepass.ir.record import Rewrite
from gepass.partition.copies import find_transfers
from gepass.report.coverage import engine_share, explain_engine
from gepass.report.explain import Explainer, explain_rule, scope_facts
from gepass.report.precision import precision_of
from gepass.report.sections import Row, Section, grouped
from gepass.report.transfers import transfer_entry
from gepass.support.diagnostics import printable

Entry = dict[str, Any]
_T = TypeVar("_T", bound=Hashable)
_LONGEST_ATTRIBUTE = 300


def page_data(
    plan: Plan, registry: EngineRegistry, timings: Mapping[str, float], errors: Mapping[str, float]
) -> Entry:
    data = _Collector(plan, registry).collect()
    for node, entry in zip(plan.graph.compute_nodes(), data["nodes"], strict=True):
        entry |= {"seconds": timings.get(node.name), "sqnr": errors.get(node.name)}
    return data


class _Numbering(dict[_T, int]):
    """Gives each key the next number when it is first asked for."""

    def __missing__(self, key: _T) -> int:
        return self.setdefault(key, len(self))

    def of(self, keys: Iterable[_T | None]) -> list[int]:
        return [self[key] for key in keys if key is not None]


class _Collector:
    """Rows and sections repeat from node to node, so each is stored once."""

    def __init__(self, plan: Plan, registry: EngineRegistry) -> None:
        self._precisions = precision_of(plan)
        self._plan = plan
        self._registry = registry
        self._explainer = Explainer(plan, registry)
        self._nodes = {node: n for n, node in enumerate(plan.graph.compute_nodes())}
        self._kernels = {kernel: n for n, kernel in enumerate(plan.kernels)}
        self._rules = {
            (tally.name, tally.span and tally.span.source): n
            for n, tally in enumerate(plan.record.rules)
        }
        self._cuts = grouped(plan.splits, lambda split: split.scope)
        self._tensors = _Numbering[Tensor]()
        self._rows = _Numbering[Row]()
        self._sections = _Numbering[tuple[str, Row, tuple[int, ...]]]()

    def collect(self) -> Entry:
        plan = self._plan
        data = {
            "nodes": [self._node(node) for node in self._nodes],
            "kernels": [self._kernel(kernel) for kernel in plan.kernels],
            "engines": [self._engine(engine) for engine in self._explainer.engines],
            "rules": [self._rule(tally) for tally in plan.record.rules],
            "scopes": [self._scope(scope) for scope in plan.scopes],
            "events": [self._present([event.after, event.before]) for event in plan.events],
            "copies": [self._copy(copy) for copy in [*plan.copies, *find_transfers(plan)]],
            "rewrites": [self._rewrite(rewrite) for rewrite in plan.record.rewrites],
            "fallbacks": self._fallbacks(),
            "diagnostics": [diagnostic.render() for diagnostic in plan.diagnostics],
        }
        return data | {
            "tensors": [self._tensor(tensor) for tensor in self._tensors],
            "sections": list(self._sections),
            "rows": [[printable(cell) for cell in row] for row in self._rows],
        }

    def _node(self, node: Node) -> Entry:
        plan = self._plan
        origins = (remark.origin for remark in plan.record.remarks.get(node, ()))
        facts, *reasons = self._explainer.node(node)
        attributes = [(name, _attribute(value)) for name, value in node.attrs.items()]
        starts_body = all(other.graph is not node.graph for other in node.producers)
        return {
            "name": printable(node.name),
            "op": printable(node.op),
            "module": printable(node.module),
            "kernel": self._kernels[plan.kernel_of[node]],
            "inputs": self._tensors.of(node.inputs),
            "outputs": self._tensors.of(node.outputs),
            "after": self._present([*node.control_inputs, node.parent if starts_body else None]),
            "rules": sorted({self._rules[o.rule, o.span and o.span.source] for o in origins}),
            "sections": self._stored([facts, *reasons, Section("Attributes", attributes)]),
            "precision": self._precisions.get(node),
            **({"bodies": [*self._bodies(node)]} if node.bodies else {}),
        }

    def _bodies(self, owner: Node) -> Iterator[Entry]:
        """A body's last outputs become its owner's: a Loop's first is only its condition."""
        for label, body in owner.bodies.items():
            pairs = zip(body.outputs[::-1], owner.outputs[::-1], strict=False)
            yield {
                "label": printable(label),
                "nodes": self._present(body.nodes),
                "returns": [self._tensors.of(pair) for pair in pairs if all(pair)],
            }

    def _tensor(self, tensor: Tensor) -> Entry:
        kind = tensor.dtype or "?"
        if tensor.shape is not None:
            kind += f"[{', '.join(map(_dimension, tensor.shape))}]"
        graph = self._plan.graph
        roles = {
            "constant": tensor.is_const,
            "input": tensor.is_input and tensor.graph is graph,
            "output": tensor.is_output and tensor.graph is graph,
        }
        return {
            "name": printable(tensor.name),
            "type": printable(" of ".join([*tensor.containers, kind])),
            "role": next((role for role, holds in roles.items() if holds), ""),
        }

    def _kernel(self, kernel: Kernel) -> Entry:
        return {
            "name": printable(kernel.name),
            "engine": kernel.engine.name,
            "stream": kernel.stream,
            "scope": kernel.scope and printable(kernel.scope),
            "sections": self._stored(self._explainer.kernel(kernel, whole=True)),
        }

    def _engine(self, engine: EngineSpec) -> Entry:
        sections = explain_engine(self._plan, self._registry, engine, whole=True)
        return {
            "name": engine.name,
            "memory": engine.memory,
            "cost": engine.cost,
            "summary": engine_share(self._plan, engine),
            "sections": self._stored(sections),
        }

    def _rule(self, tally: RuleTally) -> Entry:
        dropped = {id(bound): f"dropped: {reason}" for bound, reason in tally.dropped}
        outcomes = [(bound, dropped.get(id(bound), "applied")) for bound in tally.matches]
        outcomes += [(bound, f"unknown: {clause.text}") for bound, clause in tally.unknown]
        return {
            "name": tally.name,
            "applied": tally.applied,
            "at": str(tally.span or "a Python pass"),
            "source": tally.text,
            "matches": [(self._bound(bound), outcome) for bound, outcome in outcomes],
            "sections": self._stored(explain_rule(tally, with_matches=False)),
        }

    def _bound(self, bound: tuple[Any, ...]) -> list[int | str]:
        """A node that a rewrite has taken away is given by its name."""
        nodes = (node for i in bound for node in (i.nodes if isinstance(i, Kernel) else [i]))
        return [self._nodes.get(node, printable(node.name)) for node in nodes]

    def _scope(self, scope: Scope) -> Entry:
        return {
            "name": printable(scope.name),
            "nodes": self._present(scope.members),
            "sections": self._stored([Section("", scope_facts(scope, located=False))]),
            "cuts": [
                (self._bound((cut.node,)), printable(cut.reason), self._present(cut.path))
                for cut in self._cuts.get(scope.name, ())
            ],
        }

    def _copy(self, copy: Copy) -> Entry:
        return {
            "tensor": self._tensors[copy.tensor],
            "source": copy.source,
            "target": copy.target,
            "bytes": transfer_entry(copy)["bytes"],
        }

    def _rewrite(self, rewrite: Rewrite) -> Entry:
        origin, function = rewrite.origin, rewrite.function
        return {
            "rule": self._rules[origin.rule, origin.span and origin.span.source],
            "replaced": [(printable(node.name), printable(node.op)) for node in rewrite.replaced],
            "nodes": self._present(rewrite.nodes),
            "function": function and {"name": function.name, "source": function.text},
            "difference": None if rewrite.error is None else f"{rewrite.error:.1e}",
        }

    def _fallbacks(self) -> list[Entry]:
        reasons, engine_of = self._plan.record.engine_reason, self._plan.engine_of
        explained = (node for node in self._nodes if reasons.get(node))
        alike = grouped(explained, lambda node: (engine_of[node], reasons[node].key))
        return [
            {
                "engine": engine_of[nodes[0]].name,
                "reason": printable(reasons[nodes[0]]),
                "nodes": self._present(nodes),
            }
            for nodes in sorted(map(self._refused, alike.values()), key=len, reverse=True)
            if nodes
        ]

    def _refused(self, alike: list[Node]) -> list[Node]:
        """A node that is `together` with a refused one shares its reason, and counts too."""
        own = [node for node in alike if self._was_refused(node)]
        kind = self._plan.record.engine_reason[alike[0]].kind
        return alike if own and (kind is Placed.BAN or isinstance(kind, Refused)) else own

    def _was_refused(self, node: Node) -> bool:
        """Whether an engine that it would go to first does not take it, or may not."""
        own, record = self._plan.engine_of[node], self._plan.record
        return any(
            (node, engine.name) in record.bans
            or not self._registry.supports(engine, node)
            or not self._registry[engine].keeps_precision(node)
            for engine in takewhile(lambda engine: engine is not own, self._explainer.engines)
            if engine.automatic and engine.name not in record.excluded
        )

    def _present(self, nodes: Iterable[Node | None]) -> list[int]:
        return [self._nodes[node] for node in nodes if node and node in self._nodes]

    def _stored(self, sections: list[Section]) -> list[int]:
        """The page writes the first title itself."""
        return [
            self._sections[printable(s.title) if n else "", s.header, tuple(self._rows.of(s.rows))]
            for n, s in enumerate(sections)
            if s.rows
        ]


def _dimension(dim: int | str | None) -> str:
    """What shape inference spells out for a derived size is not for reading."""
    return str(dim) if dim is not None and re.fullmatch(r"[\w +*.-]{1,40}", str(dim)) else "?"


def _attribute(value: object) -> str:
    text = str(value)
    return text if len(text) <= _LONGEST_ATTRIBUTE else f"{text[:_LONGEST_ATTRIBUTE]}..."
