"""Compiles each term when it is first reached, and keeps the values that are worth keeping."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from gepass.engines.registry import EngineRegistry
from gepass.ir import EngineSpec, Graph, Plan, Tensor
from gepass.lang.check import terms
from gepass.lang.check.terms import Function, Term
from gepass.lang.eval.codegen import FunctionWriter, slots
from gepass.lang.eval.sharing import reads_only_the_type, type_key
from gepass.lang.library.context import Context, Memo
from gepass.lang.library.display import Indexed
from gepass.lang.library.types import NODE, SIMPLE, TENSOR
from gepass.support.diagnostics import GepassError

Environment = dict[int, Any]
"""The values of the matched names, `let`s, parameters and loop variables, by slot."""

_WORTH_A_MEMO = 6
"""The least size of a `def` that costs more to run than to look up."""


class Compiler:
    def __init__(self, context: Context) -> None:
        self.context = context
        self._functions = Memo(self._compile_term)
        self._definitions = Memo(self._compile_definition)
        self._lasting = Memo(self._compute)
        self._globals = Memo(self._compute)
        self._results: dict[Function, Memo[Any]] = {}
        self._by_type: dict[Hashable, Any] = {}
        self._failed: dict[Term, GepassError] = {}

    @classmethod
    def without_graph(cls, engines: Mapping[str, EngineSpec] | None = None) -> Compiler:
        """For constants: parameters, engines' settings and regular expressions."""
        return cls(Context(Plan(Graph("", "onnx"), {}), engines or {}, EngineRegistry({}, 1)))

    def evaluate(self, term: Term, env: Environment | None = None) -> Any:
        self.context.steps_left = self.context.step_limit
        return self.value(term, env or {})

    def value(self, term: Term, env: Environment) -> Any:
        """Like `evaluate`, but on what is left of the budget of steps."""
        while isinstance(term, terms.Use):
            term = term.parts[0]
        if isinstance(term, terms.Constant):
            return term.value
        if term.variables:
            return self._functions[term](*(env[slot] for slot in sorted(term.variables)))
        return self._changing(term) if term.reads_decisions else self._memo_of(term)[term]

    def keep(self, term: Term) -> None:
        """Fix a top-level `let`'s value now. If that fails, only a rule that uses it does."""
        try:
            self.evaluate(term)
        except GepassError as error:
            self._failed[term] = error

    def forget(self) -> None:
        self._by_type.clear()
        for memo in (self._lasting, *self._results.values()):
            memo.clear()

    def function_of(self, term: Term) -> Callable[..., Any]:
        """It takes the term's variables, in the order of their slots."""
        function: Callable[..., Any] = self._functions[term]
        return function

    def hoisted(self, term: Term, code: FunctionWriter) -> str:
        """Evaluate `term` once for all candidates, or once until what it read changes."""
        if term.reads_decisions:
            return f"{code.constant(self._changing)}({code.constant(term)})"
        return f"{code.constant(self._memo_of(term))}[{code.constant(term)}]"

    def call(self, function: Function, arguments: Sequence[str], code: FunctionWriter) -> str:
        """A `def` that reads no decision is run once for each node or tensor."""
        body = function.body
        if (
            function.parameters in ((NODE,), (TENSOR,))
            and body.type in SIMPLE
            and body.size >= _WORTH_A_MEMO
            and not body.reads_decisions
        ):
            if function not in self._results:
                self._results[function] = Memo(self._shared(function))
            return f"{code.constant(self._results[function])}[{arguments[0]}]"
        definitions = code.constant(self._definitions)
        return f"{definitions}[{code.constant(function)}]({', '.join(arguments)})"

    def _shared(self, function: Function) -> Callable[[Any], Any]:
        run: Callable[[Any], Any] = self._definitions[function]
        if function.parameters != (TENSOR,) or not reads_only_the_type(function):
            return run

        def by_type(tensor: Tensor | None) -> Any:
            key = function, type_key(tensor)
            if key not in self._by_type:
                self._by_type[key] = run(tensor)
            return self._by_type[key]

        return by_type

    def _memo_of(self, term: Term) -> Memo[Term]:
        return self._globals if isinstance(term, terms.Global) else self._lasting

    def _changing(self, term: Term) -> Any:
        dependencies = self.context.dependencies
        dependencies.note(term)
        if term not in dependencies.hoisted:
            reader, dependencies.reader = dependencies.reader, term
            try:
                dependencies.hoisted[term] = self._compute(term)
            finally:
                dependencies.reader = reader
        return dependencies.hoisted[term]

    def _compute(self, term: Term) -> Any:
        if term in self._failed:
            raise self._failed[term]
        if isinstance(term, terms.ListOf):  # Compiling a long list would cost more than it saves.
            return Indexed(self.value(part, {}) for part in term.parts)
        value = self._functions[term]()
        return Indexed(value) if type(value) is list else value

    def _compile_term(self, term: Term) -> Callable[..., Any]:
        code = FunctionWriter(self, slots(sorted(term.variables)))
        with code.reporting_faults():
            code.line(f"return {code.compute(term)}")
        return code.finish()

    def _compile_definition(self, function: Function) -> Callable[..., Any]:
        code = FunctionWriter(self, slots(range(len(function.parameters))))
        with code.reporting_faults():
            code.line(f"return {code.value(function.body)}")
        return code.finish()
