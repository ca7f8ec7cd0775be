"""Why the plan is as it is, from the record of the run that made it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from gepass.engines.registry import EngineRegistry
from gepass.ir import EngineSpec, Kernel, Node, Plan, RuleTally, Scope, Split
from gepass.planner.phases.check import describe_miss
from gepass.report.coverage import explain_engine
from gepass.report.precision import precision_of
from gepass.report.rewrites import explain_replaced, origin_rows
from gepass.report.sections import (
    Row,
    Section,
    engine_reason,
    module_span,
    node_label,
    op_mix,
    some_names,
)
from gepass.report.summary import built_members
from gepass.support.diagnostics import InputError, Span, counted, did_you_mean


class Explainer:
    def __init__(self, plan: Plan, registry: EngineRegistry) -> None:
        self._plan = plan
        self._registry = registry
        self._precisions = precision_of(plan)
        self.engines = sorted(
            filter(registry.reads_format, plan.engines.values()), key=lambda e: (e.cost, e.name)
        )
        self._cuts: defaultdict[Kernel, list[Split]] = defaultdict(list)
        for split in [*plan.splits, *plan.record.group_cuts]:
            ends = (plan.kernel_of.get(node) for node in (split.node, *split.path[:1]))
            for kernel in dict.fromkeys(filter(None, ends)):
                self._cuts[kernel].append(split)

    def node_named(self, name: str) -> list[Section]:
        nodes = {node.name: node for node in self._plan.engine_of}
        if name not in nodes:
            if replaced := explain_replaced(self._plan, name):
                return replaced
            makers = (n for n in nodes.values() for t in n.outputs if t and t.name == name)
            if maker := next(makers, None):
                hint = f"that is a tensor, made by `{maker.name}`"
                raise InputError(f'there is no node "{name}"', hint=hint)
            raise _unknown("compute node", name, nodes)
        node = nodes[name]
        return [*self.node(node), *self.kernel(self._plan.kernel_of[node])]

    def node(self, node: Node) -> list[Section]:
        plan, engine = self._plan, self._plan.engine_of[node]
        why = engine_reason(plan, node)
        facts: list[Row] = [("engine", f"{engine.name}: {why}")]
        facts.append(("kernel", f"{plan.kernel_of[node].name}, on stream {plan.stream_of[node]}"))
        if node.module:
            facts.append(("module", node.module))
        if self._precisions.get(node, "float32") != "float32":
            facts.append(("precision", self._precisions[node]))
        facts += origin_rows(plan, node)
        if marks := plan.marks.get(node):
            facts.append(("marks", ", ".join(marks)))
        answers = [(e.name, f"cost {e.cost:g}", self._answer(e, node)) for e in self.engines]
        remarks = [
            (
                remark.origin.rule,
                f"priority {remark.origin.priority}",
                remark.said,
                f"{remark.outcome}: {remark.reason}" if remark.reason else remark.outcome,
                str(remark.origin.span or ""),
            )
            for remark in plan.record.remarks.get(node, ())
        ]
        return [
            Section(f'Node "{node.name}" ({node.op})', facts),
            Section("What the engines answered", answers),
            Section("What the rules said", list(dict.fromkeys(remarks)) or [("nothing",)]),
        ]

    def _answer(self, engine: EngineSpec, node: Node) -> str:
        support = self._registry.supports(engine, node)
        if not support:
            return f"no: {support.reason}"
        precision = self._registry[engine].keeps_precision(node)
        caveats = {
            "for static shapes only": support.static_only,
            "not checked": not support.checked,
            "only by a pin or a rule": not engine.automatic,
            f"losing precision: {precision.reason}": not precision,
        }
        return ", ".join(["yes", *(caveat for caveat, holds in caveats.items() if holds)])

    def kernel(self, kernel: Kernel, *, whole: bool = False) -> list[Section]:
        title = f"Kernel {kernel.name}: {counted(len(kernel.nodes), 'node')}"
        facts = [("holds", op_mix(kernel.nodes, 8)), ("is", self._kind(kernel))]
        if owner := kernel.graph.owner:
            label = next(name for name, body in owner.bodies.items() if body is kernel.graph)
            facts.append(("runs", f'in the {label} of "{owner.name}"'))
        if modules := module_span(kernel.nodes):
            facts.append(("in", modules))
        ends = [*map(_cut_row, self._cuts[kernel]), *self._borders(kernel, whole)]
        return [
            Section(title, facts),
            Section("Why it ends where it does", ends or [("no other kernel touches it",)]),
        ]

    def _kind(self, kernel: Kernel) -> str:
        name = kernel.engine.name
        if kernel.scope is not None:
            return f'a super kernel of the scope "{kernel.scope}"'
        if kernel.runs_bodies:
            return "one node, whose bodies have kernels of their own"
        if kernel.engine.composite:
            return f"a group of unscoped nodes, as {name} is a composite engine"
        if len(kernel.members) > 1:
            return "a quantised unit, which stays whole though no scope fuses it"
        return f"one node, which no scope fuses; {name} does not group nodes by itself"

    def _borders(self, kernel: Kernel, whole: bool) -> Iterator[Row]:
        """The neighbours that differ from the kernel in engine, stream, scope or body."""
        kernel_of = self._plan.kernel_of
        reads = (tensor.producer for tensor in kernel.inputs if tensor.producer)
        feeds = (node for tensor in kernel.outputs for node in tensor.consumers)
        for side, nodes in (("reads", reads), ("feeds", feeds)):
            alike: defaultdict[str, dict[str, None]] = defaultdict(dict)
            for node in nodes:
                if node.compute and (why := _difference(kernel, kernel_of[node])):
                    alike[why][node_label(node)] = None
            for why, names in alike.items():
                for shown in names if whole else [some_names([*names], 1)]:
                    yield f"{side} {shown}", why

    def engine_named(self, name: str) -> list[Section]:
        if name not in self._plan.engines:
            raise _unknown("engine", name, (engine.name for engine in self.engines))
        return explain_engine(self._plan, self._registry, self._plan.engines[name])

    def rule_named(self, name: str) -> list[Section]:
        rules = self._plan.record.rules
        found = [
            section for tally in rules if tally.name == name for section in explain_rule(tally)
        ]
        if not found:
            raise _unknown("rule", name, (tally.name for tally in rules))
        return found

    def scope_named(self, name: str) -> list[Section]:
        plan = self._plan
        scopes = {scope.name: scope for scope in plan.scopes}
        if name not in scopes:
            raise _unknown("scope", name, scopes)
        scope = scopes[name]
        pieces = [
            (kernel.name, f"stream {kernel.stream}", *self._contents(kernel))
            for kernel in plan.kernels
            if kernel.scope == name
        ]
        cuts: list[Row] = []
        for split in plan.splits:
            if split.scope == name:
                cuts.append(_cut_row(split))
                if len(split.path) > 2:
                    cuts.append(("", f"by way of {_path(split.path)}"))
        return [
            Section(f'Scope "{name}": {counted(len(scope.members), "node")}', scope_facts(scope)),
            Section("Pieces", pieces or [("none",)]),
            Section("Cuts", cuts or [("none",)]),
        ]

    def _contents(self, kernel: Kernel) -> Row:
        if built := self._plan.record.built.get(kernel.nodes[0]):
            return "built", ", ".join(built.members) if built.complete else built_members(built)
        return counted(len(kernel.nodes), "node"), some_names([n.name for n in kernel.nodes])


def scope_facts(scope: Scope, *, located: bool = True) -> list[Row]:
    source = "the graph's file"
    if origin := scope.origin:
        source = f"`{origin.rule}` at {origin.span}" if located else f"`{origin.rule}`"
    facts = {"max_nodes": scope.max_nodes, "strict": scope.strict, **scope.options}
    return [("from", source), *((key, str(it)) for key, it in facts.items() if it is not None)]


def _difference(kernel: Kernel, other: Kernel) -> str | None:
    if other.engine is not kernel.engine:
        return f"on {other.engine.name}"
    if other.graph is not kernel.graph:
        return "across the edge of a body"
    if other.scope != kernel.scope:
        return "in no scope" if other.scope is None else "in another scope"
    if other.stream != kernel.stream:
        return f"on stream {other.stream}"
    if kernel.scope is None and not kernel.engine.composite:
        return "in no scope either"
    return None


def _cut_row(split: Split) -> Row:
    return f"cut at {node_label(split.node)}", split.reason


def _path(nodes: Sequence[Node], reach: int = 4) -> str:
    names = [node.name for node in nodes]
    if len(names) > 2 * reach + 1:
        names[reach:-reach] = [f"({len(names) - 2 * reach:,} more)"]
    return " -> ".join(names)


def explain_rule(tally: RuleTally, *, with_matches: bool = True) -> list[Section]:
    facts: list[Row] = [("about", tally.description)] if tally.description else []
    facts += [
        ("at", str(tally.span)),
        ("phase", f"{tally.phase} ({tally.phase.name.lower()}), priority {tally.priority}"),
    ]
    title = f"Rule {tally.name}: {counted(len(tally.matches), 'match', 'matches')}"
    sections = [Section(title, facts), *(_matches(tally) if with_matches else ())]
    if miss := tally.nearest_miss:
        where, *values = describe_miss(miss)
        lines = [f"{where}:", *([_clause(miss.clause)] if miss.clause else []), *values]
        sections.append(Section("Nearest miss", [(line,) for line in lines]))
    elif not tally.matches:
        lines = [*filter(None, [tally.why_no_candidate, tally.hint])]
        sections.append(Section("Nearest miss", [(line,) for line in lines]))
    return sections


def _matches(tally: RuleTally) -> list[Section]:
    dropped = {id(bound) for bound, _ in tally.dropped}
    lists: dict[str, list[Row]] = {
        "Applied": [(_bound(bound),) for bound in tally.matches if id(bound) not in dropped],
        "Dropped": [(_bound(bound), reason) for bound, reason in tally.dropped],
        "Unknown": [(_bound(bound), _clause(clause)) for bound, clause in tally.unknown],
    }
    return [Section(f"{title}: {len(rows):,}", rows) for title, rows in lists.items() if rows]


def _bound(bound: tuple[Any, ...]) -> str:
    # A review may have replaced the kernel since, and given its name to another.
    parts = (
        f"the kernel of {some_names([node.name for node in item.nodes])}"
        if isinstance(item, Kernel)
        else node_label(item, quote="")
        for item in bound
    )
    return ", ".join(parts) or "the graph"


def _clause(span: Span) -> str:
    return f"line {span.line}: {' '.join(span.text.split())}"


def _unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    names = list(known)
    containing = [f"`{other}`" for other in names if name.casefold() in other.casefold()]
    hint: str | None = did_you_mean(name, names, most=3)
    if hint is None and containing:
        hint = f"did you mean {' or '.join(containing[:3])}?"
    if hint is None and names:
        hint = f"there are {some_names(names, 5)}"
    return InputError(f'there is no {kind} "{name}"', hint=hint or "this plan has none")
