"""Recovery from syntax errors: what to say about one, and where to read on."""

from __future__ import annotations

import re
import unicodedata
from functools import partial

from attrs import define
from lark import Token

from gepass.lang.actions import ACTIONS
from gepass.lang.fixes import change_sign
from gepass.lang.syntax.tables import lark_parser
from gepass.support.diagnostics import Diagnostic, Fix, Hint, Source, Span, change, did_you_mean

DECLARATIONS = ("import", "param", "let", "def", "function", "engine", "rule", "test")
CLAUSES = ("priority", "optional", "match", "let", "where", *ACTIONS)

_DECLARATION_LINE = re.compile(
    rf"^(?:{'|'.join(DECLARATIONS)})\b|^[ \t]+(?:rule|def|function|param|test|import) ",
    re.MULTILINE,
)
_CLAUSE_LINE = re.compile(rf"^[ \t]+(?:{'|'.join(CLAUSES)})\b|^\}}", re.MULTILINE)

_OPERATORS = {"+", "-", "*", "/", "//", "%", "**", "??", ".", "[", "<", "<=", ">", ">=", "==", "!="}
_OPERATORS |= {"in", "not", "and", "or", "if"}
_TERMINALS = {"NAME": "a name", "INT": "a whole number", "STRING": "a string", "TEXT": '`"""`'}
_LOOKALIKES = {
    **dict.fromkeys("\u201c\u201d\u201e\u300c\u300d", '"'),
    **dict.fromkeys("\u2018\u2019", "'"),
    **dict.fromkeys("\u2013\u2014\u2212", "-"),
    "\u3002": ".",
    "\u3001": ",",
    "\u3010": "[",
    "\u3011": "]",
    "\u2192": "->",
    "\u2264": "<=",
    "\u2265": ">=",
    "\u2260": "!=",
}
_FOREIGN = {
    r"&&?": ("write `and`", "and"),
    r"\|\|": ("write `or`", "or"),
    r"!": ("write `not`", "not"),
    r"\?": ("write `x if condition else y`, or `x ?? y` for where x is unknown", None),
    r"//": ("a comment starts with `#`", "#"),
    r"/\*": ("a comment starts with `#`", None),
    r"=>": ("an edge is written `->`", "->"),
    r"is +not\b": ("compare with `==`, and test for unknown with `known(x)`", "!="),
    r"is(?= )": ("compare with `==`, and test for unknown with `known(x)`", "=="),
}
"""Other languages' signs, each with advice and with what replaces it."""
_CLOSING_QUOTE = re.compile(".*?([\u201c\u201d\u2018\u2019\u300d\uff02\uff07])")
_mistake = partial(Diagnostic, "error", code="syntax")


@define
class ParseError(Exception):
    """The parser could not go on at `position`."""

    position: int
    found: Token | None
    """None where the text is no token at all."""
    taken: list[Token]
    expected: set[str]


def explain_error(source: Source, error: ParseError) -> Diagnostic:
    start = error.position
    foreign = _foreign_sign(source, start)
    if error.found is None:
        message, length, hint = _explain_characters(source, start)
        return _mistake(message, (Span(source, start, start + length),), hint or foreign)

    wanted, words = _expected(error.expected)
    if error.found.type == "$END":
        last = error.taken[-1] if error.taken else None
        span = Span(source, last.start_pos or 0, last.end_pos or 0) if last else Span(source, 0, 0)
        return _mistake(f"expected {wanted}, but the text ends", (span,), _unclosed(error))
    found = str(error.found).partition("\n")[0][:40]
    span = Span(source, start, start + len(found))
    hint = foreign or _hint(span, error, words)
    if found in DECLARATIONS + CLAUSES:
        hint = _unclosed(error, found in DECLARATIONS) or hint
    return _mistake(f"expected {wanted}, but found `{found}`", (span,), hint)


def _foreign_sign(source: Source, start: int) -> Hint | None:
    if source.text.startswith(";", start):
        removal = Fix("Remove `;`", ((Span(source, start, start + 1), ""),))
        return Hint("nothing needs a `;` after it", removal)
    for sign, (advice, ours) in _FOREIGN.items():
        if found := re.compile(sign).match(source.text, start):
            return Hint(advice, *([change_sign(Span(source, *found.span()), ours)] if ours else []))
    return None


def _explain_characters(source: Source, start: int) -> tuple[str, int, str | None]:
    text, character = source.text, source.text[start]
    if quote := re.compile(r"\"\"\"|r?[\"']").match(text, start):
        return "this string is never closed", len(quote[0]), None
    if number := re.compile(r"[0-9][\w.]*").match(text, start):
        return (
            f"`{number[0][:40]}` is no number",
            len(number[0]),
            "a name cannot start with a digit",
        )
    if character.isascii():
        return f"`{character}` has no meaning here", 1, None
    name = unicodedata.name(character, "unnamed").lower()
    plain = _LOOKALIKES.get(character, unicodedata.normalize("NFKC", character))
    span = Span(source, start, start + 1)
    fix = change(span, plain)
    # Both quotes of a pair change, since one alone would leave the string open.
    if plain in "\"'" and (closing := _CLOSING_QUOTE.match(text, span.end)):
        fix = Fix("Use plain quotes", ((span, plain), (Span(source, *closing.span(1)), plain)))
    hint = Hint(f"write the plain `{plain}`", fix) if plain.isascii() else None
    return f"`{character}` (U+{ord(character):04X}, {name}) has no meaning here", 1, hint


def _expected(terminals: set[str]) -> tuple[str, set[str]]:
    """What could have come, in words, and as the keywords and signs themselves."""
    literal = terminals - {*_TERMINALS, "FLOAT", "$END"}
    words = {lark_parser().get_terminal(name).pattern.value for name in literal}
    if "FLOAT" in terminals:
        return "an expression", set()
    if "+" in words:
        words -= _OPERATORS | {"(", ","}
    options, rest = [], set(words)
    if "rule" in words:
        options.append(f"a declaration ({', '.join(DECLARATIONS)})")
        rest -= {*DECLARATIONS, "gepass"}
    elif "place" in words:
        options.append("a clause, an action")
        rest -= set(CLAUSES)
    options += [f"`{word}`" for word in sorted(rest)]
    options += [text for name, text in _TERMINALS.items() if name in terminals]
    *first, last = options or ["the end"]
    return f"{', '.join(first)} or {last}" if first else last, words


def _hint(span: Span, error: ParseError, words: set[str]) -> str | None:
    found = span.text
    if found == "=" and "PLUS" in error.expected:
        return Hint("to compare, write `==`", change_sign(span, "=="))
    if found == "|" and "PLUS" in error.expected:
        return Hint("write `or`; `|` joins op types in a pattern only", change_sign(span, "or"))
    if found in ("to", "in", "at") and "on" in words:
        return Hint("write `on`", change_sign(span, "on"))
    if found == "with" and "by" in words:
        return Hint("write `by`", change_sign(span, "by"))
    if found == "." and "->" in words:
        return 'write an op type with its domain as a string: "com.microsoft::Gelu"'
    if found in CLAUSES and "rule" in words:
        return f"`{found}` belongs inside a `rule name {{ ... }}`"
    keywords = [word for word in words if word.isidentifier()]
    return did_you_mean(found, keywords) if found.isidentifier() else None


def _unclosed(error: ParseError, braces_too: bool = True) -> str | None:
    opened: list[Token] = []
    for token in error.taken:
        if token in ("(", "[", "{"):
            opened.append(token)
        elif token in (")", "]", "}"):
            opened.pop()
    if not opened or (opened[-1] == "{" and not braces_too):
        return None
    return f"the `{opened[-1]}` on line {opened[-1].line} is never closed"


def text_to_skip(text: str, error: ParseError) -> tuple[int, int]:
    """The clause that holds the error if one can be told apart, or else the whole declaration."""
    last = (error.taken[-1].start_pos or 0) if error.taken else -1
    starts = [found.start() for found in _DECLARATION_LINE.finditer(text)]
    # An unfinished declaration is noticed only at the next one's first word.
    unfinished = error.position in starts or not text[error.position :].strip()
    at = last if unfinished else error.position
    start = max((each for each in starts if each <= at), default=0)
    end = min((each for each in starts if each > at), default=len(text))
    line = text.rfind("\n", 0, at) + 1
    if "RULE" in error.expected and start < line > last and not text[line].isspace():
        return line, end
    clauses = [found.start() for found in _CLAUSE_LINE.finditer(text, start, end)]
    if line > last and "PLACE" in error.expected and not unfinished:
        clauses = sorted({*clauses, line})
    elif line > last and _CLAUSE_LINE.match(text, line):
        at = last
    before, after = [c for c in clauses if c <= at], [c for c in clauses if c > at]
    if before and after and not unfinished and text.startswith("rule", start):
        return before[-1], after[0]
    return start, end
