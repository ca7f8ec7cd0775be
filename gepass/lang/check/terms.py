"""Checked expressions: every name is resolved, and every operation has its signature."""

from __future__ import annotations

from attrs import define, field, frozen

from gepass.ir.phases import PLACED, Phase
from gepass.lang.library.signatures import Signature
from gepass.lang.library.types import INVALID, Type
from gepass.support.diagnostics import Span


@frozen
class Read:
    """A use of something that is not there before `phase`."""

    phase: Phase
    what: str
    span: Span


@define(eq=False, repr=False)
class Term:
    span: Span
    type: Type
    parts: tuple[Term, ...]

    variables: frozenset[int] = field(init=False)
    """The slots that it reads. A term with none has one value for all candidates."""
    latest: Read | None = field(init=False)
    """What decides the first phase that can evaluate it. None for a constant."""
    marks: Read | None = field(init=False)
    valid: bool = field(init=False)
    depth: int = field(init=False)
    size: int = field(init=False)
    """The steps that one evaluation takes, loops and calls aside."""

    def __attrs_post_init__(self) -> None:
        self.variables = frozenset().union(*(part.variables for part in self.parts))
        self.latest = self.marks = None
        self.valid = self.type != INVALID
        self.depth = 1
        self.size = 1 + sum(part.size if part.variables else 1 for part in self.parts)
        for part in self.parts:
            self.depend_on(part)

    def depend_on(self, other: Term) -> None:
        if other.latest:
            self.read(other.latest)
        self.marks = self.marks or other.marks
        self.valid &= other.valid
        self.depth = max(self.depth, other.depth + 1)

    def read(self, read: Read) -> None:
        if self.latest is None or read.phase > self.latest.phase:
            self.latest = read

    @property
    def is_constant(self) -> bool:
        return self.valid and not self.variables and self.latest is None

    @property
    def reads_decisions(self) -> bool:
        return self.latest is not None and self.latest.phase >= PLACED


@define(eq=False, repr=False)
class Constant(Term):
    value: object


@define(eq=False, repr=False)
class Variable(Term):
    slot: int

    def __attrs_post_init__(self) -> None:
        Term.__attrs_post_init__(self)
        self.variables = frozenset((self.slot,))


class Use(Term):
    """A name for its one part, which reads no variable."""


class Global(Term):
    """The value of a top-level `let`, which outlives any change to the graph."""


@define(eq=False, repr=False)
class Apply(Term):
    signature: Signature


@define(eq=False, repr=False)
class Chain(Term):
    """`a < b <= c`, with a signature between each two parts."""

    signatures: tuple[Signature, ...]


@define(eq=False, repr=False)
class Logic(Term):
    decisive: bool
    """The value of a part that decides the whole: true for `or`, false for `and`."""


class Conditional(Term):
    """Its parts are the condition and the two branches."""


class Default(Term):
    pass


class ListOf(Term):
    pass


@define(eq=False, repr=False)
class MapOf(Term):
    keys: tuple[str, ...]


@define(eq=False, repr=False)
class Loop(Term):
    """One `for`. Its parts are the list, the item to make, and the filter if there is one."""

    name: str
    slot: int
    flattens: bool
    """Whether the item is the list that a further `for` makes."""

    def __attrs_post_init__(self) -> None:
        Term.__attrs_post_init__(self)
        self.variables -= {self.slot}


@frozen(eq=False)
class Function:
    """A `def`. Its parameters have the first slots."""

    span: Span
    parameters: tuple[Type, ...]
    body: Term


@define(eq=False, repr=False)
class Call(Term):
    function: Function

    def __attrs_post_init__(self) -> None:
        Term.__attrs_post_init__(self)
        self.depend_on(self.function.body)


def invalid(span: Span) -> Term:
    return Constant(span, INVALID, (), None)
