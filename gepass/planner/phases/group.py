"""Phase 5: streams, scopes and splits are collected from the rules, and kernels are formed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterable

from gepass.engines.registry import EngineRegistry
from gepass.ir import Node, Plan, Remark, Scope, Split
from gepass.ir.graph import file_order
from gepass.ir.phases import Phase
from gepass.ir.reasons import Reason, Separated
from gepass.lang import actions
from gepass.lang.library.display import show
from gepass.partition.copies import find_copies
from gepass.partition.kernels import SplitRequests
from gepass.planner.decisions.disjoint import DisjointSets
from gepass.planner.decisions.log import DecisionLog
from gepass.planner.decisions.priorities import Claim, Resolver, about_node, record_claims
from gepass.targets import target_of


def group(
    plan: Plan, log: DecisionLog, registry: EngineRegistry, dissolved: Collection[Node]
) -> None:
    log.fire(Phase.GROUP)
    overridden = _assign_streams(plan, log)
    scopes, overridden_scopes = _collect_scopes(plan, log)
    log.drop_overridden(Phase.GROUP, overridden | overridden_scopes)
    splits = _collect_splits(log)

    taken_out = []
    for scope in scopes:
        members = [node for node in scope.members if node not in dissolved]
        scope.members = [node for node in members if node not in splits.around]
        for node in members:
            if origin := splits.around.get(node):
                reason = Reason(f"`{origin.rule}` splits around it", Separated.RULE)
                taken_out.append(Split(scope.name, node, reason, forced=False, origin=origin))
    plan.scopes = sorted((s for s in scopes if s.members), key=lambda s: s.members[0].index)

    target_of(plan.graph).form_kernels(plan, splits, registry, taken_out)
    listed = {(split.scope, split.node) for split in plan.splits}
    plan.splits += [split for split in taken_out if (split.scope, split.node) not in listed]
    plan.splits.sort(key=lambda split: split.node.index)
    plan.copies = find_copies(plan)


def _assign_streams(plan: Plan, log: DecisionLog) -> dict[actions.Action, str]:
    resolver = Resolver[Node](lambda node: f"the stream of {about_node(node)}")
    claims = {}
    for action in log.actions(actions.Stream):
        claims[action] = Claim(action.label, action.origin, str(action))
        resolver.add(action.nodes, claims[action])
    winners = resolver.winners()
    plan.record.stream_labels = {node: claim.value for node, claim in winners.items()}
    labels = sorted({claim.value for claim in winners.values()})
    numbers = {label: number for number, label in enumerate(labels, 1)}
    plan.stream_of = {node: node.stream for node in plan.engine_of}
    if not target_of(plan.graph).fixed_schedule:  # There, only the next compile acts on a label.
        plan.stream_of.update((node, numbers[claim.value]) for node, claim in winners.items())
    return record_claims(log, Phase.GROUP, claims, lambda _, node: winners[node])


def _collect_scopes(plan: Plan, log: DecisionLog) -> tuple[list[Scope], dict[actions.Action, str]]:
    """A scope is known by its name, or, if `fuse` made it, by one of its nodes."""
    fused = DisjointSets(action.nodes for action in log.actions(actions.Fuse))
    resolver = Resolver[Node](lambda node: f"the scope of {about_node(node)}")
    claims: dict[actions.Grouping, Claim] = {}
    for action in log.actions(actions.Grouping):
        if isinstance(action, actions.Scope):
            claims[action] = Claim(action.name, action.origin, str(action), weight=1)
        elif action.nodes:
            claims[action] = Claim(fused.leader(action.nodes[0]), action.origin, "fuse")
    for action, claim in claims.items():
        resolver.add(action.nodes, claim)
    winners = resolver.winners()

    marked = target_of(plan.graph).marked_scopes(plan.graph)
    scopes: dict[Hashable, Scope] = {scope.name: scope for scope in marked}
    for scope in marked:
        scope.members = [node for node in scope.members if node not in winners]
    for node in sorted(winners, key=file_order):
        claim = winners[node]
        if claim.value not in scopes:
            scopes[claim.value] = Scope(claim.value if claim.weight else "", [])
        scope = scopes[claim.value]
        scope.members.append(node)
        if scope.origin is None or claim.origin.priority > scope.origin.priority:
            scope.origin = claim.origin
    for scope in marked:
        scope.members.sort(key=file_order)
    _name_fused([s for key, s in scopes.items() if isinstance(key, Node)], taken=scopes)
    _set_options(scopes, claims)
    overridden = record_claims(log, Phase.GROUP, claims, lambda _, node: winners[node])
    return list(scopes.values()), overridden


def _name_fused(scopes: Iterable[Scope], taken: Collection[Hashable]) -> None:
    count: Counter[str] = Counter()
    for scope in scopes:
        assert scope.origin is not None
        rule = scope.origin.rule
        while not scope.name or scope.name in taken:
            count[rule] += 1
            scope.name = f"{rule}#{count[rule]}"


def _set_options(scopes: dict[Hashable, Scope], claims: dict[actions.Grouping, Claim]) -> None:
    resolver = Resolver[tuple[Scope, str]](lambda key: f'`{key[1]}` of the scope "{key[0].name}"')
    for action, claim in claims.items():
        if action.nodes and (scope := scopes.get(claim.value)):
            for option, value in action.options.items():
                said = f"{option}: {show(value)}"
                resolver.add([(scope, option)], Claim(value, action.origin, said))
    for (scope, option), claim in resolver.winners().items():
        setattr(scope, option, claim.value)


def _collect_splits(log: DecisionLog) -> SplitRequests:
    splits = SplitRequests()
    for action in log.actions(actions.Split):
        side = getattr(splits, action.side)
        for node in action.nodes:
            side.setdefault(node, action.origin)
        log.remark(Phase.GROUP, action.nodes, Remark(action.origin, str(action)))
    for constraint in log.actions(actions.Forbid, actions.Together):
        splits.constrained.update(constraint.nodes)
    return splits
