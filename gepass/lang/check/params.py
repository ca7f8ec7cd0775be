"""Values for `param`s that come from outside their file: `--set`, Python, or a test."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from numbers import Integral, Real

from attrs import define, field

from gepass.lang import limits
from gepass.lang.check import terms
from gepass.lang.check.checker import engine_term
from gepass.lang.check.terms import Term
from gepass.lang.library.display import written
from gepass.lang.library.types import BOOL, ENGINE, FLOAT, INT, STR, Type
from gepass.lang.problems import Problems
from gepass.lang.syntax import tree as syntax
from gepass.support.diagnostics import InputError, Source, Span, did_you_mean

SETTABLE = (BOOL, INT, FLOAT, STR, ENGINE)
"""The types that a param can have, alone or in lists."""


@define
class Overrides:
    values: Mapping[str, object]
    texts: Mapping[str, str]
    engines: Collection[str]
    problems: Problems
    declared: set[str] = field(factory=set)

    def term_for(self, name: syntax.Word, type: Type) -> Term | None:
        """What takes the place of a param's default, if anything does."""
        self.declared.add(name.text)
        if name.text not in self.texts and name.text not in self.values:
            return None
        given = self.texts.get(name.text, self.values.get(name.text))
        try:
            value = _read(str(given), type) if name.text in self.texts else given
            return self._term(value, type, name.span)
        except (ValueError, OverflowError):
            hint = did_you_mean(str(given), self.engines) if type == ENGINE else None
            message = f"the param `{name.text}` is {type.with_article}, and cannot be "
            self.problems.error("type", message + written(given), name.span, hint=hint)
            return None

    def report_undeclared(self) -> None:
        for name in sorted({*self.values, *self.texts} - self.declared):
            listed = ", ".join(sorted(self.declared)) or "none"
            hint = did_you_mean(name, self.declared, most=3) or f"the rules' params: {listed}"
            self.problems.error("unknown-name", f"there is no param `{name}`", hint=hint)

    def _term(self, value: object, type: Type, span: Span) -> Term:
        if type.item and isinstance(value, list | tuple):
            items = tuple(self._term(item, type.item, span) for item in value)
            return terms.ListOf(span, type, items)
        if type == ENGINE and isinstance(value, str) and value in self.engines:
            return engine_term(value, span)
        if isinstance(value, bool | str):
            if type == (STR if isinstance(value, str) else BOOL):
                return terms.Constant(span, type, (), value)
        elif type == FLOAT and isinstance(value, Real):
            return terms.Constant(span, type, (), float(value))
        elif type == INT and isinstance(value, Integral) and abs(int(value)) < 2**limits.INT_BITS:
            return terms.Constant(span, type, (), int(value))
        raise ValueError


def _read(text: str, type: Type) -> object:
    """The text of a `--set`. A list is `a,b` or written as in a rule."""
    if type.item and text.lstrip().startswith("["):
        from gepass.lang.syntax.parser import parse_query  # Most runs need no Lark.

        try:
            return _written_value(parse_query(Source("--set", text)), type)
        except InputError:
            raise ValueError from None
    if type.item:
        return [_read(item.strip(), type.item) for item in text.split(",") if item.strip()]
    if type == BOOL:
        return {"true": True, "false": False}.get(text.lower())
    return int(text) if type == INT else float(text) if type == FLOAT else text


def _written_value(expr: syntax.Syntax, type: Type) -> object:
    if isinstance(expr, syntax.List) and type.item:
        return [_written_value(item, type.item) for item in expr.items]
    if isinstance(expr, syntax.Name):
        return expr.text
    return expr.value if isinstance(expr, syntax.Literal) else None
