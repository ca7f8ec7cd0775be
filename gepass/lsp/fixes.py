"""Quick fixes: those of a diagnostic's edits that mend it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from gepass.lsp.analysis import Analysis
from gepass.support.diagnostics import Diagnostic, Edit, Fix


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    parts, done = [], 0
    for span, new in sorted(edits, key=lambda edit: edit[0].start):
        parts += [text[done : span.start], new]
        done = span.end
    return "".join([*parts, text[done:]])


def quick_fixes(analysis: Analysis, diagnostic: Diagnostic) -> Iterator[Fix]:
    """A hint may be general advice, so a fix is offered only if it makes the message go away."""
    for fix in diagnostic.fixes():
        if not all(analysis.is_here(span) for span, _ in fix.edits):
            continue
        text = apply_edits(analysis.source.text, fix.edits)
        after = Analysis(analysis.project.with_texts({analysis.path: text}), analysis.path)
        if _count(after, diagnostic) < max(1, _count(analysis, diagnostic)):
            yield fix


def _count(analysis: Analysis, diagnostic: Diagnostic) -> int:
    found = (*analysis.errors, *analysis.warnings)
    line = diagnostic.spans[0].line
    # A fix may add a line above.
    near = (each for each in found if each.spans and abs(each.spans[0].line - line) <= 2)
    return sum(each.message == diagnostic.message for each in near)
