"""Phase 0: `expand` and `replace`, in rounds that each make a new graph.

The first round offers the model's nodes to both actions. Each later one offers only the newest
nodes, and only to `expand`, and their number is limited. So rewriting ends.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from attrs import evolve

from gepass.engines.registry import EngineRegistry
from gepass.ir import Graph, Origin, Plan
from gepass.ir.phases import Phase
from gepass.ir.record import Rewrite
from gepass.lang import limits
from gepass.lang.actions import Expand, Rewriting
from gepass.lang.eval.matches import Match
from gepass.partition.kernels import constant_nodes
from gepass.planner.decisions.history import History
from gepass.planner.decisions.log import DecisionLog, Firing, on_nodes
from gepass.planner.decisions.rewrites import BodyChooser, Candidate, candidates_of, resolve
from gepass.planner.phases.precision import look_ahead
from gepass.support.collections import grouped
from gepass.support.diagnostics import Diagnostic, PlanError
from gepass.targets import target_of


def rewrite(
    plan: Plan, log: DecisionLog, registry: EngineRegistry, choose_body: BodyChooser | None
) -> list[Diagnostic]:
    """Leaves the last graph in the plan. Returns its warnings and notes."""
    if not log.rules(Phase.REWRITE):
        return []
    look_ahead(plan.graph, log.interpreter.program, registry)
    try:
        return _rewrite(plan, log, registry, choose_body)
    finally:
        registry.forget_answers()


def _rewrite(
    plan: Plan, log: DecisionLog, registry: EngineRegistry, choose_body: BodyChooser | None
) -> list[Diagnostic]:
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
    newest, depth = candidates, 0
    while rewrites := resolve(newest, choose_body or (lambda each: target.why_no_body(each.last))):
        if depth == limits.EXPANSION_DEPTH:
            warnings.append(_too_deep(newest, rewrites[0]))
            break
        taken = set(history.taken)
        graph, made = target.rewrite(plan.graph, rewrites, taken, most_nodes)
        look_ahead(graph, log.interpreter.program, registry)
        if refused := _refused(graph, made, registry):
            newest = _without(newest, refused)
            continue
        plan.graph, history.taken, depth = graph, taken, depth + 1
        history.add(made)
        log.interpreter.restart()
        newest = list(_expansions(log, {name for names in made.values() for name in names}))
        candidates = candidates + newest
    history.close()
    _log_outcomes(log, firings, candidates, history)
    return [*warnings, *_left_whole(candidates, history)]


def _refused(
    graph: Graph, made: Mapping[Rewrite, list[str]], registry: EngineRegistry
) -> dict[Rewrite, str]:
    """Those whose engines would not take the result. What reads only constants is computed once."""
    if not any(rewrite.taken_by for rewrite in made):
        return {}
    constants = constant_nodes(nodes := graph.compute_nodes())
    running = {node.name: node for node in nodes if node not in constants}
    refused = {}
    for rewrite, names in made.items():
        new, reasons = [running[name] for name in names if name in running], []
        for engine in rewrite.taken_by:
            if node := next((n for n in new if not registry.supports(engine, n)), None):
                why = registry.supports(engine, node).reason
                reasons.append(f"{engine.name} would not take its {node.op}: {why}")
        if reasons and len(reasons) == len(rewrite.taken_by):
            refused[rewrite] = reasons[0]
    return refused


def _without(candidates: list[Candidate], refused: Mapping[Rewrite, str]) -> list[Candidate]:
    """The others are resolved again, since one that lost to these may now win."""
    for candidate in candidates:
        candidate.remark.outcome, candidate.remark.reason = "applied", ""
        if candidate.rewrite in refused:
            candidate.drop(refused[candidate.rewrite])
    return [candidate for candidate in candidates if candidate.rewrite not in refused]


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
