"""Phase 1: `set` changes attributes."""

from __future__ import annotations

from gepass.engines.registry import EngineRegistry
from gepass.ir import Node, Plan
from gepass.ir.phases import Phase
from gepass.lang import actions
from gepass.planner.decisions.log import DecisionLog
from gepass.planner.decisions.priorities import Claim, Resolver, about_node, record_claims
from gepass.targets import target_of


def annotate(plan: Plan, log: DecisionLog, registry: EngineRegistry) -> None:
    log.fire(Phase.ANNOTATE)
    resolver = Resolver[tuple[Node, str]](
        lambda key: f"the attribute {key[1]} of {about_node(key[0])}"
    )
    claims = {a: Claim(a.value, a.origin, str(a)) for a in log.actions(actions.Set)}
    for action, claim in claims.items():
        resolver.add([(node, action.attribute) for node in action.nodes], claim)
    winners = resolver.winners()
    overridden = record_claims(log, Phase.ANNOTATE, claims, lambda a, n: winners[n, a.attribute])
    log.drop_overridden(Phase.ANNOTATE, overridden)

    changes: dict[Node, dict[str, object]] = {}
    for (node, name), claim in winners.items():
        changes.setdefault(node, {})[name] = claim.value
    if changes:
        log.interpreter.keep_as_read()
        target_of(plan.graph).set_attributes(plan.graph, changes)
        log.interpreter.forget()
        registry.forget_answers()
