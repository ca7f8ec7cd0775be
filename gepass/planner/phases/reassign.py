"""Phase 4: `place` and `mark`, from the highest priority down, each to its fixpoint."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from gepass.ir import EngineSpec, Node, Origin, Plan, Remark
from gepass.ir.phases import Phase
from gepass.ir.reasons import Placed, Reason
from gepass.lang.actions import Mark, Place
from gepass.lang.eval.matches import Bound, Failure, Match
from gepass.lang.program import Rule
from gepass.planner.custom import Proposer
from gepass.planner.decisions.log import DecisionLog, Firing
from gepass.planner.decisions.priorities import Claim, about_node, conflict
from gepass.planner.phases.constrain import Constraints, Unit
from gepass.planner.phases.place import Choice, assign, choose

_Placements = list[tuple[Unit, Place]]


def reassign(
    plan: Plan, log: DecisionLog, constraints: Constraints, proposers: Sequence[Proposer]
) -> None:
    rules = log.rules(Phase.REASSIGN)
    carried = [f for f in log.firings() if any(a.phase == Phase.REASSIGN for a in f.actions)]
    priorities = {rule.priority for rule in rules}
    priorities.update(firing.tally.priority for firing in carried)
    priorities.update(proposer.tally.priority for proposer in proposers)
    settled: dict[Node, Claim] = {}
    for priority in sorted(priorities, reverse=True):
        _Fixpoint(plan, log, constraints, settled).reach(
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
        self, plan: Plan, log: DecisionLog, constraints: Constraints, settled: dict[Node, Claim]
    ) -> None:
        self._plan = plan
        self._log = log
        self._constraints = constraints
        self._settled = settled
        self._claims: dict[Node, Claim] = {}
        self._orders: dict[tuple[Origin, EngineSpec], tuple[Claim, Choice]] = {}
        self._refusals: dict[tuple[Node, EngineSpec], str | None] = {}
        self._holding: dict[Hashable, Firing] = {}
        self._standing: dict[Firing, Hashable] = {}
        self._idle_on: defaultdict[Node, list[Hashable]] = defaultdict(list)

    def reach(self, rules: list[Rule], carried: list[Firing], proposers: list[Proposer]) -> None:
        matcher = self._log.interpreter.incremental(rules)
        failures: dict[Rule, dict[Bound, Failure]] = {rule: {} for rule in rules}
        self._holding.update((firing, firing) for firing in carried)
        due: list[Hashable] = [*carried]
        proposed: dict[Hashable, Firing] = {}
        moved: list[Node] = []
        marked: list[Node] = []
        while True:
            for outcome in matcher.update(moved, marked):
                key = outcome.rule, outcome.bound
                if isinstance(outcome, Match):
                    tally = self._log.tallies[outcome.rule]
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
            self._log.note_failures(rule, never_stood)
        self._settle(stood)

    def _propose(
        self, proposers: list[Proposer], earlier: dict[Hashable, Firing]
    ) -> dict[Hashable, Firing]:
        for key in earlier:
            del self._holding[key]
        proposed = {key: firing for each in proposers for key, firing in each.firings().items()}
        self._holding.update(proposed)
        return proposed

    def _round(self, due: list[Hashable]) -> tuple[list[Node], list[Node]]:
        """Apply the matches that change something, all judged by the state before the round."""
        acting = []
        for key in dict.fromkeys(due):
            firing = self._holding.get(key)
            if firing is None:
                continue
            placements = self._placements(firing)
            if self._why_dropped(placements):
                continue
            if self._changes_something(firing):
                self._standing[firing] = key
                acting.append((firing, placements))
            else:
                for unit, _ in placements:
                    self._idle_on[unit[0]].append(key)
        moved = [node for _, placements in acting for node in self._claim(placements)]
        marked = [node for firing, _ in acting for node in self._mark(firing)]
        return self._with_followers(moved), marked

    def _placements(self, firing: Firing) -> _Placements:
        unit = self._constraints.unit
        return [
            (unit(node), action)
            for action in firing.actions
            if isinstance(action, Place)
            for node in action.nodes
        ]

    def _why_dropped(self, placements: _Placements) -> str | None:
        for unit, action in placements:
            key = unit[0], action.engine
            if key not in self._refusals:
                self._refusals[key] = self._refusal(unit, action.engine)
            if reason := self._refusals[key]:
                return reason
        return None

    def _refusal(self, unit: Unit, engine: EngineSpec) -> str | None:
        pin, claim = self._constraints.pins.get(unit[0]), self._settled.get(unit[0])
        if pin is not None and pin.engine is not engine:
            return f'"{pin.node.name}" is {pin}'
        if claim is not None and claim.value is not engine:
            by = f"`{claim.origin.rule}` (priority {claim.origin.priority})"
            return f'"{unit[0].name}" is settled on {claim.value.name} by {by}'
        refusal = self._constraints.refusal(unit, engine)
        return None if refusal is None else f"{engine.name} refuses {refusal}"

    def _changes_something(self, firing: Firing) -> bool:
        engine_of, marks = self._plan.engine_of, self._plan.marks
        for action in firing.actions:
            if isinstance(action, Place):
                for node in action.nodes:
                    if engine_of[node] is not action.engine:
                        return True
            elif isinstance(action, Mark):
                for node in action.nodes:
                    if action.label not in marks.get(node, ()):
                        return True
        return False

    def _claim(self, placements: _Placements) -> list[Node]:
        """Put the match's targets on their engines for good. Returns those that moved."""
        moved: list[Node] = []
        for unit, action in placements:
            engine, first = action.engine, unit[0]
            claim, choice = self._order(action)
            if held := self._claims.get(first):
                if held.value is not engine:
                    subject = next(node for node in action.nodes if node in unit)
                    raise conflict(about_node(subject), held, claim)
                continue
            self._claims[first] = claim
            if first not in self._settled and first not in self._constraints.pins:
                if self._plan.engine_of[first] is not engine:
                    moved += unit
                assign(self._plan, unit, choice)
        return moved

    def _order(self, action: Place) -> tuple[Claim, Choice]:
        """One pair serves all the matches of an action that name one engine."""
        key = origin, engine = action.origin, action.engine
        if key not in self._orders:
            reason = Reason(f"placed by `{origin.rule}` (priority {origin.priority})", Placed.RULE)
            self._orders[key] = Claim(engine, origin, str(action)), Choice(engine, reason, origin)
        return self._orders[key]

    def _mark(self, firing: Firing) -> Iterator[Node]:
        marks = self._plan.marks
        for action in firing.actions:
            if isinstance(action, Mark):
                for node in action.nodes:
                    if action.label not in marks.get(node, ()):
                        marks[node] = tuple(sorted((*marks.get(node, ()), action.label)))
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
            placements = self._placements(firing)
            reason = self._why_dropped(placements)
            if reason is None:
                self._claim(placements)
            if key not in stood:
                counted[firing] = reason or ""
        phase, log = Phase.REASSIGN, self._log
        log.keep(phase, [firing for firing in counted if firing.tally.phase == phase])
        remarks: dict[tuple[Origin, object, str], Remark] = {}
        for firing, reason in counted.items():
            if reason:
                log.drop(phase, firing, reason)
            for action in firing.actions:
                if isinstance(action, (Place, Mark)):
                    alike = (
                        action.origin,
                        action.engine if isinstance(action, Place) else action.label,
                        reason,
                    )
                    if alike not in remarks:
                        remarks[alike] = Remark(
                            action.origin, str(action), "dropped" if reason else "applied", reason
                        )
                    log.remark(phase, action.nodes, remarks[alike])
        for node, claim in self._claims.items():
            self._settled.setdefault(node, claim)
