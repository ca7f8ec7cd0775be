"""Runs a program's rules on a plan, as far as matches. The passes apply those."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from time import perf_counter
from typing import Any

from gepass.diagnostics import GepassError
from gepass.ir import EngineSpec, Node, Plan
from gepass.ir.record import Miss
from gepass.lang.check.terms import Global, Term
from gepass.lang.eval.compiler import Compiler
from gepass.lang.eval.dependencies import Watch
from gepass.lang.eval.evidence import Evidence, gather_evidence
from gepass.lang.eval.matcher import find_candidates
from gepass.lang.eval.matches import Bound, Failure, Match
from gepass.lang.eval.outcomes import Decide, compile_rule
from gepass.lang.library.context import Fault, Readings, World
from gepass.lang.program import Program, Rule

__all__ = ["Interpreter", "Watch"]


class Interpreter:
    """Reads the decisions from `plan` as they stand at each call."""

    def __init__(
        self, program: Program, plan: Plan, supports: Callable[[EngineSpec, Node], bool]
    ) -> None:
        self.program, self.plan = program, plan
        self.seconds = 0.0
        """All the time spent matching and evaluating."""
        self._world = World(plan, {**program.engines, **plan.engines}, supports)
        self._compiler = Compiler(self._world)
        self._compiled: dict[Rule, Decide] = {}

    def run(self, rule: Rule) -> Iterator[Match | Failure]:
        """The outcome of every candidate, in file order."""
        with self._working():
            decide, candidates = self._prepare(rule)
            return iter(list(map(decide, candidates)))

    def watch(self, rules: Iterable[Rule]) -> Watch:
        with self._working():
            candidates = [
                (decide, bound) for decide, bounds in map(self._prepare, rules) for bound in bounds
            ]
        return Watch(candidates, self._compiler, self._working)

    def keep_as_read(self) -> None:
        """Evaluate the top-level `let`s, before `set` changes the graph under them."""
        with self._working():
            for names in self.program.namespaces:
                for term in names.own.values():
                    if isinstance(term, Global):
                        self._compiler.keep(term)

    def forget(self) -> None:
        """For when nodes' attributes and types have changed."""
        self._compiler.forget()

    def describe(self, failure: Failure) -> Miss:
        rule, frame = failure.rule, dict(enumerate(failure.bound))
        roots = [term for act in rule.actions if act.span is failure.clause for term in act.terms]
        with self._working():
            for step in rule.steps:
                if step.slot is not None:
                    frame[step.slot] = None
                    with suppress(GepassError):  # The real run may have stopped before this `let`.
                        frame[step.slot] = self._compiler.evaluate(step.term, frame)
                elif step.term.span is failure.clause:
                    roots = [step.term]
                    break
            values = gather_evidence(roots, frame, self._compiler)
        names = tuple(each.name for each in failure.bound)
        return Miss(names, failure.clause, failure.unknown, values)

    def evaluate(self, term: Term) -> Any:
        """The value of a query or an expectation."""
        with self._working():
            return self._compiler.evaluate(term)

    def values_of_lets(self, match: Match) -> list[Any]:
        frame = dict(enumerate(match.bound))
        with self._working():
            for step in match.rule.steps:
                if step.slot is not None:
                    frame[step.slot] = self._compiler.evaluate(step.term, frame)
            return [self._compiler.evaluate(term, frame) for term in match.rule.lets]

    def evidence(self, term: Term) -> Evidence:
        with self._working():
            return gather_evidence([term], {}, self._compiler)

    def _prepare(self, rule: Rule) -> tuple[Decide, list[Bound]]:
        if rule not in self._compiled:
            self._compiled[rule] = compile_rule(rule, self._compiler)
        if self._is_switched_off(rule):
            return self._compiled[rule], [()]
        try:
            return self._compiled[rule], find_candidates(rule.pattern, self._world)
        except Fault as fault:
            raise fault.at(rule.match_span) from None

    def _is_switched_off(self, rule: Rule) -> bool:
        """Whether it fails before it looks at a matched name, so one failure can stand for all."""
        leading = takewhile(lambda s: not (s.term.variables or s.term.reads_decisions), rule.steps)
        with suppress(GepassError):  # Only a candidate, if there is one, may raise it.
            return any(self._compiler.evaluate(step.term) is False for step in leading)
        return False

    @contextmanager
    def _working(self, readings: Readings | None = None) -> Iterator[None]:
        self._world.readings = readings or Readings(tracked=False)
        self._world.targets = 0
        start = perf_counter()
        try:
            yield
        finally:
            self.seconds += perf_counter() - start
