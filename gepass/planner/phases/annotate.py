"""Phase 1: `set` changes attributes."""

from __future__ import annotations

from gepass.engines.registry import EngineRegistry
from gepass.ir import Node, Plan
from gepass.lang.library.display import show
from gepass.planner.decisions.log import ANNOTATE, Ledger
from gepass.planner.decisions.priorities import Ballot, Vote, about_node, record_votes
from gepass.targets import apply_attributes


def annotate(plan: Plan, ledger: Ledger, registry: EngineRegistry) -> None:
    ledger.fire(ANNOTATE)
    ballot = Ballot[tuple[Node, str]](lambda key: f"the attribute {key[1]} of {about_node(key[0])}")
    votes = {
        action: Vote(action.value, action.origin, f"set {action.text} = {show(action.value)}")
        for action in ledger.actions("set")
    }
    for action, vote in votes.items():
        ballot.cast([(node, action.text) for node in action.targets], vote)
    winners = ballot.winners()
    overridden = record_votes(ledger, ANNOTATE, votes, lambda a, node: winners[node, a.text])
    ledger.drop_overridden(ANNOTATE, overridden)

    changes: dict[Node, dict[str, object]] = {}
    for (node, name), vote in winners.items():
        changes.setdefault(node, {})[name] = vote.value
    if changes:
        ledger.interpreter.keep_as_read()
        apply_attributes(plan.graph, changes)
        ledger.interpreter.forget()
        registry.forget_answers()
