"""Runs a program's rules on a plan, as far as matches. The planner applies those."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import repeat, takewhile
from time import perf_counter
from typing import Any

from attrs import evolve

from gepass.engines.interface import YES, Support, no
from gepass.engines.registry import EngineRegistry
from gepass.ir import EngineSpec, Node, Plan
from gepass.ir.record import Miss
from gepass.lang.check.terms import Global, Term
from gepass.lang.eval.compiler import Compiler
from gepass.lang.eval.dependencies import IncrementalMatcher
from gepass.lang.eval.evidence import Evidence, gather_evidence
from gepass.lang.eval.matcher import find_candidates
from gepass.lang.eval.matches import Bound, Decide, Failure, Match, compile_rule
from gepass.lang.library.context import Context, Dependencies, Fault
from gepass.lang.program import Program, Rule
from gepass.support.diagnostics import GepassError


class Interpreter:
    """Reads the decisions from `plan` as they stand at each call."""

    def __init__(self, program: Program, plan: Plan, registry: EngineRegistry) -> None:
        self.program, self.plan = program, plan
        self.seconds = 0.0
        """All the time spent matching and evaluating."""
        self._registry = registry
        self.restart()

    def restart(self) -> None:
        """Start afresh on the plan's graph, for when it is another one."""
        engines = {**self.program.engines, **self.plan.engines}
        self._context = Context(self.plan, engines, self._registry)
        self._context.timings = self.program.timings
        self._context.catalog, self._context.ranges = self.program.catalog, self.program.ranges
        self._compiler = Compiler(self._context)
        self._compiled: dict[Rule, Decide] = {}
        self._candidates: dict[Rule, list[Bound]] = {}

    def run(self, rule: Rule) -> Iterator[Match | Failure]:
        """The outcome of every candidate, in file order."""
        with self._working():
            return iter([decide(bound) for decide, bound in self._prepare(rule)])

    def incremental(self, rules: Iterable[Rule]) -> IncrementalMatcher:
        with self._working():
            candidates = [each for rule in rules for each in self._prepare(rule)]
        return IncrementalMatcher(candidates, self._compiler, self._working)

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
        rule, env = failure.rule, dict(enumerate(failure.bound))
        roots = [term for act in rule.actions if act.span is failure.clause for term in act.terms]
        with self._working():
            for premise in rule.premises:
                if premise.slot is not None:
                    env[premise.slot] = None
                    with suppress(GepassError):  # The real run may have stopped before this `let`.
                        env[premise.slot] = self._compiler.evaluate(premise.term, env)
                elif premise.term.span is failure.clause:
                    roots = [premise.term]
                    break
            values = gather_evidence(roots, env, self._compiler)
        names = tuple(each.name for each in failure.bound)
        return Miss(names, failure.clause, failure.unknown, values)

    def check_op_table(self, engine: EngineSpec, node: Node) -> Support | None:
        """What the engine's op table says of the node, if the engine has one."""
        table = self.program.op_tables.get(engine.name)
        if table is None:
            return None
        steps_left = self._context.steps_left  # A rule may be asking, through `supports`.
        try:
            refusal = table.refusal(node, lambda term, n: self._compiler.evaluate(term, {0: n}))
        except GepassError as error:
            note = f'in the op table of {engine.name}, n = "{node.name}" ({node.op})'
            raise type(error)(evolve(each, notes=(note,)) for each in error.diagnostics) from None
        self._context.steps_left = steps_left
        return YES if refusal is None else no(refusal)

    def evaluate(self, term: Term) -> Any:
        """The value of a query or an expectation."""
        with self._working():
            return self._compiler.evaluate(term)

    def values_of_lets(self, match: Match) -> list[Any]:
        env = dict(enumerate(match.bound))
        with self._working():
            for premise in match.rule.premises:
                if premise.slot is not None:
                    env[premise.slot] = self._compiler.evaluate(premise.term, env)
            return [self._compiler.evaluate(term, env) for term in match.rule.lets]

    def evidence(self, term: Term) -> Evidence:
        with self._working():
            return gather_evidence([term], {}, self._compiler)

    def _prepare(self, rule: Rule) -> Iterable[tuple[Decide, Bound]]:
        if failure := self._switched_off(rule):
            return [(lambda _: failure, ())]
        candidates = self._candidates.get(rule)
        if candidates is None or rule.pattern.of_kernels:
            try:
                candidates = self._candidates[rule] = find_candidates(rule.pattern, self._context)
            except Fault as fault:
                raise fault.at(rule.match_span) from None
        if not candidates:
            return ()
        if rule not in self._compiled:
            self._compiled[rule] = compile_rule(rule, self._compiler)
        return zip(repeat(self._compiled[rule]), candidates)

    def _switched_off(self, rule: Rule) -> Failure | None:
        """If it fails before it looks at a matched name, one failure stands for all."""
        terms = (premise.term for premise in rule.premises)
        held = 0
        with suppress(GepassError):  # Only a candidate, if there is one, may raise it.
            for term in takewhile(lambda t: not (t.variables or t.reads_decisions), terms):
                value = self._compiler.evaluate(term)
                if value is False:
                    return Failure(rule, (), term.span, False, held)
                held += value is True
        return None

    @contextmanager
    def _working(self, dependencies: Dependencies | None = None) -> Iterator[None]:
        self._context.dependencies = dependencies or Dependencies(tracked=False)
        self._context.targets = 0
        start = perf_counter()
        try:
            yield
        finally:
            self.seconds += perf_counter() - start
