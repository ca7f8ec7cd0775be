"""The syntax tree: a rule file as it was written."""

from __future__ import annotations

from collections.abc import Iterator

from attrs import fields, frozen

from gepass.support.diagnostics import Span


@frozen(eq=False)
class Syntax:
    span: Span

    def children(self) -> Iterator[Syntax]:
        for attribute in fields(type(self)):
            value = getattr(self, attribute.name)
            for child in value if isinstance(value, tuple) else (value,):
                if isinstance(child, Syntax):
                    yield child


@frozen(eq=False)
class Word(Syntax):
    """A name that is being declared, a key, an operator, or the contents of a string."""

    text: str


class Expr(Syntax):
    pass


@frozen(eq=False)
class Literal(Expr):
    value: bool | int | float | str


class Omitted(Expr):
    """A bound that a slice leaves out."""


@frozen(eq=False)
class Name(Expr):
    text: str


@frozen(eq=False)
class Field(Expr):
    owner: Expr
    name: Word


@frozen(eq=False)
class Operation(Expr):
    """Arithmetic, `not`, an index (`[]`) or a slice (`[:]`)."""

    operator: str
    operands: tuple[Expr, ...]


@frozen(eq=False)
class Comparison(Expr):
    operands: tuple[Expr, ...]
    operators: tuple[str, ...]


@frozen(eq=False)
class Logic(Expr):
    operator: str
    operands: tuple[Expr, ...]


@frozen(eq=False)
class Default(Expr):
    value: Expr
    fallback: Expr


@frozen(eq=False)
class Conditional(Expr):
    then: Expr
    condition: Expr
    otherwise: Expr


@frozen(eq=False)
class Call(Expr):
    function: Word
    arguments: tuple[Expr, ...]


@frozen(eq=False)
class List(Expr):
    items: tuple[Expr, ...]


@frozen(eq=False)
class Loop(Syntax):
    name: Word
    items: Expr
    filter: Expr | None


@frozen(eq=False)
class Comprehension(Expr):
    item: Expr
    loops: tuple[Loop, ...]


@frozen(eq=False)
class Entry(Syntax):
    """`key: value` in a map, or `key = value` in an engine."""

    key: Word
    value: Expr


@frozen(eq=False)
class Map(Expr):
    entries: tuple[Entry, ...]


@frozen(eq=False)
class TypeName(Syntax):
    name: Word
    item: TypeName | None


@frozen(eq=False)
class Import(Syntax):
    path: Word


@frozen(eq=False)
class Param(Syntax):
    name: Word
    type: TypeName | None
    value: Expr


@frozen(eq=False)
class Let(Syntax):
    name: Word
    value: Expr


@frozen(eq=False)
class Parameter(Syntax):
    name: Word
    type: TypeName


@frozen(eq=False)
class Def(Syntax):
    name: Word
    parameters: tuple[Parameter, ...]
    value: Expr


@frozen(eq=False)
class Function(Syntax):
    name: Word
    text: Word


@frozen(eq=False)
class Engine(Syntax):
    name: Word
    settings: tuple[Entry, ...]


@frozen(eq=False)
class Priority(Syntax):
    value: int


class Optional(Syntax):
    pass


@frozen(eq=False)
class Binding(Syntax):
    name: Word
    op_types: tuple[Word, ...]


@frozen(eq=False)
class Chain(Syntax):
    bindings: tuple[Binding, ...]


@frozen(eq=False)
class Match(Syntax):
    chains: tuple[Chain, ...]


@frozen(eq=False)
class MatchKernel(Syntax):
    name: Word


@frozen(eq=False)
class Where(Syntax):
    condition: Expr


@frozen(eq=False)
class Action(Syntax):
    verb: str
    targets: tuple[Expr, ...] = ()
    engines: tuple[Expr, ...] = ()
    value: Expr | None = None
    """What follows `as`, `by` or `=`, or the message."""
    side: str = ""
    options: Map | None = None


Clause = Priority | Optional | Match | MatchKernel | Let | Where | Action


@frozen(eq=False)
class Rule(Syntax):
    name: Word
    description: str
    clauses: tuple[Clause, ...]


@frozen(eq=False)
class Expect(Syntax):
    condition: Expr


@frozen(eq=False)
class ExpectMessage(Syntax):
    kind: Word
    message: Word


@frozen(eq=False)
class Test(Syntax):
    name: Word
    graph: Word
    inline: bool
    params: Map | None
    dims: Map | None
    expectations: tuple[Expect | ExpectMessage, ...]


Definition = Param | Let | Def | Function
Declaration = Import | Definition | Engine | Rule | Test


@frozen(eq=False)
class File:
    declarations: tuple[Declaration, ...]
    skipped: tuple[Span, ...] = ()
    """The text that was passed over to get past syntax errors."""
