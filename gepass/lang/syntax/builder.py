"""From Lark's parse tree to the syntax tree. Each method is named after a rule of the grammar."""

from __future__ import annotations

import re
from typing import Any

from attrs import evolve
from lark import Token, Tree

from gepass.diagnostics import Source, Span
from gepass.lang import limits
from gepass.lang.problems import Problems
from gepass.lang.syntax import tree as syntax
from gepass.lang.syntax.tree import Expr, TypeName, Word

LANGUAGE_VERSION = 1

_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", '"': '"', "'": "'"}
_ESCAPE = re.compile(r"\\(u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|.)")


_Key = syntax.Name | syntax.Literal


def _word(key: _Key) -> Word:
    return Word(key.span, key.text if isinstance(key, syntax.Name) else str(key.value))


class TreeBuilder:
    def __init__(self, source: Source, problems: Problems) -> None:
        self.source = source
        self.problems = problems

    def build(self, root: Tree[Token]) -> Any:
        """Goes from the leaves up without recursion, so that no nesting can overflow the stack."""
        built: dict[int, Any] = {}
        for tree in root.iter_subtrees():
            start, end = (0, 0) if tree.meta.empty else (tree.meta.start_pos, tree.meta.end_pos)
            children = [built.pop(id(c)) if isinstance(c, Tree) else c for c in tree.children]
            built[id(tree)] = getattr(self, tree.data)(Span(self.source, start, end), *children)
        return built[id(root)]

    def _int(self, span: Span, digits: str) -> int:
        digits = digits.replace("_", "")
        if len(digits) > limits.INT_BITS or int(digits).bit_length() > limits.INT_BITS:
            self.problems.error(f"this number is over the limit of {limits.INT_BITS} bits", span)
            return LANGUAGE_VERSION
        return int(digits)

    def file(self, span: Span, _: None, *declarations: object) -> tuple[object, ...]:
        return declarations

    def query(self, span: Span, expr: Expr) -> Expr:
        return expr

    def pattern_query(self, span: Span, *clauses: syntax.Clause) -> syntax.Rule:
        return syntax.Rule(span, Word(span, "query"), "", clauses)

    def version(self, span: Span, number: str) -> None:
        if self._int(span, number) != LANGUAGE_VERSION:
            message = f"this gepass reads version {LANGUAGE_VERSION} of the language, not {number}"
            self.problems.error(message, span, hint="a later version needs a newer gepass")

    def import_(self, span: Span, path: _Key) -> syntax.Import:
        return syntax.Import(span, _word(path))

    def param(self, span: Span, name: _Key, type: TypeName | None, value: Expr) -> syntax.Param:
        return syntax.Param(span, _word(name), type, value)

    def let(self, span: Span, name: _Key, value: Expr) -> syntax.Let:
        return syntax.Let(span, _word(name), value)

    def def_(self, span: Span, name: _Key, *rest: Any) -> syntax.Def:
        return syntax.Def(span, _word(name), rest[:-1], rest[-1])

    def parameter(self, span: Span, name: _Key, type: TypeName) -> syntax.Parameter:
        return syntax.Parameter(span, _word(name), type)

    def type(self, span: Span, name: _Key, item: TypeName | None) -> TypeName:
        return TypeName(span, _word(name), item)

    def engine(self, span: Span, name: _Key, *settings: syntax.Entry) -> syntax.Engine:
        return syntax.Engine(span, _word(name), settings)

    def entry(self, span: Span, key: _Key, value: Expr) -> syntax.Entry:
        return syntax.Entry(span, _word(key), value)

    setting = entry

    def rule(self, span: Span, name: _Key, description: Any, *clauses: Any) -> syntax.Rule:
        return syntax.Rule(span, _word(name), description.value if description else "", clauses)

    def priority(self, span: Span, *tokens: str) -> syntax.Priority:
        value = self._int(span, tokens[-1])
        return syntax.Priority(span, -value if "-" in tokens else value)

    def optional(self, span: Span) -> syntax.Optional:
        return syntax.Optional(span)

    def where(self, span: Span, condition: Expr) -> syntax.Where:
        return syntax.Where(span, condition)

    def match(self, span: Span, *chains: syntax.Chain) -> syntax.Match:
        return syntax.Match(span, chains)

    def match_kernel(self, span: Span, name: _Key) -> syntax.MatchKernel:
        return syntax.MatchKernel(span, _word(name))

    def chain(self, span: Span, *bindings: syntax.Binding) -> syntax.Chain:
        return syntax.Chain(span, bindings)

    def binding(self, span: Span, name: _Key, *op_types: _Key) -> syntax.Binding:
        return syntax.Binding(span, _word(name), tuple(map(_word, op_types)))

    def action(self, span: Span, keyword: Token, *rest: Any) -> syntax.Action:
        verb = str(keyword)
        match verb:
            case "warn" | "error":
                return syntax.Action(span, verb, value=rest[0])
            case "set":
                return syntax.Action(span, verb, (rest[0],), value=rest[2])
            case "split":
                return syntax.Action(span, verb, rest[1], side=str(rest[0]))
        after = dict(zip(map(str, rest[1::2]), rest[2::2], strict=True))
        engines, options = after.get("on", ()), after.get("with")
        return syntax.Action(span, verb, rest[0], engines, after.get("as"), options=options)

    def several(self, span: Span, *exprs: Expr) -> tuple[Expr, ...]:
        return exprs

    def test(self, span: Span, name: _Key, graph: Any, params: Any, *expected: Any) -> syntax.Test:
        inline = isinstance(graph, Word)
        return syntax.Test(
            span, _word(name), graph if inline else _word(graph), inline, params, expected
        )

    def expect(self, span: Span, condition: Expr) -> syntax.Expect:
        return syntax.Expect(span, condition)

    def expect_message(self, span: Span, kind: _Key, text: syntax.Literal) -> syntax.ExpectMessage:
        return syntax.ExpectMessage(span, _word(kind), str(text.value))

    def conditional(self, span: Span, then: Expr, condition: Expr, otherwise: Expr) -> Expr:
        return syntax.Conditional(span, then, condition, otherwise)

    def or_(self, span: Span, *operands: Expr) -> Expr:
        return syntax.Logic(span, "or", operands)

    def and_(self, span: Span, *operands: Expr) -> Expr:
        return syntax.Logic(span, "and", operands)

    def negation(self, span: Span, operand: Expr) -> Expr:
        return syntax.Operation(span, "not", (operand,))

    def comparison(self, span: Span, *parts: Any) -> Expr:
        return syntax.Comparison(span, parts[::2], parts[1::2])

    def comparator(self, span: Span, *tokens: str) -> str:
        return " ".join(map(str, tokens))

    def binary(self, span: Span, left: Expr, operator: Token, right: Expr) -> Expr:
        return syntax.Operation(span, str(operator), (left, right))

    def default(self, span: Span, value: Expr, fallback: Expr) -> Expr:
        return syntax.Default(span, value, fallback)

    def minus(self, span: Span, operand: Expr) -> Expr:
        if isinstance(operand, syntax.Literal) and not isinstance(operand.value, bool | str):
            return syntax.Literal(span, -operand.value)
        return syntax.Operation(span, "-", (operand,))

    def field(self, span: Span, owner: Expr, name: _Key) -> Expr:
        return syntax.Field(span, owner, _word(name))

    def index(self, span: Span, owner: Expr, index: Expr) -> Expr:
        return syntax.Operation(span, "[]", (owner, index))

    def slice(self, span: Span, owner: Expr, *bounds: Expr | None) -> Expr:
        parts = (bound or syntax.Omitted(span) for bound in bounds)
        return syntax.Operation(span, "[:]", (owner, *parts))

    def integer(self, span: Span, digits: str) -> Expr:
        return syntax.Literal(span, self._int(span, digits))

    def real(self, span: Span, digits: str) -> Expr:
        return syntax.Literal(span, float(digits.replace("_", "")))

    def true(self, span: Span) -> Expr:
        return syntax.Literal(span, True)

    def false(self, span: Span) -> Expr:
        return syntax.Literal(span, False)

    def call(self, span: Span, function: _Key, *arguments: Expr) -> Expr:
        return syntax.Call(span, _word(function), arguments)

    def list(self, span: Span, *items: Expr) -> Expr:
        return syntax.List(span, items)

    def bracketed(self, span: Span, comprehension: syntax.Comprehension) -> Expr:
        return evolve(comprehension, span=span)

    def comprehension(self, span: Span, item: Expr, *loops: syntax.Loop) -> Expr:
        return syntax.Comprehension(span, item, loops)

    def loop(self, span: Span, name: _Key, items: Expr, filter: Expr | None) -> syntax.Loop:
        return syntax.Loop(span, _word(name), items, filter)

    def map(self, span: Span, *entries: syntax.Entry) -> Expr:
        return syntax.Map(span, entries)

    def name(self, span: Span, token: Token) -> Expr:
        return syntax.Name(span, str(token))

    def text(self, span: Span, token: Token) -> Word:
        return Word(span, token[3:-3])

    def string(self, span: Span, token: Token) -> Expr:
        if token.startswith("r"):
            return syntax.Literal(span, token[2:-1])

        def unescape(escape: re.Match[str]) -> str:
            code = escape[1]
            if len(code) > 1:
                return chr(int(code[1:], 16))
            if code not in _ESCAPES:
                start = span.start + 1 + escape.start()
                hint = 'for a regular expression, write r"..."; for a backslash, write two'
                self.problems.error(
                    f"unknown escape `\\{code}`", Span(span.source, start, start + 2), hint=hint
                )
            return _ESCAPES.get(code, code)

        return syntax.Literal(span, _ESCAPE.sub(unescape, token[1:-1]))
