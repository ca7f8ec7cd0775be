"""Writes checked terms as Python functions. Unknown is `None`, and spreads as SQL's NULL does.

No text of a rule file enters the source: constants reach a function through its globals.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from types import CodeType
from typing import TYPE_CHECKING, Any

from gepass.lang.check import terms
from gepass.lang.check.terms import Term
from gepass.lang.library.context import Context, Fault
from gepass.lang.library.display import ABSENT
from gepass.lang.library.functions import FUNCTIONS
from gepass.lang.library.operators import Written
from gepass.lang.library.signatures import Signature
from gepass.lang.library.types import TENSOR
from gepass.support.diagnostics import Span

if TYPE_CHECKING:
    from gepass.lang.eval.compiler import Compiler

_QUANTIFIERS = {FUNCTIONS["all"][0].run: False, FUNCTIONS["any"][0].run: True}
_DEEPEST_BLOCK = 12
"""Python nests at most 20 loops, so a term that lies deeper gets a function of its own."""


def slots(numbers: Iterable[int]) -> list[str]:
    """The local variables of matched names, `let`s, parameters and loop variables."""
    return [f"v{number}" for number in numbers]


class FunctionWriter:
    """One function, a statement for each operation. An operand is the name that holds it."""

    def __init__(self, compiler: Compiler, parameters: Sequence[str]) -> None:
        self._compiler = compiler
        self._globals: dict[str, Any] = {"context": compiler.context, "Fault": Fault}
        self._lines = [f"def function({', '.join(parameters)}):"]
        self._spans: dict[int, Span] = {}
        self._depth = 1
        self.known: set[str] = set()
        """The operands that are never unknown."""

    def finish(self) -> Callable[..., Any]:
        self._globals["spans"] = self._spans
        exec(_compiled("\n".join(self._lines)), self._globals)
        function: Callable[..., Any] = self._globals["function"]
        return function

    def constant(self, value: object) -> str:
        name = f"k{len(self._globals)}"
        self._globals[name] = value
        if value is not None:
            self.known.add(name)
        return name

    def line(self, statement: str, span: Span | None = None) -> None:
        """`span` is where a `Fault` in the statement is reported."""
        self._lines.append(" " * self._depth + statement)
        if span is not None:
            self._spans[len(self._lines)] = span

    def assign(self, expression: str, span: Span | None = None) -> str:
        name = f"t{len(self._lines)}"
        self.line(f"{name} = {expression}", span)
        return name

    def assign_known(self, expression: str) -> str:
        self.known.add(name := self.assign(expression))
        return name

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._depth += 1
        yield
        self._depth -= 1

    @contextmanager
    def reporting_faults(self) -> Iterator[None]:
        """The line that failed tells the operation, so one handler serves them all."""
        with self.block("try"):
            yield
        with self.block("except Fault as fault"):
            self.line("raise fault.at(spans[fault.__traceback__.tb_lineno]) from None")

    def value(self, term: Term) -> str:
        """Write what evaluates `term`, unless it has one value for all candidates."""
        while isinstance(term, terms.Use):
            term = term.parts[0]
        if isinstance(term, terms.Constant):
            return self.constant(term.value)
        if isinstance(term, terms.Variable):
            return slots([term.slot])[0]
        if not term.variables:
            return self.assign(self._compiler.hoisted(term, self))
        if self._depth > _DEEPEST_BLOCK:
            function = self.constant(self._compiler.function_of(term))
            return self.assign(f"{function}({', '.join(slots(sorted(term.variables)))})")
        return self.compute(term)

    def compute(self, term: Term) -> str:
        """Write the term's own operation, in this place."""
        match term:
            case terms.Global():
                return self.value(term.parts[0])
            case terms.Apply(parts=(terms.Loop(parts=(_, _), flattens=False) as loop,)) if (
                term.signature.run in _QUANTIFIERS
            ):
                return self._quantifier(loop, _QUANTIFIERS[term.signature.run])
            case terms.Apply():
                return self._apply(term.signature, self._values(term), term.span)
            case terms.Chain():
                return self._chain(term)
            case terms.Logic():
                return self._logic(term)
            case terms.Conditional():
                return self._conditional(*term.parts)
            case terms.Default():
                result = self.assign(self.value(term.parts[0]))
                with self.block(f"if {result} is None"):
                    self.line(f"{result} = {self.value(term.parts[1])}")
                return result
            case terms.ListOf():
                return self.assign_known(f"[{', '.join(self._values(term))}]")
            case terms.MapOf():
                pairs = f"zip({self.constant(term.keys)}, [{', '.join(self._values(term))}])"
                return self.assign_known(f"{self.constant(Written)}({pairs})")
            case terms.Loop():
                return self._loop(term)
            case terms.Call():
                self._spend(str(term.function.body.size), term.span)
                return self.assign(self._compiler.call(term.function, self._values(term), self))
        return self.value(term)

    def _spend(self, steps: str, span: Span) -> None:
        """`Context.spend`, which is called only to raise its error."""
        self.line(f"context.steps_left = left = context.steps_left - {steps}")
        self.line("if left < 0: context.spend(0)", span)

    def _values(self, term: Term) -> list[str]:
        return [self.value(part) for part in term.parts]

    def _apply(self, signature: Signature, operands: list[str], span: Span) -> str:
        if signature.inline:
            result = signature.inline.format(*operands)
        else:
            result = f"{self.constant(signature.run)}({', '.join(['context', *operands])})"
        unsure = [f"{operand} is None" for operand in operands if operand not in self.known]
        if unsure and not signature.sees_unknown:
            result = f"None if {' or '.join(unsure)} else {result}"
        return self.assign(result, span)

    def _logic(self, term: terms.Logic) -> str:
        result = self.assign(self.value(term.parts[0]))
        for part in term.parts[1:]:
            with self.block(f"if {result} is not {term.decisive}"):
                self._combine(result, self.value(part), term.decisive)
        return result

    def _combine(self, result: str, operand: str, decisive: bool) -> None:
        """One more operand of an `and` or `or` that is still open."""
        self.line(f"if {operand} is not {not decisive}: {result} = {operand}")

    def _chain(self, term: terms.Chain) -> str:
        result, left = self.assign("True"), self.value(term.parts[0])
        for signature, part in zip(term.signatures, term.parts[1:], strict=True):
            with self.block(f"if {result} is not False"):
                right = self.value(part)
                self._combine(result, self._apply(signature, [left, right], term.span), False)
            left = right
        return result

    def _conditional(self, condition: Term, then: Term, otherwise: Term) -> str:
        holds, result = self.value(condition), self.assign("None")
        for header, branch in ((f"if {holds}", then), (f"elif {holds} is not None", otherwise)):
            with self.block(header):
                self.line(f"{result} = {self.value(branch)}")
        return result

    @contextmanager
    def _each(self, loop: terms.Loop, start: str) -> Iterator[str]:
        """A `for`, paid for in advance. Its result begins as `start`, if the list is known."""
        items, result = self.value(loop.parts[0]), self.assign("None")
        steps = 1 + sum(part.size if part.variables else 1 for part in loop.parts[1:])
        with self.block(f"if {items} is not None"):
            self._spend(f"len({items}) * {steps}", loop.span)
            self.line(f"{result} = {start}")
            [item] = slots([loop.slot])
            with self.block(f"for {item} in {items}"):
                if loop.parts[0].type.item == TENSOR:
                    self.line(f"if {item} is {self.constant(ABSENT)}: continue")
                yield result

    def _quantifier(self, loop: terms.Loop, decisive: bool) -> str:
        """`all` or `any` of a loop, which stops at the first item that decides it."""
        with self._each(loop, str(not decisive)) as result:
            self._combine(result, self.value(loop.parts[1]), decisive)
            self.line(f"if {result} is {decisive}: break")
        return result

    def _loop(self, loop: terms.Loop) -> str:
        with self._each(loop, "[]") as result:
            for condition in loop.parts[2:]:
                kept = self.value(condition)
                self.line(f"if {kept} is None: {result} = None; break")
                self.line(f"if not {kept}: continue")
            self.line(f"{result}.append({self.value(loop.parts[1])})")
        if loop.flattens:
            self.line(f"{result} = {self.constant(_flattened)}(context, {result})", loop.span)
        return result


def _flattened(context: Context, lists: list[Any] | None) -> list[Any] | None:
    if lists is None or None in lists:
        return None
    context.spend(sum(map(len, lists)))
    return [item for items in lists for item in items]


@lru_cache(maxsize=1024)
def _compiled(source: str) -> CodeType:
    """Terms that differ only in their constants have the same source."""
    return compile(source, "<rule>", "exec")
