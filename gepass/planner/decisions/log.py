"""The decision log: runs the rules of each phase, and records what they did."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import TypeVar

from attrs import define, evolve

from gepass.ir import Node, Plan, Remark, RuleTally
from gepass.ir.phases import Phase
from gepass.lang.actions import Action, NodeAction, Place, Rewriting
from gepass.lang.eval.interpreter import Interpreter
from gepass.lang.eval.matches import Bound, Failure, Match
from gepass.lang.program import Program, Rule

Kind = TypeVar("Kind", bound=Action)


@define(eq=False, weakref_slot=False)
class Firing:
    """A match of a rule, or a proposal of a Python pass."""

    tally: RuleTally
    bound: Bound
    actions: tuple[Action, ...]


def on_nodes(action: Action, now: Callable[[Iterable[Node]], tuple[Node, ...]]) -> Action:
    """An action of a later phase, on what its nodes have become."""
    is_later = isinstance(action, NodeAction) and not isinstance(action, Rewriting)
    return evolve(action, nodes=now(action.nodes)) if is_later else action  # type: ignore[attr-defined, call-arg]


class DecisionLog:
    """All that it holds is filed under a phase, so that a review can roll phases back."""

    def __init__(self, program: Program, interpreter: Interpreter, plan: Plan) -> None:
        self.interpreter = interpreter
        self.tallies = {
            r: RuleTally(r.name, r.span, r.phase, r.priority, r.description, r.optional, r.text)
            for r in program.rules
        }
        self._written: set[type[Action]] = {
            Place,
            *(action.kind for rule in program.rules for action in rule.actions),
        }
        """The kinds of action that there can be. A Python pass places."""
        self._record = plan.record
        self._record.rules = list(self.tallies.values())
        self._firings: defaultdict[Phase, list[Firing]] = defaultdict(list)
        self._drops: defaultdict[Phase, dict[Firing, str]] = defaultdict(dict)
        self._remarks: defaultdict[Phase, list[tuple[Sequence[Node], Remark]]] = defaultdict(list)

    def rules(self, phase: Phase) -> list[Rule]:
        return [rule for rule in self.tallies if rule.phase == phase]

    def evaluate(self, phase: Phase) -> list[Firing]:
        """The matches of a phase's rules on the plan as it stands."""
        firings: list[Firing] = []
        for rule in self.rules(phase):
            tally = self.tallies[rule]
            failures = []
            for outcome in self.interpreter.run(rule):
                if isinstance(outcome, Match):
                    firings.append(Firing(tally, outcome.bound, outcome.actions))
                else:
                    failures.append(outcome)
            self.note_failures(rule, failures)
        return firings

    def note_failures(self, rule: Rule, failures: list[Failure]) -> None:
        tally = self.tallies[rule]
        tally.unknown = [(failure.bound, failure.clause) for failure in failures if failure.unknown]
        nearest = max(failures, key=lambda f: (f.progress, not f.unknown), default=None)
        tally.nearest_miss = None if nearest is None else self.interpreter.describe(nearest)

    def keep(self, phase: Phase, firings: Iterable[Firing]) -> None:
        for firing in firings:
            self._firings[phase].append(firing)
            firing.tally.fired = True

    def fire(self, phase: Phase) -> None:
        self.keep(phase, self.evaluate(phase))

    def drop(self, phase: Phase, firing: Firing, reason: str) -> None:
        self._drops[phase][firing] = reason

    def firings(self) -> Iterator[Firing]:
        """The matches so far that were not dropped, whose later actions are therefore due."""
        dropped = self._drops[Phase.REWRITE] | self._drops[Phase.REASSIGN]
        for phase in sorted(self._firings):
            yield from (firing for firing in self._firings[phase] if firing not in dropped)

    def actions(self, *kinds: type[Kind]) -> list[Kind]:
        if not any(issubclass(kind, kinds) for kind in self._written):
            return []
        return [a for firing in self.firings() for a in firing.actions if isinstance(a, kinds)]

    def remark(self, phase: Phase, nodes: Sequence[Node], remark: Remark) -> None:
        self._remarks[phase].append((nodes, remark))

    def drop_overridden(self, phase: Phase, overridden: Mapping[Action, str]) -> None:
        """Count as dropped the matches of `phase` of which every action lost on every node."""
        for firing in self._firings[phase] if overridden else ():
            if all(action in overridden for action in firing.actions):
                self.drop(phase, firing, overridden[firing.actions[0]])

    def follow(self, now: Callable[[Iterable[Node]], tuple[Node, ...]]) -> None:
        """For when there is a new graph."""
        for firing in chain.from_iterable(self._firings.values()):
            firing.actions = tuple(on_nodes(action, now) for action in firing.actions)
        for remarks in self._remarks.values():
            remarks[:] = [(now(nodes), remark) for nodes, remark in remarks]

    def rollback(self, *phases: Phase) -> None:
        for phase in phases:
            self._firings[phase].clear()
            self._drops[phase].clear()
            self._remarks[phase].clear()

    def close(self) -> None:
        """Write what stands into the plan's record."""
        for phase in Phase:
            for firing in self._firings[phase]:
                firing.tally.matches.append(firing.bound)
            for firing, reason in self._drops[phase].items():
                firing.tally.dropped.append((firing.bound, reason))
            for nodes, remark in self._remarks[phase]:
                for node in nodes:
                    self._record.remarks[node].append(remark)
