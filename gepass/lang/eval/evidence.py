"""The values behind a condition that did not hold."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from gepass.lang.check import terms
from gepass.lang.check.terms import Term
from gepass.lang.eval.compiler import Compiler, Environment
from gepass.lang.library.display import present, written
from gepass.lang.library.types import BOOL, GRAPH, TENSOR
from gepass.support.diagnostics import GepassError

_MOST_VALUES = 8
_MOST_ITEMS_TRIED = 10_000
_MOST_PARTS = 200

Evidence = tuple[tuple[str, str], ...]


def gather_evidence(roots: Sequence[Term], env: Environment, compiler: Compiler) -> Evidence:
    """The telling parts of `roots`, each as it is written and with its value."""
    witness = _Witness(compiler)
    parts = (found for root in roots for found in witness.explain(root, env))
    shown = ((" ".join(text.split()), written(value)) for text, value in islice(parts, _MOST_PARTS))
    telling = dict.fromkeys((text, value) for text, value in shown if text != value)
    return tuple(telling)[:_MOST_VALUES]


class _Witness:
    def __init__(self, compiler: Compiler) -> None:
        self._compiler = compiler
        compiler.context.steps_left = compiler.context.step_limit

    def _value(self, term: Term, env: Environment) -> Any:
        try:
            return self._compiler.value(term, env)
        except GepassError:
            return None  # A part that the real evaluation never reached.

    def explain(self, term: Term, env: Environment) -> Iterator[tuple[str, object]]:
        if isinstance(term, terms.Constant) or term.type == GRAPH:
            return
        if term.is_constant and not isinstance(term, terms.Use):
            return
        match term:
            case terms.Logic():
                outcome = self._value(term, env)
                for part in term.parts:
                    if self._value(part, env) is outcome:
                        yield from self.explain(part, env)
            case terms.Apply(parts=(terms.Loop(type=kind) as loop,)) if (
                kind.item == term.type == BOOL
            ):
                yield from self._deciding_item(loop, self._value(term, env), env)
            case terms.Call() if term.type == BOOL:
                yield term.span.text, self._value(term, env)
                arguments = dict(enumerate(self._value(part, env) for part in term.parts))
                yield from self.explain(term.function.body, arguments)
            case terms.Apply() | terms.Chain() if _is_test(term):
                for part in term.parts:
                    yield from self.explain(part, env)
            case _:
                value = self._value(term, env)
                yield term.span.text, value
                if value is None:
                    yield from self._first_unknown(term, env)

    def _deciding_item(
        self, loop: terms.Loop, outcome: bool | None, env: Environment
    ) -> Iterator[tuple[str, object]]:
        source, item, *filters = loop.parts
        items = self._value(source, env) or []
        items = present(items) if source.type.item == TENSOR else items
        for value in items[:_MOST_ITEMS_TRIED]:
            inner = {**env, loop.slot: value}
            kept = self._value(filters[0], inner) if filters else True
            result = self._value(item, inner) if kept else None
            if loop.flattens and result is not None:
                result = outcome if outcome in result else not outcome
            if kept is not False and result is outcome:
                yield loop.name, value
                if isinstance(item, terms.Loop) and loop.flattens and kept:
                    yield from self._deciding_item(item, outcome, inner)
                else:
                    yield from self.explain(item if kept else filters[0], inner)
                return
        yield from self.explain(source, env)

    def _first_unknown(self, term: Term, env: Environment) -> Iterator[tuple[str, object]]:
        """The part from which an unknown spread."""
        while isinstance(term, terms.Apply):
            unknown = [part for part in term.parts if self._value(part, env) is None]
            if not unknown:
                break
            term = unknown[0]
        yield term.span.text, None


def _is_test(term: Term) -> bool:
    """Whether its operands say more than its own value: a comparison, `not` or a check."""
    if len(term.parts) == 1:
        inner = term.parts[0]
        return inner.span == term.span or inner.type == term.type == BOOL
    return term.type == BOOL and term.parts[0].type.name != "Map"
