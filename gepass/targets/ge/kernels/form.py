"""From scopes to kernels: cut, split until nothing deadlocks, and merge."""

from __future__ import annotations

from gepass.diagnostics import PlanError
from gepass.engines.registry import EngineRegistry
from gepass.ir import Kernel, Plan, Scope, Split
from gepass.planner.partition.kernels import SplitRequests, adopt, make_kernel
from gepass.planner.partition.strict import strict_diagnostic
from gepass.targets.ge.kernels.circular_wait import DryRun, split_at_events
from gepass.targets.ge.kernels.cores import KINDS, Demands
from gepass.targets.ge.kernels.cuts import Cutter
from gepass.targets.ge.kernels.hold_and_wait import HoldAndWaitCheck
from gepass.targets.ge.kernels.marks import strictness
from gepass.targets.ge.kernels.rewire import list_events, merge
from gepass.targets.ge.kernels.stream_steps import Piece, Schedule, StreamStep

SUPER_KERNEL_ENGINE = "aicore"


def form_kernels(plan: Plan, splits: SplitRequests, registry: EngineRegistry) -> None:
    schedule = Schedule(plan.graph)
    cutter = Cutter(schedule, splits, lambda node: registry[plan.engine_of[node]].can_fuse(node))
    groups: dict[Scope, list[list[StreamStep]]] = {}
    cuts: list[Split] = []
    for scope in plan.scopes:
        groups[scope], found = cutter.cut(scope)
        cuts += found
    engine = plan.engines[SUPER_KERNEL_ENGINE]
    budget = {k: engine.options[f"{k}_cores"] for k in KINDS if f"{k}_cores" in engine.options}
    demands = Demands(budget, plan.engine_of) if budget and groups else None

    bypassed = _enforce_strictness(plan, cuts)
    while True:
        for step in schedule.steps:
            step.piece = None
        pieces = [Piece(s, g) for s in groups if s.name not in bypassed for g in groups[s]]
        forced = (
            [] if registry[engine].can_wait() else [s for p in pieces for s in split_at_events(p)]
        )
        order = _split_deadlocks(schedule, demands, forced)
        newly_bypassed = _enforce_strictness(plan, forced)
        if not newly_bypassed:
            break
        # Other scopes may have been split only for the sake of those that are now left unfused.
        cuts += [split for split in forced if split.scope in newly_bypassed]
        bypassed |= newly_bypassed

    plan.splits = cuts + forced
    adopt(plan, [kernel for step in order if (kernel := _kernel_at(step, plan))])
    plan.stream_of.update((node, kernel.stream) for node, kernel in plan.kernel_of.items())
    plan.events = list_events(schedule)
    plan.merged = merge(plan, schedule)


def _split_deadlocks(
    schedule: Schedule, demands: Demands | None, splits: list[Split]
) -> list[StreamStep]:
    """Add to `splits` until the schedule runs, and return an order in which it does.

    A split can move a piece to another stream, so all is checked again after it. This ends: pieces
    only shrink, and a piece of one node waits for nothing while it runs.
    """
    while True:
        run = DryRun(schedule)
        found = run.splits or (HoldAndWaitCheck(run.order, demands).split() if demands else [])
        if not found:
            return run.order
        splits += found


def _enforce_strictness(plan: Plan, splits: list[Split]) -> set[str]:
    """Fail for each `abort` scope with a forced split, and name the `bypass` scopes with one."""
    forced: dict[str, list[Split]] = {}
    for split in splits:
        if split.forced:
            forced.setdefault(split.scope, []).append(split)
    errors, bypassed = [], set()
    for scope in plan.scopes:
        strict = scope.strict or strictness(scope.options, f'the scope "{scope.name}"')
        if strict is None or scope.name not in forced:
            continue
        diagnostic = strict_diagnostic(scope, strict, forced[scope.name])
        if strict == "abort":
            errors.append(diagnostic)
        else:
            plan.diagnostics.append(diagnostic)
            bypassed.add(scope.name)
    if errors:
        raise PlanError(errors)
    return bypassed


def _kernel_at(step: StreamStep, plan: Plan) -> Kernel | None:
    """The kernel that is launched at `step`, if one is."""
    piece, node = step.piece, step.op
    if piece is None:
        if node is None or not node.compute:
            return None
        return make_kernel([node], plan.engine_of[node], node.stream, runs_bodies=bool(node.bodies))
    if step is not piece.steps[0]:
        return None
    engine = plan.engines[SUPER_KERNEL_ENGINE]
    return make_kernel(piece.members, engine, piece.home.stream, piece.scope)
