"""Phase 0: `expand` and `replace`, in rounds that each make a new graph.

The first round offers the model's nodes to both actions. Each later one offers only the newest
nodes, and only to `expand`, and their number is limited. So rewriting ends.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

from attrs import evolve

from gepass.engines.registry import EngineRegistry
from gepass.ir import Origin, Plan
from gepass.ir.phases import Phase
from gepass.ir.record import Rewrite
from gepass.lang import limits
from gepass.lang.actions import Expand, Rewriting
from gepass.lang.eval.matches import Match
from gepass.planner.decisions.history import History
from gepass.planner.decisions.log import DecisionLog, Firing, on_nodes
from gepass.planner.decisions.rewrites import BodyChooser, Candidate, candidates_of, resolve
from gepass.support.collections import grouped
from gepass.support.diagnostics import Diagnostic, PlanError
from gepass.targets import target_of


def rewrite(
    plan: Plan, log: DecisionLog, registry: EngineRegistry, choose_body: BodyChooser | None
) -> list[Diagnostic]:
    """Leaves the last graph in the plan. Returns its warnings and notes."""
    firings = log.evaluate(Phase.REWRITE)
    if not firings:
        return []
    target = target_of(plan.graph)
    candidates = [
        candidate
        for firing in firings
        for action in firing.actions
        if isinstance(action, Rewriting)
        for candidate in candidates_of(firing, action)
    ]
    if candidates and not target.rewritable:
        first = candidates[0].rewrite
        verb = "replace" if first.function else "expand"
        raise PlanError(
            f"`{verb}` cannot be used on a {target.format.upper()} graph, "
            "whose ops gepass has no definitions of",
            *filter(None, [first.origin.span]),
            hint='add `where graph.format == "onnx"` to the rule',
        )

    history, warnings = History(plan), []
    most_nodes = limits.rewritten_nodes(len(history.taken))
    newest = candidates
    for depth in range(limits.EXPANSION_DEPTH + 1):
        rewrites = resolve(newest, choose_body or (lambda each: target.why_no_body(each.last)))
        if not rewrites:
            break
        if depth == limits.EXPANSION_DEPTH:
            warnings.append(_too_deep(newest, rewrites[0]))
            break
        plan.graph, made = target.rewrite(plan.graph, rewrites, history.taken, most_nodes)
        history.add(made)
        log.interpreter.restart()
        registry.forget_answers()
        newest = list(_expansions(log, {name for names in made.values() for name in names}))
        candidates = candidates + newest
    history.close()
    _log_outcomes(log, firings, candidates, history)
    return [*warnings, *_left_whole(candidates, history)]


def _left_whole(candidates: list[Candidate], history: History) -> Iterator[Diagnostic]:
    """A note for each op whose body failed its check."""
    alike: dict[tuple[Origin, str], list[Rewrite]] = {}
    for each in (candidate.rewrite for candidate in candidates):
        if each.fault and [node.name for node in history.now([each.last])] == [each.last.name]:
            alike.setdefault((each.origin, each.last.op), []).append(each)
    for (origin, op), (first, *others) in alike.items():
        more = f" and {len(others):,} more" if others else ""
        message = (
            f'the rule `{origin.rule}` leaves "{first.last.name}" ({op}){more} unexpanded: '
            f"{first.fault}"
        )
        yield Diagnostic("note", message, tuple(filter(None, [origin.span])), code="rewrite")


def _expansions(log: DecisionLog, offered: Collection[str]) -> Iterator[Candidate]:
    for rule in log.rules(Phase.REWRITE):
        if not any(action.kind is Expand for action in rule.actions):
            continue
        for match in log.interpreter.run(rule):
            if isinstance(match, Match):
                firing = Firing(log.tallies[rule], match.bound, match.actions)
                for action in match.actions:
                    if isinstance(action, Expand):
                        nodes = tuple(node for node in action.nodes if node.name in offered)
                        yield from candidates_of(firing, evolve(action, nodes=nodes))


def _too_deep(candidates: list[Candidate], first: Rewrite) -> Diagnostic:
    reason = f"it lies {limits.EXPANSION_DEPTH} expansions deep, which is the limit"
    for candidate in candidates:
        if candidate.remark.outcome == "applied":
            candidate.drop(reason)
    message = f'node "{first.last.name}" ({first.last.op}) is not expanded: {reason}'
    return Diagnostic("warning", message, tuple(filter(None, [first.origin.span])), code="rewrite")


def _log_outcomes(
    log: DecisionLog, first_round: list[Firing], candidates: list[Candidate], history: History
) -> None:
    remarks_of = grouped((candidate.firing, candidate.remark) for candidate in candidates)
    for candidate in candidates:
        log.remark(Phase.REWRITE, history.now(candidate.rewrite.replaced), candidate.remark)
    counted = set(first_round)
    for firing in dict.fromkeys([*first_round, *remarks_of]):
        remarks = remarks_of.get(firing, [])
        applied = any(remark.outcome == "applied" for remark in remarks)
        # Most new nodes have no body, and would drown the count of what was dropped.
        if applied or firing in counted:
            firing.actions = tuple(on_nodes(action, history.now) for action in firing.actions)
            log.keep(Phase.REWRITE, [firing])
            if not applied:
                reason = remarks[0].reason if remarks else "it names no node"
                log.drop(Phase.REWRITE, firing, reason)
