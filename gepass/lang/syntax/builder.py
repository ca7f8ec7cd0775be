"""From Lark's parse tree to the syntax tree. Each method is named after a rule of the grammar."""

from __future__ import annotations

import re
from typing import Any

from attrs import evolve
from lark import Token, Tree

from gepass.lang import limits
from gepass.lang.problems import Problems
from gepass.lang.syntax import tree as syntax
from gepass.lang.syntax.tree import Expr, Word
from gepass.support.diagnostics import Hint, Source, Span, change

LANGUAGE_VERSION = 1

_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", '"': '"', "'": "'"}
_ESCAPE = re.compile(r"\\(u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|.)")


class TreeBuilder:
    # These take a rule's span and children as they come.
    import_, param, let, parameter = syntax.Import, syntax.Param, syntax.Let, syntax.Parameter
    type, entry, setting, optional = syntax.TypeName, syntax.Entry, syntax.Entry, syntax.Optional
    where, match_kernel, field, loop = syntax.Where, syntax.MatchKernel, syntax.Field, syntax.Loop
    expect, expect_message = syntax.Expect, syntax.ExpectMessage
    conditional, default, function = syntax.Conditional, syntax.Default, syntax.Function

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
            message = f"this number is over the limit of {limits.INT_BITS} bits"
            self.problems.error("limit", message, span)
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
            hint = "a later version needs a newer gepass"
            self.problems.error("version", message, span, hint=hint)

    def def_(self, span: Span, name: Word, *rest: Any) -> syntax.Def:
        return syntax.Def(span, name, rest[:-1], rest[-1])

    def engine(self, span: Span, name: Word, *settings: syntax.Entry) -> syntax.Engine:
        return syntax.Engine(span, name, settings)

    def rule(self, span: Span, name: Word, description: Word | None, *clauses: Any) -> syntax.Rule:
        return syntax.Rule(span, name, description.text if description else "", clauses)

    def priority(self, span: Span, *tokens: str) -> syntax.Priority:
        value = self._int(span, tokens[-1])
        return syntax.Priority(span, -value if "-" in tokens else value)

    def match(self, span: Span, *chains: syntax.Chain) -> syntax.Match:
        return syntax.Match(span, chains)

    def chain(self, span: Span, *bindings: syntax.Binding) -> syntax.Chain:
        return syntax.Chain(span, bindings)

    def binding(self, span: Span, name: Word, *op_types: Word) -> syntax.Binding:
        return syntax.Binding(span, name, op_types)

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
        value = after.get("as") or after.get("by")
        return syntax.Action(span, verb, rest[0], engines, value, options=options)

    def several(self, span: Span, *exprs: Expr) -> tuple[Expr, ...]:
        return exprs

    def test(self, span: Span, name: Word, graph: Word, *parts: Any) -> syntax.Test:
        inline = graph.span.text.startswith('"""')
        return syntax.Test(span, name, graph, inline, parts[0], parts[1], parts[2:])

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

    def minus(self, span: Span, operand: Expr) -> Expr:
        if isinstance(operand, syntax.Literal) and not isinstance(operand.value, bool | str):
            return syntax.Literal(span, -operand.value)
        return syntax.Operation(span, "-", (operand,))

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

    def call(self, span: Span, function: Word, *arguments: Expr) -> Expr:
        return syntax.Call(span, function, arguments)

    def list(self, span: Span, *items: Expr) -> Expr:
        return syntax.List(span, items)

    def bracketed(self, span: Span, comprehension: syntax.Comprehension) -> Expr:
        return evolve(comprehension, span=span)

    def comprehension(self, span: Span, item: Expr, *loops: syntax.Loop) -> Expr:
        return syntax.Comprehension(span, item, loops)

    def map(self, span: Span, *entries: syntax.Entry) -> Expr:
        return syntax.Map(span, entries)

    def variable(self, span: Span, name: Word) -> Expr:
        return syntax.Name(name.span, name.text)

    def literal(self, span: Span, string: Word) -> Expr:
        return syntax.Literal(string.span, string.text)

    def name(self, span: Span, token: Token) -> Word:
        return Word(span, str(token))

    def text(self, span: Span, token: Token) -> Word:
        return Word(span, token[3:-3])

    def string(self, span: Span, token: Token) -> Word:
        if token.startswith("r"):
            return Word(span, token[2:-1])

        def unescape(escape: re.Match[str]) -> str:
            code = escape[1]
            if len(code) > 1:
                return chr(int(code[1:], 16))
            if code not in _ESCAPES:
                start = span.start + 1 + escape.start()
                advice = 'for a regular expression, write r"..."; for a backslash, write two'
                hint = Hint(advice, change(span, f"r{span.text}"))
                self.problems.error(
                    "syntax",
                    f"unknown escape `\\{code}`",
                    Span(span.source, start, start + 2),
                    hint=hint,
                )
            return _ESCAPES.get(code, code)

        return Word(span, _ESCAPE.sub(unescape, token[1:-1]))
