"""The seven phases, in order."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from gepass.diagnostics import InputError, did_you_mean
from gepass.engines.roster import Roster
from gepass.ir import EngineSpec, Graph, Node, Plan
from gepass.lang.interpreter import Interpreter
from gepass.lang.program import Program
from gepass.passes.annotate import annotate
from gepass.passes.check import check
from gepass.passes.constrain import constrain
from gepass.passes.custom import Proposer, ReassignPass
from gepass.passes.group import group
from gepass.passes.ledger import GROUP, PLACE, REASSIGN, Ledger
from gepass.passes.place import place
from gepass.passes.reassign import reassign
from gepass.passes.review import review


def run_passes(
    graph: Graph,
    program: Program,
    *,
    excluded: Collection[str] = (),
    threads: int | None = None,
    passes: Sequence[ReassignPass] = (),
) -> tuple[Plan, Roster, Interpreter]:
    """Plan the graph. What `error` actions say is left in the plan's diagnostics."""
    plan = Plan(graph, program.engines)
    roster = Roster(program.engines, graph.format, threads)
    interpreter = Interpreter(program, plan, lambda e, node: roster.supports(e, node).supported)
    try:
        ledger = Ledger(program, interpreter, plan)
        proposers = [Proposer(each, plan) for each in sorted(passes, key=lambda p: p.name)]
        _run_phases(plan, ledger, roster, [_engine(plan, name) for name in excluded], proposers)
    except BaseException:
        roster.close()
        raise
    plan.diagnostics[:0] = [*program.warnings, *graph.warnings]
    return plan, roster, interpreter


def _run_phases(
    plan: Plan,
    ledger: Ledger,
    roster: Roster,
    excluded: Collection[EngineSpec],
    proposers: Sequence[Proposer],
) -> None:
    annotate(plan, ledger, roster)
    constraints = constrain(plan, ledger, roster, excluded)
    dissolved: set[Node] = set()
    repeat_from: int | None = PLACE
    while repeat_from is not None:
        plan.diagnostics.clear()
        ledger.take_back(GROUP)
        if repeat_from == PLACE:
            ledger.take_back(REASSIGN)
            roster.refresh()
            place(plan, constraints)
            reassign(plan, ledger, constraints, proposers)
        group(plan, ledger, roster, dissolved)
        repeat_from = review(ledger, constraints, dissolved)
    check(plan, ledger, roster)
    ledger.close()


def _engine(plan: Plan, name: str) -> EngineSpec:
    if name not in plan.engines:
        hint = did_you_mean(name, plan.engines) or f"there are {', '.join(sorted(plan.engines))}"
        raise InputError(f"there is no engine `{name}` to exclude", hint=hint)
    return plan.engines[name]
