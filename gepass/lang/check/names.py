"""What the names of one file stand for."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

from attrs import define, field

from gepass.ir.replacement import Replacement
from gepass.lang.check.terms import Function, Term
from gepass.lang.fixes import declare_above
from gepass.lang.library.types import Type
from gepass.lang.problems import Problems
from gepass.support.diagnostics import Hint, Span

if TYPE_CHECKING:
    from gepass.lang.eval.compiler import Compiler
    from gepass.lang.syntax import tree as syntax
    from gepass.lang.syntax.modules import Module

RESERVED = ("kernel", "not", "true", "false", "error")


class Observer:
    """Is told what the checker finds out, mistakes or not. The language server listens."""

    def entered(self, module: Module, names: Namespace) -> None:
        """A file is about to be checked, which fills `names`."""

    def declared(self, name: syntax.Word, type: Type) -> None:
        """A name of a pattern, a loop, a parameter or a rule's `let` has got its type."""

    def checked(
        self, expr: syntax.Expr, term: Term, wanted: Type | None, local: Mapping[str, Term]
    ) -> None:
        """`local` holds the names in scope at `expr`, and changes afterwards."""


@define(eq=False)
class Namespace:
    """A file's own names shadow imported ones, and those the engines' and the built-in ones."""

    problems: Problems
    engines: Collection[str]
    constants: Compiler
    imports: list[Namespace] = field(factory=list)
    own: dict[str, Term | Function | Replacement] = field(factory=dict)
    doubtful: Collection[str] | None = ()
    """Names that unreadable text may have declared. None if any name may have been."""
    observer: Observer = field(factory=Observer)
    declarations: Sequence[syntax.Declaration] = ()

    def find(self, name: str, kind: type, span: Span) -> Term | Function | Replacement | None:
        """The value (`kind` is `Term`), the `def` or the `function` of that name."""
        if isinstance(self.own.get(name), kind):
            return self.own[name]
        found = [each.own[name] for each in self.imports if isinstance(each.own.get(name), kind)]
        if len(found) > 1:
            self.problems.error(
                "duplicate",
                f"two imported files define `{name}`",
                span,
                *(definition.span for definition in found),
                hint="rename one of them, or define it in this file",
            )
        return found[0] if found else None

    def visible(self, kind: type) -> list[str]:
        spaces = (self, *self.imports)
        return [name for each in spaces for name, it in each.own.items() if isinstance(it, kind)]

    def missing(self, what: str, name: str, span: Span, hint: str | None) -> None:
        """Report a name that stands for nothing, unless an earlier error explains it."""
        for each in (self, *self.imports):
            if each.doubtful is None or name in each.doubtful:
                return
        for each in (further for direct in self.imports for further in direct.imports):
            if name in each.own:
                hint = f"it is defined in {each.own[name].span.source.path}; import that file too"
        self.problems.error("unknown-name", f"there is no {what} `{name}`", span, hint=hint)

    def hint_to_declare(self, use: Span, declaration: str) -> Hint:
        spans = (each.span for each in self.declarations if each.span.source == use.source)
        users = (span for span in spans if span.start <= use.start < span.end)
        fixes = (declare_above(user, use.text, declaration) for user in users)
        return Hint(f"declare it: {declaration}", *fixes)

    def check_not_reserved(self, name: str, span: Span) -> None:
        if name in RESERVED:
            message = f"`{name}` is a reserved word"
            self.problems.error("reserved", message, span, hint="choose another name")
