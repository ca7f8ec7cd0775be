"""Priority: the highest that speaks about a thing decides, and a tie that disagrees is an error."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, TypeVar

from attrs import define

from gepass.diagnostics import PlanError
from gepass.ir import Node, Origin, Remark
from gepass.lang.eval.matches import Action
from gepass.planner.decisions.log import Ledger

Key = TypeVar("Key", bound=Hashable)


@define(eq=False, weakref_slot=False)
class Vote:
    value: Any
    origin: Origin
    said: str
    weight: int = 0
    """Ranks the votes of one priority."""

    @property
    def rank(self) -> tuple[int, int]:
        return self.origin.priority, self.weight


def conflict(subject: str, first: Vote, second: Vote) -> PlanError:
    origins = first.origin, second.origin
    one_rule = len({(origin.rule, origin.span and origin.span.source) for origin in origins}) == 1
    who = f"two matches of `{first.origin.rule}`" if one_rule else "two rules"
    hint = "narrow its `where`" if one_rule else "give one of them a higher `priority`"
    return PlanError(
        f"{who} of priority {first.origin.priority} disagree about {subject}",
        *dict.fromkeys(vote.origin.span for vote in (first, second) if vote.origin.span),
        notes=[f"`{vote.origin.rule}` says: {vote.said}" for vote in (first, second)],
        hint=hint,
    )


def about_node(node: Node) -> str:
    return f'node "{node.name}"'


class Ballot(Generic[Key]):
    def __init__(self, subject: Callable[[Key], str]) -> None:
        self._subject = subject
        self._leading: dict[Key, Vote] = {}
        self._disputed: dict[Key, Vote] = {}

    def cast(self, keys: Iterable[Key], vote: Vote) -> None:
        rank = vote.rank
        for key in keys:
            leader = self._leading.get(key)
            if leader is None or rank > leader.rank:
                self._leading[key] = vote
                self._disputed.pop(key, None)
            elif rank == leader.rank and vote.value != leader.value:
                self._disputed.setdefault(key, vote)

    def winners(self) -> dict[Key, Vote]:
        for key, rival in self._disputed.items():
            raise conflict(self._subject(key), self._leading[key], rival)
        return self._leading


def record_votes(
    ledger: Ledger, phase: int, votes: dict[Action, Vote], winner: Callable[[Action, Node], Vote]
) -> dict[Action, str]:
    """Note how each action fared on each node. Returns those that won nowhere, with the reason."""
    overridden = {}
    for action, vote in votes.items():
        won, reason = [], ""
        for node in action.targets:
            best = winner(action, node)
            if best.value == vote.value:
                won.append(node)
            else:
                reason = f"`{best.origin.rule}` (priority {best.origin.priority}) says: {best.said}"
                ledger.remark(phase, [node], Remark(vote.origin, vote.said, "overridden", reason))
        ledger.remark(phase, won, Remark(vote.origin, vote.said))
        if reason and not won:
            overridden[action] = reason
    return overridden
