"""Phase 5: streams, scopes and splits are collected from the rules, and kernels are formed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterable

from gepass.diagnostics import PlanError
from gepass.engines.registry import EngineRegistry
from gepass.ir import Node, Plan, Remark, Scope, Split
from gepass.ir.graph import file_order
from gepass.lang.eval.matches import Action
from gepass.lang.library.display import show
from gepass.planner.decisions.disjoint import DisjointSets
from gepass.planner.decisions.log import GROUP, Ledger
from gepass.planner.decisions.priorities import Ballot, Vote, about_node, record_votes
from gepass.planner.partition import convex as partition
from gepass.planner.partition.copies import find_copies
from gepass.planner.partition.events import find_events
from gepass.planner.partition.kernels import SplitRequests
from gepass.targets.ge import kernels as ge


def group(
    plan: Plan, ledger: Ledger, registry: EngineRegistry, dissolved: Collection[Node]
) -> None:
    ledger.fire(GROUP)
    overridden = _assign_streams(plan, ledger)
    scopes, overridden_scopes = _collect_scopes(plan, ledger)
    ledger.drop_overridden(GROUP, overridden | overridden_scopes)
    splits = _collect_splits(ledger)

    taken_out = []
    for scope in scopes:
        members = [node for node in scope.members if node not in dissolved]
        scope.members = [node for node in members if node not in splits.around]
        for node in members:
            if origin := splits.around.get(node):
                reason = f"`{origin.rule}` splits around it"
                taken_out.append(Split(scope.name, node, reason, forced=False, origin=origin))
    plan.scopes = sorted((s for s in scopes if s.members), key=lambda s: s.members[0].index)

    if plan.graph.format == "ge":
        ge.form_kernels(plan, splits, registry)
    else:
        partition.form_kernels(plan, splits, registry, taken_out)
        plan.events = find_events(plan)
    listed = {(split.scope, split.node) for split in plan.splits}
    plan.splits += [split for split in taken_out if (split.scope, split.node) not in listed]
    plan.splits.sort(key=lambda split: split.node.index)
    plan.copies = find_copies(plan)


def _assign_streams(plan: Plan, ledger: Ledger) -> dict[Action, str]:
    ballot = Ballot[Node](lambda node: f"the stream of {about_node(node)}")
    votes = {}
    for action in ledger.actions("stream"):
        if action.targets and plan.graph.format == "ge":
            raise PlanError(
                "`stream` cannot be used on a GE graph, which brings its own streams",
                *filter(None, [action.origin.span]),
                hint='add `where graph.format == "onnx"` to the rule',
            )
        votes[action] = Vote(action.text, action.origin, f'stream as "{action.text}"')
        ballot.cast(action.targets, votes[action])
    winners = ballot.winners()
    labels = sorted({vote.value for vote in winners.values()})
    numbers = {label: number for number, label in enumerate(labels, 1)}
    plan.stream_of = {node: node.stream for node in plan.engine_of}
    plan.stream_of.update((node, numbers[vote.value]) for node, vote in winners.items())
    return record_votes(ledger, GROUP, votes, lambda _, node: winners[node])


def _collect_scopes(plan: Plan, ledger: Ledger) -> tuple[list[Scope], dict[Action, str]]:
    """A scope is known by its name, or, if `fuse` made it, by one of its nodes."""
    actions = [action for action in ledger.actions("scope", "fuse") if action.targets]
    fused = DisjointSets(action.targets for action in actions if action.verb == "fuse")
    ballot = Ballot[Node](lambda node: f"the scope of {about_node(node)}")
    votes = {}
    for action in actions:
        if action.verb == "scope":
            votes[action] = Vote(action.text, action.origin, f'scope as "{action.text}"', weight=1)
        else:
            votes[action] = Vote(fused.leader(action.targets[0]), action.origin, "fuse")
        ballot.cast(action.targets, votes[action])
    winners = ballot.winners()

    marked = ge.marked_scopes(plan.graph) if plan.graph.format == "ge" else []
    scopes: dict[Hashable, Scope] = {scope.name: scope for scope in marked}
    for scope in marked:
        scope.members = [node for node in scope.members if node not in winners]
    for node in sorted(winners, key=file_order):
        vote = winners[node]
        if vote.value not in scopes:
            scopes[vote.value] = Scope(vote.value if vote.weight else "", [])
        scope = scopes[vote.value]
        scope.members.append(node)
        if scope.origin is None or vote.origin.priority > scope.origin.priority:
            scope.origin = vote.origin
    for scope in marked:
        scope.members.sort(key=file_order)
    _name_fused([s for key, s in scopes.items() if isinstance(key, Node)], taken=scopes)
    _set_options(scopes, votes)
    overridden = record_votes(ledger, GROUP, votes, lambda _, node: winners[node])
    return list(scopes.values()), overridden


def _name_fused(scopes: Iterable[Scope], taken: Collection[Hashable]) -> None:
    count: Counter[str] = Counter()
    for scope in scopes:
        assert scope.origin is not None
        rule = scope.origin.rule
        while not scope.name or scope.name in taken:
            count[rule] += 1
            scope.name = f"{rule}#{count[rule]}"


def _set_options(scopes: dict[Hashable, Scope], votes: dict[Action, Vote]) -> None:
    ballot = Ballot[tuple[Scope, str]](lambda key: f'`{key[1]}` of the scope "{key[0].name}"')
    for action, vote in votes.items():
        if scope := scopes.get(vote.value):
            for option, value in action.options.items():
                said = f"{option}: {show(value)}"
                ballot.cast([(scope, option)], Vote(value, action.origin, said))
    for (scope, option), vote in ballot.winners().items():
        setattr(scope, option, vote.value)


def _collect_splits(ledger: Ledger) -> SplitRequests:
    splits = SplitRequests()
    for action in ledger.actions("split"):
        side = getattr(splits, action.text)
        for node in action.targets:
            side.setdefault(node, action.origin)
        ledger.remark(GROUP, action.targets, Remark(action.origin, f"split {action.text}"))
    return splits
