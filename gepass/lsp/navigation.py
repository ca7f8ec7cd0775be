"""From one file to another: where a name is defined, and which line leads to a mistake."""

from __future__ import annotations

from pathlib import Path

from gepass.lang.syntax import tree as syntax
from gepass.lsp.analysis import Analysis, walk, with_imports
from gepass.lsp.project import real_path
from gepass.lsp.symbols import Symbols
from gepass.support import shipped
from gepass.support.diagnostics import Diagnostic, InputError, Source, Span


def definitions(analysis: Analysis, offset: int) -> list[Span]:
    """Of a name; or the start of the file that a string names."""
    if found := Symbols(analysis).at(offset):
        return list(found[1].definitions)
    for part in analysis.path_to(offset)[-1:]:
        if path := _named_file(analysis, part):
            return [Span(Source(str(path), ""), 0, 0)]
    return []


def _named_file(analysis: Analysis, part: syntax.Syntax) -> Path | None:
    match part:
        case syntax.Word(text=name) | syntax.Literal(value=str(name)) if part.span.text != name:
            try:
                path = analysis.path.parent / shipped.resolve(name)
                return real_path(path) if path.is_file() else None
            except (InputError, OSError):  # Any string may come here, and be too long for a path.
                return None
    return None


def anchor(analysis: Analysis, diagnostic: Diagnostic) -> Span:
    """Where to show a message: at its own place in this file, or at what brings it in."""
    for span in diagnostic.spans:
        if analysis.is_here(span):
            return span
    files = {real_path(span.source.path) for span in diagnostic.spans}
    modules = {real_path(module.path): module for module in analysis.namespaces}
    for declaration in analysis.declarations if files else ():
        for part in walk(declaration) if isinstance(declaration, _NAME_FILES) else ():
            path = _named_file(analysis, part)
            reached = with_imports(modules[path]) if path in modules else []
            if files & {path, *(real_path(module.path) for module in reached)}:
                return part.span
    return Span(analysis.source, 0, len(analysis.source.text.partition("\n")[0]))


_NAME_FILES = (syntax.Import, syntax.Engine)
