"""Quick fixes: the edits that the checker's hints describe."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from attrs import frozen

from gepass.lang.syntax import tree as syntax
from gepass.lsp.analysis import Analysis
from gepass.lsp.symbols import unquoted
from gepass.support.diagnostics import Diagnostic, Span

Edit = tuple[Span, str]


@frozen
class Fix:
    title: str
    edits: list[Edit]


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    parts, done = [], 0
    for span, new in sorted(edits, key=lambda edit: edit[0].start):
        parts += [text[done : span.start], new]
        done = span.end
    return "".join([*parts, text[done:]])


def quick_fixes(analysis: Analysis, diagnostic: Diagnostic) -> Iterator[Fix]:
    """A hint may be general advice, so a fix is offered only if it makes the message go away."""
    if not (diagnostic.hint and diagnostic.spans and analysis.is_here(diagnostic.spans[0])):
        return
    for fix in _candidates(analysis, diagnostic.spans[0], diagnostic.hint):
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


def _candidates(analysis: Analysis, span: Span, hint: str) -> Iterator[Fix]:
    text, codes = span.text, re.findall(r"`([^`]+)`", hint)
    path = analysis.path_to(span.start)

    if hint.startswith("did you mean"):
        yield from (_change(_leading_name(span), code) for code in codes)
    elif found := re.match(r"(?:write|to compare, write|an edge is written) `([^`.]+)`(;|$)", hint):
        yield _change(_whole_sign(span), _spaced(_whole_sign(span), found[1]))
    elif hint.startswith("write the plain"):
        yield _plain_quotes(span, codes[0]) or _change(span, codes[0])
    elif hint.startswith("a comment starts") and span.source.text.startswith("//", span.start):
        yield _change(_whole_sign(span), "#")
    elif hint.startswith("nothing needs"):
        yield Fix(f"Remove `{text}`", [(span, "")])
    elif hint.startswith("compare with `==`"):
        negated = re.compile(r"is\s+not\b").match(span.source.text, span.start)
        yield _change(Span(span.source, *negated.span()), "!=") if negated else _change(span, "==")
    elif found := re.search(r'(?:write|write a string:) ("\w+")$', hint):
        yield _change(span, found[1])
    elif hint.startswith("declare it: ") and path:
        declaration = hint.removeprefix("declare it: ")
        yield Fix(f"Declare `{text}`", [(_above(path[0].span), f"{declaration}\n\n")])
    elif hint.startswith("add `backend") and path:
        yield _add_to_block(path[0], codes[0])
    elif hint.endswith("mark it `optional`") and path:
        yield _add_to_block(path[0], "optional")
    elif hint.startswith("name the node"):
        yield _change(span, codes[0])
    elif hint.startswith("write the engine's name without"):
        if names := [*re.finditer(r"""(["'])(\w+)\1""", text)]:
            edits = [(_part(span, *name.span()), name[2]) for name in names]
            yield Fix("Remove the quotes", edits)
    elif found := re.search(r" is its `(\.\w+)`$|`(\.outputs\[0\])\.\w+`$", hint):
        yield _change(span, text + found[1] if found[1] else f"{found[2][1:]}.{text}")
    elif hint.startswith(("put `all(...)`", "turn it into text")):
        yield from (_change(span, code.replace("...", text)) for code in codes)
    elif hint == "write `len(...)`":
        for each in analysis.path_to(span.end)[-2:-1]:
            if isinstance(each, syntax.Field):
                yield _change(each.span, f"len({each.owner.span.text})")
    elif hint.startswith("to look for an item") and text.count("==") + text.count("!=") == 1:
        yield _change(span, re.sub(r"\s*!=\s*", " not in ", re.sub(r"\s*==\s*", " in ", text)))
    elif hint.startswith('for a regular expression, write r"') and path:
        yield _change(path[-1].span, f"r{path[-1].span.text}")


def _change(span: Span, new: str) -> Fix:
    return Fix(f"Change to `{' '.join(new.split())}`", [(span, new)])


def _part(span: Span, start: int, end: int) -> Span:
    return Span(span.source, span.start + start, span.start + end)


def _leading_name(span: Span) -> Span:
    """The span may be a string, or a whole `key: value`."""
    word = re.match(r"\w+(?!['\"\w])", span.text)
    return _part(span, 0, word.end()) if word else unquoted(span)


def _whole_sign(span: Span) -> Span:
    """The parser points at the first character of a sign that the language lacks."""
    sign = re.compile(r"&&|\|\||=>|//").match(span.source.text, span.start)
    return Span(span.source, *sign.span()) if sign else span


def _spaced(span: Span, new: str) -> str:
    """`new`, kept apart from the words beside it."""
    text = span.source.text
    before, after = text[span.start - 1 : span.start], text[span.end : span.end + 1]
    if span.text.isidentifier() or not new.isidentifier():
        return new
    return " " * (before not in " \t\n([") + new + " " * (not after.isspace())


def _plain_quotes(span: Span, plain: str) -> Fix | None:
    """Both of a pair, since one alone leaves the string open."""
    closing = re.compile(".*?([\u201c\u201d\u2018\u2019\u300d\uff02\uff07])")
    found = closing.match(span.source.text, span.end) if plain in "\"'" else None
    if found is None:
        return None
    return Fix("Use plain quotes", [(span, plain), (Span(span.source, *found.span(1)), plain)])


def _above(span: Span) -> Span:
    """The place before a declaration and its comment."""
    text = span.source.text
    start = text.rfind("\n", 0, span.start) + 1
    while start and text.startswith("#", above := text.rfind("\n", 0, start - 1) + 1):
        start = above
    return Span(span.source, start, start)


def _add_to_block(block: syntax.Syntax, line: str) -> Fix:
    opening = re.match(r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|#.*|[^{])*\{(\s*)""", block.span.text)
    end, gap = (opening.end(), opening[1] or " ") if opening else (0, " ")
    return Fix(f"Add `{line}`", [(_part(block.span, end, end), line + gap)])
