"""The phases, in order."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from gepass.engines.registry import EngineRegistry
from gepass.ir import EngineSpec, Graph, Node, Plan
from gepass.ir.phases import Phase
from gepass.lang.eval.interpreter import Interpreter
from gepass.lang.program import Program
from gepass.planner.custom import Proposer, ReassignPass
from gepass.planner.decisions.log import DecisionLog
from gepass.planner.decisions.rewrites import BodyChooser
from gepass.planner.phases.annotate import annotate
from gepass.planner.phases.capacity import ban_overflow
from gepass.planner.phases.check import check
from gepass.planner.phases.constrain import constrain
from gepass.planner.phases.group import group
from gepass.planner.phases.place import place
from gepass.planner.phases.precision import convert
from gepass.planner.phases.reassign import reassign
from gepass.planner.phases.review import review
from gepass.planner.phases.rewrite import rewrite
from gepass.support.diagnostics import InputError, did_you_mean
from gepass.targets import target_of


def run_passes(
    graph: Graph,
    program: Program,
    *,
    excluded: Collection[str] = (),
    threads: int | None = None,
    passes: Sequence[ReassignPass] = (),
    choose_body: BodyChooser | None = None,
) -> tuple[Plan, EngineRegistry, Interpreter]:
    """Plan the graph. What `error` actions say is left in the plan's diagnostics."""
    plan = Plan(target_of(graph).fold_shapes(graph), program.engines)
    if plan.graph is not graph:
        plan.record.folded = len(graph.compute_nodes()) - len(plan.graph.compute_nodes())
    backends = program.catalog.backends_for(program.engines.values(), graph)
    registry = EngineRegistry(backends, threads)
    interpreter = Interpreter(program, plan, registry)
    registry.op_table = interpreter.check_op_table
    try:
        log = DecisionLog(program, interpreter, plan)
        proposers = [Proposer(each, plan) for each in sorted(passes, key=lambda p: p.name)]
        unusable = [_engine(plan, name) for name in excluded]
        warnings = rewrite(plan, log, registry, choose_body)
        convert(plan, log, registry)
        _run_phases(plan, log, registry, unusable, proposers)
        for spec in set(plan.engine_of.values()):
            if (options := registry[spec].stock_options()) is not None:
                plan.stock_options[spec] = options
    except BaseException:
        registry.close()
        raise
    plan.diagnostics[:0] = [*program.warnings, *plan.graph.warnings, *warnings]
    return plan, registry, interpreter


def _run_phases(
    plan: Plan,
    log: DecisionLog,
    registry: EngineRegistry,
    excluded: Collection[EngineSpec],
    proposers: Sequence[Proposer],
) -> None:
    annotate(plan, log, registry)
    constraints = constrain(plan, log, registry, excluded)
    dissolved: set[Node] = set()
    repeat_from: Phase | None = Phase.PLACE
    while repeat_from is not None:
        plan.diagnostics.clear()
        log.rollback(Phase.GROUP)
        if repeat_from == Phase.PLACE:
            log.rollback(Phase.REASSIGN)
            if registry.refresh():
                log.interpreter.forget()
            place(plan, constraints)
            reassign(plan, log, constraints, proposers)
            if ban_overflow(plan, constraints):
                continue
        group(plan, log, registry, dissolved)
        repeat_from = review(log, constraints, dissolved)
    check(plan, log, registry)
    log.close()


def _engine(plan: Plan, name: str) -> EngineSpec:
    if name not in plan.engines:
        hint = did_you_mean(name, plan.engines) or f"there are {', '.join(sorted(plan.engines))}"
        raise InputError(f"there is no engine `{name}` to exclude", hint=hint)
    return plan.engines[name]
