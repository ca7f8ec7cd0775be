"""Turns checked terms into closures, once. Unknown is `None`, and spreads as SQL's NULL does."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any

from gepass.diagnostics import GepassError
from gepass.ir import EngineSpec, Graph, Plan
from gepass.lang.check import terms
from gepass.lang.check.terms import Term
from gepass.lang.library.context import Context, Fault
from gepass.lang.library.display import Indexed, present
from gepass.lang.library.functions import FUNCTIONS
from gepass.lang.library.operators import Written
from gepass.lang.library.types import TENSOR

Environment = dict[int, Any]
"""The values of the matched names, `let`s, parameters and loop variables, by slot."""
Closure = Callable[[Environment], Any]

_QUANTIFIERS = {FUNCTIONS["all"][0].run: False, FUNCTIONS["any"][0].run: True}


class Compiler:
    def __init__(self, context: Context) -> None:
        self.context = context
        self._closures: dict[Term, Closure] = {}
        self._hoisted: dict[Term, object] = {}
        self._globals: dict[Term, object] = {}
        self._failed: dict[Term, GepassError] = {}

    @classmethod
    def without_graph(cls, engines: Mapping[str, EngineSpec] | None = None) -> Compiler:
        """For constants: parameters, engines' settings and regular expressions."""
        return cls(Context(Plan(Graph("", "onnx"), {}), engines or {}, lambda *_: False))

    def evaluate(self, term: Term, env: Environment | None = None) -> Any:
        self.context.steps_left = self.context.step_limit
        return self.compile(term)(env or {})

    def keep(self, term: Term) -> None:
        """Fix a top-level `let`'s value now. If that fails, only a rule that uses it does."""
        try:
            self.evaluate(term)
        except GepassError as error:
            self._failed[term] = error

    def forget(self) -> None:
        self._hoisted.clear()

    def compile(self, term: Term) -> Closure:
        closure = self._closures.get(term)
        if closure is None:
            closure = self._translate(term)
            if not (term.variables or isinstance(term, terms.Constant | terms.Use)):
                closure = self._hoist(term, closure)
            self._closures[term] = closure
        return closure

    def _hoist(self, term: Term, closure: Closure) -> Closure:
        """Evaluate `term` once for all candidates, or once until what it read changes."""
        context, failed = self.context, self._failed
        values = self._globals if isinstance(term, terms.Global) else self._hoisted

        def compute() -> object:
            value = closure({})
            return Indexed(value) if type(value) is list else value

        def lasting(_: Environment) -> object:
            if term not in values:
                if term in failed:
                    raise failed[term]
                values[term] = compute()
            return values[term]

        def changing(_: Environment) -> object:
            dependencies = context.dependencies
            dependencies.note(term)
            if term not in dependencies.hoisted:
                reader, dependencies.reader = dependencies.reader, term
                try:
                    dependencies.hoisted[term] = compute()
                finally:
                    dependencies.reader = reader
            return dependencies.hoisted[term]

        return changing if term.reads_decisions else lasting

    def _translate(self, term: Term) -> Closure:
        context = self.context
        parts = list(map(self.compile, term.parts))
        match term:
            case terms.Constant(value=value):
                return lambda _: value
            case terms.Variable(slot=slot):
                return itemgetter(slot)
            case terms.Use() | terms.Global():
                return parts[0]
            case terms.Apply(parts=(terms.Loop(parts=(_, _), flattens=False) as loop,)) if (
                term.signature.run in _QUANTIFIERS
            ):
                decisive = _QUANTIFIERS[term.signature.run]
                return _quantifier(context, loop, decisive, *map(self.compile, loop.parts))
            case terms.Apply():
                return _apply(context, term, parts)
            case terms.Chain():
                return _chain(context, term, parts)
            case terms.Logic():
                return _logic(term.decisive, parts)
            case terms.Conditional():
                test, then, other = parts
                return lambda env: None if (b := test(env)) is None else (then if b else other)(env)
            case terms.Default():
                first, fallback = parts
                return lambda env: fallback(env) if (found := first(env)) is None else found
            case terms.ListOf():
                return lambda env: [part(env) for part in parts]
            case terms.MapOf(keys=keys):
                return lambda env: Written(zip(keys, [p(env) for p in parts], strict=True))
            case terms.Loop():
                return _loop(context, term, *parts)
            case terms.Call():
                return _call(context, term, self.compile(term.function.body), parts)
        raise NotImplementedError(type(term))


def _apply(context: Context, term: terms.Apply, parts: list[Closure]) -> Closure:
    run, span, sees_unknown = term.signature.run, term.span, term.signature.sees_unknown

    def of_any(env: Environment) -> object:
        arguments = [part(env) for part in parts]
        try:
            return run(context, *arguments) if sees_unknown or None not in arguments else None
        except Fault as fault:
            raise fault.at(span) from None

    if sees_unknown or len(parts) not in (1, 2):
        return of_any
    first, last = parts[0], parts[-1]

    def of_one(env: Environment) -> object:
        value = first(env)
        try:
            return None if value is None else run(context, value)
        except Fault as fault:
            raise fault.at(span) from None

    def of_two(env: Environment) -> object:
        left, right = first(env), last(env)
        try:
            return None if left is None or right is None else run(context, left, right)
        except Fault as fault:
            raise fault.at(span) from None

    return of_one if len(parts) == 1 else of_two


def _chain(context: Context, term: terms.Chain, parts: list[Closure]) -> Closure:
    links = [(form.run, part) for form, part in zip(term.signatures, parts[1:], strict=True)]

    def chain(env: Environment) -> bool | None:
        result: bool | None = True
        left = parts[0](env)
        for run, part in links:
            right = part(env)
            try:
                holds = None if left is None or right is None else run(context, left, right)
            except Fault as fault:
                raise fault.at(term.span) from None
            if holds is False:
                return False
            result, left = result and holds, right
        return result

    return chain


def _logic(decisive: bool, parts: list[Closure]) -> Closure:
    def logic(env: Environment) -> bool | None:
        result: bool | None = not decisive
        for part in parts:
            value = part(env)
            if value == decisive:
                return decisive
            if value is None:
                result = None
        return result

    return logic


def _items(context: Context, loop: terms.Loop, source: Closure) -> Closure:
    """The list that a loop goes through, with the work for all of it paid in advance."""
    each = 1 + sum(part.size if part.variables else 1 for part in loop.parts[1:])
    of_tensors = loop.parts[0].type.item == TENSOR

    def items(env: Environment) -> object:
        found = source(env)
        if found is None:
            return None
        context.spend(len(found) * each, loop.span)
        return present(found) if of_tensors else found

    return items


def _loop(
    context: Context, loop: terms.Loop, source: Closure, item: Closure, keep: Closure | None = None
) -> Closure:
    items, slot = _items(context, loop, source), loop.slot

    def made(env: Environment) -> list[Any] | None:
        values, result = items(env), []
        if values is None:
            return None
        for env[slot] in values:
            kept = keep(env) if keep else True
            if kept:
                result.append(item(env))
            elif kept is None:
                return None
        if not loop.flattens:
            return result
        if None in result:
            return None
        context.spend(sum(map(len, result)), loop.span)
        return [item for items in result for item in items]

    return made


def _quantifier(
    context: Context, loop: terms.Loop, decisive: bool, source: Closure, item: Closure
) -> Closure:
    """`all` or `any` of a loop, which stops at the first item that decides it."""
    items, slot = _items(context, loop, source), loop.slot

    def quantified(env: Environment) -> bool | None:
        values = items(env)
        if values is None:
            return None
        result: bool | None = not decisive
        for env[slot] in values:
            value = item(env)
            if value == decisive:
                return decisive
            if value is None:
                result = None
        return result

    return quantified


def _call(context: Context, term: terms.Call, body: Closure, parts: list[Closure]) -> Closure:
    arguments, size = list(enumerate(parts)), term.function.body.size

    def call(env: Environment) -> object:
        context.spend(size, term.span)
        return body({slot: part(env) for slot, part in arguments})

    return call
