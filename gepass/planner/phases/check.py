"""Phase 7: the rules' `warn` and `error`, and gepass's own warnings about the final plan."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from gepass.engines.registry import EngineRegistry
from gepass.ir import Node, Plan, RuleTally
from gepass.ir.phases import Phase
from gepass.ir.quantised import quantised_units
from gepass.ir.record import Miss
from gepass.lang import actions
from gepass.lang.check.patterns import op_type
from gepass.lang.fixes import add_to_block
from gepass.lang.program import Rule
from gepass.planner.decisions.log import DecisionLog
from gepass.support.collections import grouped
from gepass.support.diagnostics import Diagnostic, Hint, did_you_mean, one_of
from gepass.targets import target_of


def check(plan: Plan, log: DecisionLog, registry: EngineRegistry) -> None:
    log.fire(Phase.CHECK)
    said = (
        Diagnostic(
            "error" if isinstance(action, actions.Error) else "warning",
            action.message,
            (action.origin.span,) if action.origin.span else (),
            code="rule",
        )
        for action in log.actions(actions.Warn)
    )
    plan.diagnostics += dict.fromkeys(said)
    plan.diagnostics += (
        _never_matched(plan, rule, tally)
        for rule, tally in log.tallies.items()
        if not tally.fired and not rule.optional and rule.phase != Phase.CHECK
    )
    plan.diagnostics += _lost_precision(plan, registry)
    plan.diagnostics += _cut_units(plan)
    plan.diagnostics += _engines_remarks(plan, registry)


def _never_matched(plan: Plan, rule: Rule, tally: RuleTally) -> Diagnostic:
    message = f"the rule `{rule.name}` never matched"
    warning = partial(Diagnostic, "warning", code="never-matched")
    advice = "if that is expected on some graphs, mark it `optional`"
    default_hint = Hint(advice, add_to_block(rule.span, "optional"))
    if miss := tally.nearest_miss:
        spans = (miss.clause or rule.span,)
        return warning(message, spans, default_hint, tuple(describe_miss(miss)))

    present = {(domain, node.op) for node in plan.engine_of for domain in (None, node.domain)}
    ops = {f"{domain}::{op}" if domain else op for domain, op in present}
    unmet = set().union(*(types for types in rule.pattern.op_types if types.isdisjoint(present)))
    absent = [(op, span) for op, span in rule.op_types if op_type(op) in unmet]
    tally.absent_ops = [op for op, _ in absent]
    for op, span in absent:
        if hint := did_you_mean(op, ops):
            tally.absent_ops, tally.hint = [op], hint
            return warning(f"{message}: {tally.why_no_candidate}", (span,), hint)
    return warning(f"{message}: {tally.why_no_candidate}", (rule.span,), default_hint)


def describe_miss(miss: Miss) -> Iterator[str]:
    where = ", ".join(f'"{name}"' for name in miss.bound) or "the graph"
    yield f"it came nearest at {where}, where this is {'unknown' if miss.unknown else 'false'}"
    yield from (f"  {text} is {value}" for text, value in miss.values)


def _lost_precision(plan: Plan, registry: EngineRegistry) -> Iterator[Diagnostic]:
    lossy: dict[tuple[str, str], list[Node]] = {}
    for node, engine in plan.engine_of.items():
        if not (answer := registry[engine].keeps_precision(node)):
            lossy.setdefault((engine.name, answer.reason), []).append(node)
    for (name, reason), nodes in lossy.items():
        which = one_of([node.name for node in nodes], "node")
        yield Diagnostic(
            "warning", f"{name} loses precision on {which}: {reason}", code="precision"
        )


def _cut_units(plan: Plan) -> Iterator[Diagnostic]:
    if len(plan.kernels) < 2 or not target_of(plan.graph).executable:
        return
    if cut := [unit.op.name for unit in quantised_units(plan.engine_of) if unit.is_cut(plan)]:
        yield Diagnostic(
            "warning",
            f"the plan cuts through the quantised unit of {one_of(cut, 'node')}",
            notes=("apart from its conversions the op runs in float, and its values may change",),
            hint="keep them on one engine, as the shipped rules try to, and split nowhere between",
            code="precision",
        )


def _engines_remarks(plan: Plan, registry: EngineRegistry) -> Iterator[Diagnostic]:
    unchecked = {
        e.name for node, e in plan.engine_of.items() if not registry.supports(e, node).checked
    }
    for engine, own in grouped((kernel.engine, kernel) for kernel in plan.kernels).items():
        for remark in registry[engine].plan_diagnostics(own):
            unchecked.discard(engine.name)  # It has given its own reason.
            yield remark
    if engines := ", ".join(sorted(unchecked)):
        yield Diagnostic(
            "note",
            f"support was not checked on {engines}: no `ops_info` table is set",
            code="unchecked",
        )
