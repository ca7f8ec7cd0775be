"""Phase 4: `place` and `mark`, from the highest priority down, each to its fixpoint."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from gepass.ir import EngineSpec, Node, Origin, Plan, Remark
from gepass.lang.eval.matches import Action, Bound, Failure, Match
from gepass.lang.program import Rule
from gepass.planner.custom import Proposer
from gepass.planner.decisions.log import REASSIGN, Firing, Ledger
from gepass.planner.decisions.priorities import Vote, about_node, conflict
from gepass.planner.phases.constrain import Constraints, Unit
from gepass.planner.phases.place import Choice, assign, choose

_VERBS = ("place", "mark")


def reassign(
    plan: Plan, ledger: Ledger, constraints: Constraints, proposers: Sequence[Proposer]
) -> None:
    rules = ledger.rules(REASSIGN)
    carried = [f for f in ledger.firings() if any(a.verb in _VERBS for a in f.actions)]
    priorities = {rule.priority for rule in rules}
    priorities.update(firing.tally.priority for firing in carried)
    priorities.update(proposer.tally.priority for proposer in proposers)
    settled: dict[Node, Vote] = {}
    for priority in sorted(priorities, reverse=True):
        _Fixpoint(plan, ledger, constraints, settled).reach(
            [rule for rule in rules if rule.priority == priority],
            [firing for firing in carried if firing.tally.priority == priority],
            [proposer for proposer in proposers if proposer.tally.priority == priority],
        )


class _Fixpoint:
    """One priority's rounds. They end because a node moves once, and marks only grow.

    A unit of nodes is known by its first. A candidate is known by a key, under which its latest
    outcome replaces the one before.
    """

    def __init__(
        self, plan: Plan, ledger: Ledger, constraints: Constraints, settled: dict[Node, Vote]
    ) -> None:
        self._plan = plan
        self._ledger = ledger
        self._constraints = constraints
        self._settled = settled
        self._claims: dict[Node, Vote] = {}
        self._refusals: dict[tuple[Node, EngineSpec], str | None] = {}
        self._holding: dict[Hashable, Firing] = {}
        self._standing: dict[Firing, Hashable] = {}
        self._idle_on: defaultdict[Node, list[Hashable]] = defaultdict(list)

    def reach(self, rules: list[Rule], carried: list[Firing], proposers: list[Proposer]) -> None:
        watch = self._ledger.interpreter.watch(rules)
        failures: dict[Rule, dict[Bound, Failure]] = {rule: {} for rule in rules}
        self._holding.update((firing, firing) for firing in carried)
        due: list[Hashable] = [*carried]
        proposed: dict[Hashable, Firing] = {}
        moved: list[Node] = []
        marked: list[Node] = []
        while True:
            for outcome in watch.update(moved, marked):
                key = outcome.rule, outcome.bound
                if isinstance(outcome, Match):
                    tally = self._ledger.tallies[outcome.rule]
                    self._holding[key] = Firing(tally, outcome.bound, outcome.actions)
                    failures[outcome.rule].pop(outcome.bound, None)
                    due.append(key)
                else:
                    self._holding.pop(key, None)
                    failures[outcome.rule][outcome.bound] = outcome
            proposed = self._propose(proposers, proposed)
            moved, marked = self._round([*due, *proposed])
            if not moved and not marked:
                break
            due = [key for node in moved for key in self._idle_on.pop(node, ())]

        stood = set(self._standing.values())
        for rule, failed in failures.items():
            never_stood = [f for bound, f in failed.items() if (rule, bound) not in stood]
            self._ledger.note_failures(rule, never_stood)
        self._settle(stood)

    def _propose(
        self, proposers: list[Proposer], earlier: dict[Hashable, Firing]
    ) -> dict[Hashable, Firing]:
        for key in earlier:
            del self._holding[key]
        proposed: dict[Hashable, Firing] = {
            (proposer, firing.bound, firing.actions[0].engines): firing
            for proposer in proposers
            for firing in proposer.firings()
        }
        self._holding.update(proposed)
        return proposed

    def _round(self, due: list[Hashable]) -> tuple[list[Node], list[Node]]:
        """Apply the matches that change something, all judged by the state before the round."""
        acting = []
        for key in dict.fromkeys(due):
            firing = self._holding.get(key)
            if firing is None or self._why_dropped(firing):
                continue
            if self._changes_something(firing):
                self._standing[firing] = key
                acting.append(firing)
            else:
                for unit, _ in self._wishes(firing):
                    self._idle_on[unit[0]].append(key)
        moved = [node for firing in acting for node in self._claim(firing)]
        marked = [node for firing in acting for node in self._mark(firing)]
        return self._with_followers(moved), marked

    def _wishes(self, firing: Firing) -> Iterator[tuple[Unit, Action]]:
        for action in firing.actions:
            if action.verb == "place":
                for unit in self._constraints.units(action.targets):
                    yield unit, action

    def _why_dropped(self, firing: Firing) -> str | None:
        for unit, action in self._wishes(firing):
            key = unit[0], action.engines[0]
            if key not in self._refusals:
                self._refusals[key] = self._refusal(unit, action.engines[0])
            if reason := self._refusals[key]:
                return reason
        return None

    def _refusal(self, unit: Unit, engine: EngineSpec) -> str | None:
        pin, vote = self._constraints.pins.get(unit[0]), self._settled.get(unit[0])
        if pin is not None and pin.engine is not engine:
            return f'"{pin.node.name}" is {pin}'
        if vote is not None and vote.value is not engine:
            by = f"`{vote.origin.rule}` (priority {vote.origin.priority})"
            return f'"{unit[0].name}" is settled on {vote.value.name} by {by}'
        refusal = self._constraints.refusal(unit, engine)
        return None if refusal is None else f"{engine.name} refuses {refusal}"

    def _changes_something(self, firing: Firing) -> bool:
        engine_of, marks = self._plan.engine_of, self._plan.marks
        for action in firing.actions:
            if action.verb == "place":
                if any(engine_of[node] is not action.engines[0] for node in action.targets):
                    return True
            elif action.verb == "mark" and any(
                action.text not in marks.get(node, ()) for node in action.targets
            ):
                return True
        return False

    def _claim(self, firing: Firing) -> list[Node]:
        """Put the match's targets on their engines for good. Returns those that moved."""
        moved: list[Node] = []
        for unit, action in self._wishes(firing):
            engine, first = action.engines[0], unit[0]
            vote = Vote(engine, action.origin, _said(action))
            claim = self._claims.setdefault(first, vote)
            if claim.value is not engine:
                subject = next(node for node in action.targets if node in unit)
                raise conflict(about_node(subject), claim, vote)
            if claim is vote and first not in self._settled and first not in self._constraints.pins:
                if self._plan.engine_of[first] is not engine:
                    moved += unit
                assign(self._plan, unit, _placed(engine, action.origin))
        return moved

    def _mark(self, firing: Firing) -> Iterator[Node]:
        marks = self._plan.marks
        for action in firing.actions:
            if action.verb == "mark":
                for node in action.targets:
                    if action.text not in marks.get(node, ()):
                        marks[node] = tuple(sorted((*marks.get(node, ()), action.text)))
                        yield node

    def _with_followers(self, moved: list[Node]) -> list[Node]:
        """Let the bodies of moved owners follow them. The list grows as it is walked."""
        for owner in moved:
            for body in owner.bodies.values():
                for unit in self._constraints.units(node for node in body.nodes if node.compute):
                    if unit[0] in self._claims or unit[0] in self._settled:
                        continue
                    choice = choose(self._plan, self._constraints, unit)
                    assert choice is not None, "phase 3 found it an engine"
                    if choice.engine is not self._plan.engine_of[unit[0]]:
                        assign(self._plan, unit, choice)
                        moved += unit
        return moved

    def _settle(self, stood: set[Hashable]) -> None:
        counted = dict.fromkeys(self._standing, "")
        for key, firing in self._holding.items():
            reason = self._why_dropped(firing)
            if reason is None:
                self._claim(firing)
            if key not in stood:
                counted[firing] = reason or ""
        for firing, reason in counted.items():
            if firing.tally.phase == REASSIGN:
                self._ledger.keep(REASSIGN, [firing])
            if reason:
                self._ledger.drop(REASSIGN, firing, reason)
            for action in firing.actions:
                if action.verb in _VERBS:
                    remark = Remark(action.origin, _said(action))
                    if reason:
                        remark.outcome, remark.reason = "dropped", reason
                    self._ledger.remark(REASSIGN, action.targets, remark)
        for node, vote in self._claims.items():
            self._settled.setdefault(node, vote)


def _said(action: Action) -> str:
    if action.verb == "mark":
        return f'mark as "{action.text}"'
    return f"place on {action.engines[0].name}"


def _placed(engine: EngineSpec, origin: Origin) -> Choice:
    return Choice(engine, f"placed by `{origin.rule}` (priority {origin.priority})", origin)
