"""From scopes to kernels: cut, split until nothing deadlocks, and merge."""

from __future__ import annotations

from bisect import insort
from collections.abc import Callable

from attrs import evolve

from gepass.engines.interface import Support
from gepass.engines.registry import EngineRegistry
from gepass.ir import Kernel, Node, Plan, Scope, Split
from gepass.ir.graph import file_order
from gepass.ir.reasons import Reason, Separated
from gepass.partition.kernels import SplitRequests, adopt, make_kernel
from gepass.partition.strict import strict_diagnostic
from gepass.support.collections import grouped
from gepass.support.diagnostics import PlanError
from gepass.targets.ge.engines.engine import NOT_COMPILED
from gepass.targets.ge.kernels.circular_wait import DryRun, split_at_events
from gepass.targets.ge.kernels.cores import KINDS, Demands
from gepass.targets.ge.kernels.cuts import Cutter, why_nothing_fuses
from gepass.targets.ge.kernels.hold_and_wait import HoldAndWaitCheck
from gepass.targets.ge.kernels.marks import record_marks, strictness
from gepass.targets.ge.kernels.rewire import list_events, merge
from gepass.targets.ge.kernels.stream_steps import Piece, Schedule, StreamStep
from gepass.targets.ge.root import GeRoot, root_of

SUPER_KERNEL_ENGINE = "aicore"
_CUTS_UNKNOWN = """\
not known yet: the graph is not compiled, and shows no eligibility, streams or final order
compile it once with DUMP_GE_GRAPH=2, and add --compiled ge_proto_*_Build.txt"""


def form_kernels(plan: Plan, requests: SplitRequests, registry: EngineRegistry) -> None:
    def can_fuse(node: Node) -> Support:
        return registry[plan.engine_of[node]].can_fuse(node)

    root = root_of(plan.graph)
    schedule = Schedule(root)
    cutter = Cutter(schedule, requests, can_fuse)
    scopes, splits = _scopes_to_form(plan, root)
    unknown = {scope for scope in scopes if _awaits_compiling(scope, root, can_fuse)}
    engine = plan.engines[SUPER_KERNEL_ENGINE]
    for scope in scopes:
        groups, cuts = cutter.cut(scope)
        pieces = [Piece(scope, group) for group in groups]
        if not registry[engine].can_wait():
            cuts += [cut for piece in pieces for cut in split_at_events(piece)]
        splits += cuts

    # GE's check of a strict scope comes before its splits against deadlock, and ignores them.
    bypassed = _enforce_strictness(plan, [s for s in scopes if s not in unknown], splits)
    for step in schedule.steps:
        if step.piece is not None and step.piece.scope in bypassed:
            step.piece = None
    budget = {k: engine.options[f"{k}_cores"] for k in KINDS if f"{k}_cores" in engine.options}
    demands = Demands(budget, plan.engine_of) if budget and scopes else None
    deadlocks: list[Split] = []
    order = _split_deadlocks(schedule, demands, deadlocks)

    plan.splits = splits + deadlocks
    adopt(plan, [kernel for step in order if (kernel := _kernel_at(step, plan))])
    plan.stream_of.update((node, kernel.stream) for node, kernel in plan.kernel_of.items())
    plan.events = list_events(schedule)
    plan.merged = merge(plan, schedule)
    plan.record.cuts_unknown = _CUTS_UNKNOWN if unknown else None
    chip_dependent = {split.scope for split in deadlocks if budget}
    record_marks(
        plan, _pieces_to_mark(plan, scopes, unknown, chip_dependent, cutter), requests.around
    )


def _scopes_to_form(plan: Plan, root: GeRoot) -> tuple[list[Scope], list[Split]]:
    """Those that GE has yet to act on. The scopes of the kernels that it built join the plan."""
    plan.record.built = root.built
    ruled = any(scope.origin for scope in plan.scopes)
    plan.record.is_compiler_output = bool(root.built) or (
        root.is_compiled and not ruled and (root.is_final or not plan.scopes)
    )
    if not root.built:
        return plan.scopes, []
    scopes, splits = [], []
    for scope in plan.scopes:
        scope.members = [node for node in scope.members if node not in root.built]
        if scope.origin is not None and scope.members:
            scopes.append(evolve(scope, members=scope.members.copy()))
        elif scope.members:
            reason = Reason("GE left it unfused", Separated.UNFUSABLE)
            splits.append(Split(scope.name, scope.members[0], reason, forced=False))
    named = {scope.name: scope for scope in plan.scopes}
    for node, kernel in root.built.items():
        insort(
            named.setdefault(kernel.scope, Scope(kernel.scope, [])).members, node, key=file_order
        )
    plan.scopes = sorted((s for s in named.values() if s.members), key=lambda s: s.members[0].index)
    return scopes, splits


def _awaits_compiling(scope: Scope, root: GeRoot, can_fuse: Callable[[Node], Support]) -> bool:
    """Whether a member only looks ineligible. A `--compiled` dump is taken at its word."""
    if root.shows_eligibility or root.built or root.trace is not None:
        return False
    return any(
        can_fuse(node) is NOT_COMPILED and not why_nothing_fuses(node.graph)
        for node in scope.members
    )


def _pieces_to_mark(
    plan: Plan, scopes: list[Scope], unknown: set[Scope], chip_dependent: set[str], cutter: Cutter
) -> dict[Scope, list[list[Node]]]:
    """For the scopes that rule files made or cut. GE cuts the others by itself."""
    formed = (kernel for kernel in plan.kernels if kernel.members[0] not in plan.record.built)
    kernels = grouped((kernel.scope, kernel.members) for kernel in formed)
    pieces = {scope: kernels.get(scope.name, []) for scope in scopes}
    listed = {(split.scope, split.node, split.reason) for split in plan.splits}
    for scope in filter(unknown.__contains__, scopes):
        groups, cuts = cutter.cut_as_asked(scope)
        pieces[scope] = [[step.node for step in group] for group in groups]
        plan.splits += [cut for cut in cuts if (cut.scope, cut.node, cut.reason) not in listed]
    cut_by_rules = chip_dependent | {split.scope for split in plan.splits if split.origin}
    return {s: parts for s, parts in pieces.items() if s.origin or s.name in cut_by_rules}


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


def _enforce_strictness(plan: Plan, scopes: list[Scope], splits: list[Split]) -> set[Scope]:
    """Fail for each `abort` scope with a forced split, and return the `bypass` scopes with one."""
    forced = grouped((split.scope, split) for split in splits if split.forced)
    errors, bypassed = [], set()
    for scope in scopes:
        strict = scope.strict or strictness(scope.options, f'the scope "{scope.name}"')
        if strict is None or scope.name not in forced:
            continue
        diagnostic = strict_diagnostic(scope, strict, forced[scope.name])
        if strict == "abort":
            errors.append(diagnostic)
        else:
            plan.diagnostics.append(diagnostic)
            bypassed.add(scope)
    if errors:
        raise PlanError(errors)
    return bypassed


def _kernel_at(step: StreamStep, plan: Plan) -> Kernel | None:
    """The kernel that is launched at `step`, if one is."""
    piece, node = step.piece, step.op
    if piece is None:
        if node is None or not node.compute:
            return None
        kernel = make_kernel(
            [node], plan.engine_of[node], node.stream, runs_bodies=bool(node.bodies)
        )
        if built := plan.record.built.get(node):
            kernel.scope = built.scope
        return kernel
    if step is not piece.steps[0]:
        return None
    engine = plan.engines[SUPER_KERNEL_ENGINE]
    return make_kernel(piece.members, engine, piece.home.stream, piece.scope)
