"""From text to a syntax tree, going on past mistakes where it can."""

from __future__ import annotations

import re
from typing import Any

from lark import Token, Tree, UnexpectedCharacters, UnexpectedToken

from gepass.lang import limits
from gepass.lang.problems import Problems
from gepass.lang.syntax import recovery
from gepass.lang.syntax import tree as syntax
from gepass.lang.syntax.builder import TreeBuilder
from gepass.lang.syntax.recovery import CLAUSES, DECLARATIONS, ParseError
from gepass.lang.syntax.tables import lark_parser
from gepass.support.diagnostics import Diagnostic, InputError, Source, Span


def parse_file(source: Source, problems: Problems) -> syntax.File:
    """The declarations that can be read. Each mistake is added to `problems`."""
    text, skipped = source.text, list[Span]()
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        hint = "if the file was saved as UTF-16, save it again as UTF-8"
        message = f"{source.path}:{line}: a rule file cannot hold a NUL character"
        problems.error("syntax", message, hint=hint)
        return syntax.File((), (Span(source, 0, len(text)),))
    while len(skipped) < limits.SYNTAX_ERRORS:
        try:
            tree = _parse(text, "file")
        except ParseError as error:
            start, end = recovery.text_to_skip(text, error)
            problems.add(recovery.explain_error(source, error))
            skipped.append(Span(source, start, end))
            text = text[:start] + re.sub(r"[^\n]", " ", text[start:end]) + text[end:]
        else:
            return syntax.File(TreeBuilder(source, problems).build(tree), tuple(skipped))
    message = f"stopped after {len(skipped)} syntax errors"
    problems.add(Diagnostic("note", message, (skipped[-1],), code="limit"))
    return syntax.File((), (Span(source, 0, len(text)),))


def parse_query(source: Source) -> syntax.Expr | syntax.Rule:
    """An expression, or `match ... where ...` as a rule without actions."""
    is_pattern = re.match(r"\s*match\s+\w", source.text)
    try:
        tree = _parse(source.text, "pattern_query" if is_pattern else "query")
    except ParseError as error:
        raise InputError([recovery.explain_error(source, error)]) from None
    problems = Problems()
    query: syntax.Expr | syntax.Rule = TreeBuilder(source, problems).build(tree)
    problems.raise_any()
    return query


def file_tokens(text: str) -> list[Token]:
    """The tokens of a file that parses, each word typed as the keyword or name that it is there."""
    tokens: list[Token] = []
    _parse(text, "file", tokens)
    return tokens


def _parse(text: str, start: str, taken: list[Token] | None = None) -> Tree[Token]:
    taken = [] if taken is None else taken
    parser = lark_parser().parse_interactive(start=start)
    try:
        for token in lark_parser().lex(text):
            choices = parser.choices()  # type: ignore[no-untyped-call]
            if token.type not in choices and token.isidentifier():
                token.type = "NAME"
            parser.feed_token(token)
            taken.append(token)
        tree: Tree[Token] = parser.feed_eof()  # type: ignore[no-untyped-call]
    except UnexpectedCharacters as error:
        raise ParseError(error.pos_in_stream or 0, None, taken, set()) from None
    except UnexpectedToken as error:
        found: Any = error.token
        # An unfinished line takes the next one's keyword as a name, and any takes `//` as a sign.
        if taken and taken[-1] in DECLARATIONS + CLAUSES and taken[-1].type == "NAME":
            found = taken.pop() if _starts_line(taken[-1], text) else found
        elif len(taken) > 1 and taken[-2] == "//" and _starts_line(taken[-2], text):
            found, taken = taken[-2], taken[:-2]
        position = len(text) if found.type == "$END" else found.start_pos
        raise ParseError(position, found, taken, _acceptable(start, taken)) from None
    return tree


def _starts_line(token: Token, text: str) -> bool:
    return not text[text.rfind("\n", 0, token.start_pos) + 1 : token.start_pos].strip()


def _acceptable(start: str, taken: list[Token]) -> set[str]:
    """The terminals that can follow `taken`. An LALR state alone would name too many."""
    parser = lark_parser().parse_interactive(start=start)
    for token in taken:
        parser.feed_token(token)
    accepted: set[str] = parser.accepts()  # type: ignore[no-untyped-call]
    return accepted
