"""What an engine did not get, and which of the reasons cost it most."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

from attrs import define, field

from gepass.engines.registry import EngineRegistry
from gepass.ir import EngineSpec, Node, Plan
from gepass.ir.reasons import Placed, Reason, Refused
from gepass.planner.decisions.disjoint import DisjointSets
from gepass.report.remedies import remedies
from gepass.report.sections import Row, Section, module_span, some_names, weights_text
from gepass.support.diagnostics import counted


@define(eq=False)
class _Cause:
    reason: Reason
    unsupported: bool
    nodes: list[Node] = field(factory=list)

    def cells(self, whole: bool) -> tuple[str, ...]:
        ops = [op for op, _ in Counter(node.op for node in self.nodes).most_common()]
        return (
            f"{len(self.nodes):,}",
            ", ".join(ops) if whole else some_names(ops, width=30),
            self.reason,
            module_span(self.nodes),
        )


def explain_engine(
    plan: Plan, registry: EngineRegistry, engine: EngineSpec, *, whole: bool = False
) -> list[Section]:
    causes: dict[Hashable, _Cause] = {}
    cause_of: dict[Node, _Cause] = {}
    for node in plan.graph.compute_nodes():
        if plan.engine_of[node] is not engine:
            support = registry.supports(engine, node)
            reason = _why_elsewhere(plan, engine, node) if support else support.reason
            cause_of[node] = causes.setdefault(reason.key, _Cause(reason, not support))
            cause_of[node].nodes.append(node)

    cuts, copies = _cuts(plan, engine, cause_of), _copies(plan, engine, cause_of)
    ranked = sorted(causes.values(), key=lambda c: (-cuts[c] - copies[c], -len(c.nodes)))
    rows = [(f"{cuts[cause]:,}", f"{copies[cause]:,}", *cause.cells(whole)) for cause in ranked]
    sections = [Section(f"Engine {engine.name}: {engine_share(plan, engine)}")]
    if rows:
        header = ("cuts", "copies", "nodes", "ops", "why", "in" if any(r[-1] for r in rows) else "")
        sections.append(Section("What it did not get, the costliest first", rows, header))
    if dropped := _dropped(plan, [node for c in ranked if c.unsupported for node in c.nodes]):
        title = "Rewrites that were dropped at nodes that it refuses"
        sections.append(Section(title, dropped).at_most(None if whole else 5))
    refused = {(c, node.op): node for c in ranked if c.unsupported for node in c.nodes}
    return sections + (remedies(registry, engine, [*refused.values()]) if refused else [])


def _dropped(plan: Plan, nodes: list[Node]) -> list[Row]:
    said = Counter(
        (remark.origin.rule, node.op, remark.reason)
        for node in nodes
        for remark in plan.record.remarks.get(node, ())
        if remark.outcome == "dropped" and remark.said.startswith(("replace", "expand"))
    )
    return [(rule, f"{count:,} {op}", why) for (rule, op, why), count in said.most_common()]


def engine_share(plan: Plan, engine: EngineSpec) -> str:
    nodes = sum(each is engine for each in plan.engine_of.values())
    kernels = sum(any(plan.engine_of[n] is engine for n in k.nodes) for k in plan.kernels)
    share = f"{nodes:,} of {counted(len(plan.engine_of), 'node')} in {counted(kernels, 'kernel')}"
    return ", ".join(filter(None, [share, weights_text(plan, engine)]))


def _why_elsewhere(plan: Plan, engine: EngineSpec, node: Node) -> Reason:
    """For a node that the engine supports."""
    record, other = plan.record, plan.engine_of[node]
    if engine.name in record.excluded:
        return Reason("it is excluded from this run", Placed.BAN)
    if ban := record.bans.get((node, engine.name)):
        return ban
    if node in record.engine_origin or node.pinned_engine or node.recorded_engine or node.parent:
        default = Reason("it costs less", Placed.COST)
    elif not engine.automatic:
        return Reason("it takes nodes only by a pin or a rule", Placed.COST)
    elif (other.cost, other.name) < (engine.cost, engine.name):
        amount = "less" if other.cost < engine.cost else "the same"
        return Reason(f"{other.name} costs {amount}", Placed.COST)
    else:
        default = Reason("it keeps the precision", Refused.PRECISION)
    return record.engine_reason.get(node, default).after(f"on {other.name}: ")


def _cuts(plan: Plan, engine: EngineSpec, cause_of: dict[Node, _Cause]) -> Counter[_Cause]:
    """Each connected region of other engines' nodes that touches the engine's is one cut."""
    regions = DisjointSets([n, *(p for p in n.producers if p in cause_of)] for n in cause_of)
    cuts: Counter[_Cause] = Counter()
    for region in regions.sets(cause_of):
        if any(plan.engine_of[n] is engine for m in region for n in (*m.producers, *m.consumers)):
            cuts.update({cause_of[node] for node in region})
    return cuts


def _copies(plan: Plan, engine: EngineSpec, cause_of: dict[Node, _Cause]) -> Counter[_Cause]:
    """The copies into the engine's memory by their makers, and those out of it by their readers."""
    copies: Counter[_Cause] = Counter()
    for copy in plan.copies:
        maker, readers = copy.tensor.producer, copy.tensor.consumers
        if maker not in cause_of:
            ends = [n for n in readers if n in cause_of and plan.engine_of[n].memory == copy.target]
        else:
            wanted = copy.target == engine.memory and any(n not in cause_of for n in readers)
            ends = [maker] if wanted else []
        copies.update({cause_of[node] for node in ends})
    return copies
