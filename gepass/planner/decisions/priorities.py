"""Priority resolution: the highest claim on a thing wins, and a tie that disagrees is an error."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, TypeVar

from attrs import define

from gepass.ir import Node, Origin, Remark
from gepass.ir.phases import Phase
from gepass.lang.actions import Action, NodeAction
from gepass.planner.decisions.log import DecisionLog
from gepass.support.diagnostics import PlanError

Key = TypeVar("Key", bound=Hashable)
Kind = TypeVar("Kind", bound=NodeAction)


@define(eq=False, weakref_slot=False)
class Claim:
    value: Any
    origin: Origin
    said: str
    weight: int = 0
    """Ranks the claims of one priority."""

    @property
    def rank(self) -> tuple[int, int]:
        return self.origin.priority, self.weight


def conflict(subject: str, first: Claim, second: Claim) -> PlanError:
    origins = first.origin, second.origin
    one_rule = len({(origin.rule, origin.span and origin.span.source) for origin in origins}) == 1
    who = f"two matches of `{first.origin.rule}`" if one_rule else "two rules"
    hint = "narrow its `where`" if one_rule else "give one of them a higher `priority`"
    return PlanError(
        f"{who} of priority {first.origin.priority} disagree about {subject}",
        *dict.fromkeys(claim.origin.span for claim in (first, second) if claim.origin.span),
        notes=[f"`{claim.origin.rule}` says: {claim.said}" for claim in (first, second)],
        hint=hint,
    )


def about_node(node: Node) -> str:
    return f'node "{node.name}"'


class Resolver(Generic[Key]):
    def __init__(self, subject: Callable[[Key], str]) -> None:
        self._subject = subject
        self._leading: dict[Key, Claim] = {}
        self._disputed: dict[Key, Claim] = {}

    def add(self, keys: Iterable[Key], claim: Claim) -> None:
        rank = claim.rank
        for key in keys:
            leader = self._leading.get(key)
            if leader is None or rank > leader.rank:
                self._leading[key] = claim
                self._disputed.pop(key, None)
            elif rank == leader.rank and claim.value != leader.value:
                self._disputed.setdefault(key, claim)

    def winners(self) -> dict[Key, Claim]:
        for key, rival in self._disputed.items():
            raise conflict(self._subject(key), self._leading[key], rival)
        return self._leading


def record_claims(
    log: DecisionLog, phase: Phase, claims: dict[Kind, Claim], winner: Callable[[Kind, Node], Claim]
) -> dict[Action, str]:
    """Note how each action fared on each node. Returns those that won nowhere, with the reason."""
    overridden: dict[Action, str] = {}
    for action, claim in claims.items():
        won, reason = [], ""
        for node in action.nodes:
            best = winner(action, node)
            if best.value == claim.value:
                won.append(node)
            else:
                reason = f"`{best.origin.rule}` (priority {best.origin.priority}) says: {best.said}"
                log.remark(phase, [node], Remark(claim.origin, claim.said, "overridden", reason))
        log.remark(phase, won, Remark(claim.origin, claim.said))
        if reason and not won:
            overridden[action] = reason
    return overridden
