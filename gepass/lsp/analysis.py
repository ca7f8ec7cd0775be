"""One run of the checker, with what it found out on the way."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

from attrs import frozen

from gepass.backends import catalog
from gepass.lang.check.names import Namespace, Observer
from gepass.lang.check.terms import Term
from gepass.lang.library.fields import FIELDS
from gepass.lang.library.types import INVALID, Type
from gepass.lang.program import load_program
from gepass.lang.syntax import tree as syntax
from gepass.lang.syntax.modules import Module
from gepass.lsp.project import Project, real_path
from gepass.support.diagnostics import Diagnostic, GepassError, Source, Span


@frozen
class Typed:
    """An expression as the checker met it."""

    type: Type
    wanted: Type | None
    local: Mapping[str, Term]
    """For a name, the local names in scope."""


class Analysis(Observer):
    """Checks the file at `path` as `gepass check` does."""

    def __init__(self, project: Project, path: Path) -> None:
        self.project, self.path = project, path
        self.source = Source(str(path), project.unsaved.get(real_path(path), ""))
        self.files: set[Path] = set()
        """The real paths of the rule files that were read."""
        self.namespaces: dict[Module, Namespace] = {}
        self.expressions: dict[syntax.Syntax, Typed] = {}
        self.variables: dict[Span, Type] = {}
        """The local names, by where they are declared."""
        self.errors: tuple[Diagnostic, ...] = ()
        try:
            self.source = project.read(path)
            load_program(project.run_of(path), read=self._read, observer=self, catalog=catalog)
        except GepassError as error:
            self.errors = error.diagnostics
        spaces = list(self.namespaces.values())
        self.warnings = spaces[0].problems.warnings if spaces else []
        self.module = next((m for m in self.namespaces if self._holds_this_text(m)), None)
        """None if the check stopped before it, or it declares nothing."""

    def _read(self, path: Path) -> Source:
        self.files.add(real_path(path))
        return self.source if real_path(path) == real_path(self.path) else self.project.read(path)

    def _holds_this_text(self, module: Module) -> bool:
        return any(self.is_here(each.span) for each in module.tree.declarations[:1])

    def is_here(self, span: Span) -> bool:
        # By text, since files that are alike are checked once, under either name.
        return span.source.text == self.source.text

    def entered(self, module: Module, names: Namespace) -> None:
        self.namespaces[module] = names

    def declared(self, name: syntax.Word, type: Type) -> None:
        self.variables[name.span] = type

    def checked(
        self, expr: syntax.Expr, term: Term, wanted: Type | None, local: Mapping[str, Term]
    ) -> None:
        in_scope = dict(local) if isinstance(expr, syntax.Name) else {}
        self.expressions[expr] = Typed(term.type, wanted, in_scope)

    def type_of(self, expr: syntax.Syntax) -> Type:
        if expr in self.expressions:
            return self.expressions[expr].type
        # Of a `set`'s target, the checker sees only the node.
        if isinstance(expr, syntax.Field) and expr.owner in self.expressions:
            signature = FIELDS.get(self.type_of(expr.owner), {}).get(expr.name.text)
            return signature.result if signature else INVALID
        return INVALID

    @property
    def declarations(self) -> tuple[syntax.Declaration, ...]:
        return self.module.tree.declarations if self.module else ()

    def path_to(self, offset: int) -> list[syntax.Syntax]:
        """The syntax around a position of this file, from the declaration inwards."""
        path: list[syntax.Syntax] = []
        parts: list[syntax.Syntax] = [*self.declarations]
        while around := [
            part
            for part in parts
            if part.span.start <= offset <= part.span.end and not isinstance(part, syntax.Omitted)
        ]:
            path.append(around[-1])
            parts = [*around[-1].children()]
        return path


def walk(root: syntax.Syntax) -> Iterator[syntax.Syntax]:
    pending = [root]
    while pending:
        yield (part := pending.pop())
        pending += part.children()


def with_imports(module: Module) -> list[Module]:
    """The module, and all that it imports at any remove, the nearest first."""
    found = [module]
    for each in found:
        found += [further for further in each.imports if further not in found]
    return found
