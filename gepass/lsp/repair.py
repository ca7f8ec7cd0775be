"""Makes the declaration under the cursor parse, so that the checker can say what fits there.

The word at the cursor becomes a placeholder. Where a token does not fit, the grammar's own tables
say what to put before it, and it is dropped if nothing helps.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from attrs import frozen
from lark import Token, UnexpectedCharacters, UnexpectedToken

from gepass.lang import limits
from gepass.lang.problems import Problems
from gepass.lang.syntax.parser import parse_file
from gepass.lang.syntax.recovery import CLAUSES, DECLARATIONS
from gepass.lang.syntax.tables import lark_parser
from gepass.support.diagnostics import Source, Span

PLACEHOLDER = "__cursor__"

# Unlike the grammar's, these strings may be unfinished.
_NOT_CODE = re.compile(
    r"""(?P<comment>\#.*) | "{3}(?P<text>[\s\S]*?)(?:"{3}|\Z)
    | (?:\br)?(?P<quote>["']) (?P<string>(?:\\.|(?!(?P=quote)).)*) (?P=quote)?""",
    re.VERBOSE,
)
_FILLERS = {"NAME": "_", "STRING": '""', "INT": "0", "TEXT": '""" """'}
_END = Token("$END", "")


@frozen
class Cursor:
    word: Span
    """What a completion replaces: a word, or the contents of a string."""
    token: Span
    """The same, with its quotes."""
    kind: str
    """`NAME`, `STRING`, or `TEXT` within triple quotes."""


def find_cursor(source: Source, offset: int) -> Cursor | None:
    """None in a comment or a number."""
    text, kind = source.text, "NAME"
    for found in _NOT_CODE.finditer(text):
        if found.start() >= offset:
            break
        if found["comment"] and offset <= found.end():
            return None
        if found.start("string") <= offset <= found.end("string"):
            closed = found.end("string") < found.end()
            word = Span(source, found.start("string"), found.end("string") if closed else offset)
            return Cursor(word, Span(source, found.start(), word.end + closed), "STRING")
        if found.start("text") <= offset <= found.end("text"):
            kind = "TEXT"
    line = text.rfind("\n", 0, offset) + 1
    words = (each.span() for each in re.compile(r"\w+").finditer(text, line))
    start, end = next((each for each in words if each[1] >= offset), (offset, offset))
    word = Span(source, start, end) if start < offset else Span(source, offset, offset)
    return None if word.text[:1].isdigit() else Cursor(word, word, kind)


@frozen
class Repair:
    text: str
    offset: int | None
    """Within the placeholder. None if no name or string can stand at the cursor."""
    keywords: list[str]
    """Those that can stand there."""


def repair(cursor: Cursor) -> Repair:
    text, start, end = cursor.token.source.text, cursor.token.start, cursor.token.end
    placeholder = Token(cursor.kind, PLACEHOLDER if cursor.kind == "NAME" else f'"{PLACEHOLDER}"')
    marked = text[:start] + placeholder + text[end:]
    starts = [each.span.start for each in parse_file(Source("", marked), Problems()).declarations]
    first = max((each for each in starts if each <= start), default=0)
    last = min((each for each in starts if each > start), default=len(marked))

    parse = _Parse()
    parse.take_all(marked[first:start])
    keywords = sorted(filter(str.isidentifier, map(_spelling, parse.accepts() - {*_FILLERS})))
    before = f"{marked[:first]}\n{' '.join(parse.taken)} "
    fits = parse.take(placeholder)
    parse.take_all(marked[start + len(placeholder) : last])
    parse.take_after_fillers(_END)
    repaired = f"{marked[:first]}\n{' '.join(parse.taken)}\n{marked[last:]}"
    return Repair(repaired, len(before) + 1 if fits else None, keywords)


class _Parse:
    def __init__(self) -> None:
        self._parser: Any = lark_parser().parse_interactive(start="file")
        self.taken: list[str] = []

    def accepts(self) -> set[str]:
        return set(self._parser.accepts())

    def take(self, token: Token) -> bool:
        trial = self._parser.copy(deepcopy_values=False)
        try:
            trial.feed_token(token)
        except UnexpectedToken:
            return False
        self._parser = trial
        self.taken.append(token)
        return True

    def take_all(self, text: str) -> None:
        for token, starts_line in _tokens(text):
            as_name = Token("NAME", token) if token.isidentifier() else token
            # An unfinished line must not take the next one's keyword for a name.
            if starts_line and token in DECLARATIONS + CLAUSES and self.take_after_fillers(token):
                continue
            if self.take(token) or self.take(as_name) or self.take_after_fillers(token):
                continue
            # A mistyped operator, such as `&&`, leaves two operands side by side.
            if token.type == "NAME" and self.take(Token("PLUS", "+")):
                self.take(token)

    def take_after_fillers(self, token: Token) -> bool:
        parser, count = self._parser, len(self.taken)
        for _ in range(limits.NESTING):
            if self.take(token):
                return True
            if _END.type in (accepted := self.accepts()):
                break
            filler = min(accepted, key=_filler_rank)
            self.take(Token(filler, _spelling(filler)))
        self._parser = parser
        del self.taken[count:]
        return False


def _tokens(text: str) -> Iterator[tuple[Token, bool]]:
    """Each with whether it starts a line. Characters that make no token are passed over."""
    for _ in range(limits.SYNTAX_ERRORS):
        line = 1
        try:
            for token in lark_parser().lex(text):
                yield token, token.line != line
                line = token.end_line or line
            return
        except UnexpectedCharacters as error:
            text = text[(error.pos_in_stream or 0) + 1 :]


def _spelling(terminal: str) -> str:
    if terminal == _END.type:
        return ""
    return _FILLERS.get(terminal) or lark_parser().get_terminal(terminal).pattern.value


def _filler_rank(terminal: str) -> tuple[bool, bool, bool, str]:
    """What ends things comes first, and what would prolong an expression last."""
    closes = _spelling(terminal) in (")", "]", "}")
    return not closes, terminal != "NAME", terminal in _operators(), terminal


@cache
def _operators() -> set[str]:
    parser: Any = lark_parser().parse_interactive(start="query")
    parser.feed_token(Token("NAME", "_"))
    return {*parser.accepts(), "COMMA"}
