"""The end of phase 0: `precision` converts nodes, which makes a new graph."""

from __future__ import annotations

from contextlib import suppress

from gepass.engines.registry import EngineRegistry
from gepass.ir import Graph, Node, Plan
from gepass.ir.phases import Phase
from gepass.ir.precision import DEFAULT_BLOCK, IN_BLOCKS, Precision
from gepass.ir.record import Conversion, Remark
from gepass.lang import actions
from gepass.lang.eval.interpreter import Interpreter
from gepass.lang.program import Program
from gepass.planner.decisions.history import History
from gepass.planner.decisions.log import DecisionLog
from gepass.planner.decisions.priorities import Claim, Resolver, about_node
from gepass.support.diagnostics import InputError, PlanError
from gepass.targets import target_of


def convert(plan: Plan, log: DecisionLog, registry: EngineRegistry) -> None:
    log.fire(Phase.PRECISION)
    claims = {action: _claim(action) for action in log.actions(actions.Precision) if action.nodes}
    if not claims:
        return
    target, ranges = target_of(plan.graph), log.interpreter.program.ranges
    resolver = Resolver[Node](lambda node: f"the precision of {about_node(node)}")
    for action, claim in claims.items():
        spans = filter(None, [action.origin.span])
        if not target.rewritable:
            message = f"`precision` cannot be used on a {target.format.upper()} graph"
            raise PlanError(message, *spans, hint='add `where graph.format == "onnx"` to the rule')
        if action.name == "int8" and ranges is None:
            hint = "give real inputs with `--calibrate FILE.npz`, or with `calibration=` in Python"
            raise InputError('the precision "int8" needs calibration', *spans, hint=hint)
        resolver.add(action.nodes, claim)
    winners = resolver.winners()
    refusals = {
        node: reason
        for node, claim in winners.items()
        if (reason := target.why_not_converted(node, claim.value, ranges))
    }
    _log_outcomes(log, claims, winners, refusals)

    before, history = plan.graph, History(plan)
    wanted = {node: claim.value for node, claim in winners.items() if node not in refusals}
    plan.graph, made = target.convert(before, wanted, ranges)
    if not made:
        return
    history.add_converted({node.name: names for node, (_, names) in made.items()})
    history.close()
    log.follow(history.now)
    log.interpreter.restart()
    registry.forget_answers()
    plan.record.unconverted = before
    plan.record.conversions = [
        Conversion(winners[node].origin, node, precision, history.now([node]))
        for node, (precision, _) in made.items()
    ]


def look_ahead(graph: Graph, program: Program, registry: EngineRegistry) -> None:
    """Makes the registry answer for each node in the precision that the rules will give it."""
    registry.forget_answers()
    if all(rule.phase != Phase.PRECISION for rule in program.rules):
        return
    trial = Plan(graph, program.engines)
    with suppress(PlanError):  # If it still holds after rewriting, the real phase reports it.
        convert(trial, DecisionLog(program, Interpreter(program, trial, registry), trial), registry)
    later = {node.name: node for node in trial.graph.compute_nodes()}
    registry.forget_answers({n: later.get(n.name, n) for n in graph.compute_nodes()})


def _claim(action: actions.Precision) -> Claim:
    block = action.options.get("block", DEFAULT_BLOCK)
    precision = Precision(action.name, block if action.name in IN_BLOCKS else DEFAULT_BLOCK)
    return Claim(precision, action.origin, str(action))


def _log_outcomes(
    log: DecisionLog,
    claims: dict[actions.Precision, Claim],
    winners: dict[Node, Claim],
    refusals: dict[Node, str],
) -> None:
    ineffective: dict[actions.Action, str] = {}
    for action, claim in claims.items():
        remarks = []
        for node in action.nodes:
            best, remark = winners[node], Remark(claim.origin, claim.said)
            if best.value != claim.value:
                said = f"`{best.origin.rule}` (priority {best.origin.priority}) says: {best.said}"
                remark.outcome, remark.reason = "overridden", said
            elif node in refusals:
                remark.outcome, remark.reason = "dropped", refusals[node]
            log.remark(Phase.PRECISION, [node], remark)
            remarks.append(remark)
        if all(remark.reason for remark in remarks):
            ineffective[action] = remarks[0].reason
    log.drop_overridden(Phase.PRECISION, ineffective)
