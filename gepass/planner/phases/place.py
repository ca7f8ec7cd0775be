"""Phase 3: each node gets its pin, or else the cheapest engine that may run it."""

from __future__ import annotations

from collections.abc import Iterator

from attrs import frozen

from gepass.engines.interface import AcceptedLoss, Support
from gepass.ir import EngineSpec, Node, Origin, Plan
from gepass.ir.reasons import Placed, Reason, Refused
from gepass.planner.phases.constrain import Constraints, Refusal, Unit
from gepass.support.diagnostics import PlanError, counted

_RECORDED = Reason("the graph's file, or its op type, puts it there", Placed.FILE)
_ONLY_LOSSY = Reason("no engine that keeps its precision is left", Refused.PRECISION)


@frozen
class Choice:
    engine: EngineSpec
    reason: Reason | None = None
    """None where the engine is simply the cheapest."""
    origin: Origin | None = None


def place(plan: Plan, constraints: Constraints) -> None:
    plan.marks.clear()
    unplaced = []
    for unit in constraints.units(constraints.nodes):
        choice = choose(plan, constraints, unit)
        if choice is None:
            unplaced.append(unit)
        else:
            assign(plan, unit, choice)
    if unplaced:
        nodes = counted(sum(map(len, unplaced)), "node")
        refusals = (constraints.refusal(u, e) for u in unplaced for e in constraints.by_cost)
        unknown = any(each and each.reason.kind is Refused.UNKNOWN_OP for each in refusals)
        notes, code = _refusals(constraints, unplaced), "unknown-op" if unknown else "no-engine"
        raise PlanError(f"no engine can run {nodes}", notes=notes, code=code)


def assign(plan: Plan, unit: Unit, choice: Choice) -> None:
    record = plan.record
    for node in unit:
        plan.engine_of[node] = choice.engine
        record.engine_reason.pop(node, None)
        record.engine_origin.pop(node, None)
        if choice.reason is not None:
            record.engine_reason[node] = choice.reason
        if choice.origin is not None:
            record.engine_origin[node] = choice.origin


def choose(plan: Plan, constraints: Constraints, unit: Unit) -> Choice | None:
    """The engine of a unit that no `place` speaks about."""
    first = unit[0]
    if pin := constraints.pins.get(first):
        return Choice(pin.engine, Reason(str(pin), Placed.RULE), pin.origin)
    lossy = cause = passed_over = None
    for engine, reason in _preferences(plan, constraints, first):
        if refusal := constraints.refusal(unit, engine):
            cause = cause or _rule_behind(constraints, unit, engine, refusal)
            prefix = f"the next choice, as {engine.name} refuses it: "
            passed_over = passed_over or refusal.reason.after(prefix)
        elif any(map(_is_avoided, map(constraints.registry[engine].keeps_precision, unit))):
            lossy = lossy or Choice(engine, _ONLY_LOSSY)
        elif cause is not None:
            return Choice(engine, cause[0].after("the next choice, as "), cause[1])
        else:
            return Choice(engine, reason or passed_over)
    return lossy


def _is_avoided(precision: Support) -> bool:
    return not precision and not isinstance(precision, AcceptedLoss)


def _preferences(
    plan: Plan, constraints: Constraints, node: Node
) -> Iterator[tuple[EngineSpec, Reason | None]]:
    if node.recorded_engine is not None:
        yield plan.engines[node.recorded_engine], _RECORDED
    elif node.parent is not None and node.parent in plan.engine_of:
        reason = Reason(f'it follows its owner "{node.parent.name}"', Placed.OWNER)
        yield plan.engine_of[node.parent], reason
    for engine in constraints.by_cost:
        if engine.automatic:
            yield engine, None


def _rule_behind(
    constraints: Constraints, unit: Unit, engine: EngineSpec, refusal: Refusal
) -> tuple[Reason, Origin] | None:
    if refusal.origin is not None:
        who = "it" if len(unit) == 1 else f'"{refusal.node.name}"'
        like = engine.name, len(unit) == 1
        return refusal.reason.after(f"on {engine.name} {who} is ", like), refusal.origin
    tie = constraints.tied_by.get(refusal.node)
    if tie is not None and any(constraints.refusal((node,), engine) is None for node in unit):
        prefix = f'{engine.name} refuses its partner "{refusal.node.name}": '
        return refusal.reason.after(prefix, like=engine.name), tie
    return None


def _refusals(constraints: Constraints, units: list[Unit]) -> Iterator[str]:
    """Each node, and each engine's reason, with nodes that fail alike put together."""
    alike: dict[tuple[str, ...], list[Node]] = {}
    for unit in units:
        reasons = []
        for engine in constraints.by_cost:
            refusal = constraints.refusal(unit, engine)
            if refusal is None:
                reasons.append(f"{engine.name}: it takes nodes only by a pin or a rule")
            else:
                reasons.append(f"{engine.name}: {refusal if len(unit) > 1 else refusal.reason}")
        alike.setdefault(tuple(reasons), []).extend(unit)
    for shared_reasons, nodes in alike.items():
        yield ", ".join(f'"{node.name}" ({node.op})' for node in nodes)
        yield from (f"  {reason}" for reason in shared_reasons)
