"""Lays out a rule file. It changes only white space, so comments and meaning cannot be lost.

Each declaration and clause gets a line. Within one, the author's line breaks stay.
"""

from __future__ import annotations

from itertools import pairwise

from lark import Token

from gepass.lang.problems import Problems
from gepass.lang.syntax import tree as syntax
from gepass.lang.syntax.parser import file_tokens, parse_file
from gepass.support.diagnostics import Source

_INDENT = 2
_OPENERS, _CLOSERS = ("(", "[", "{"), (")", "]", "}")
_ENDS_OPERAND = ("NAME", "INT", "FLOAT", "STRING", "TRUE", "FALSE", "RPAR", "RSQB", "RBRACE")


def format_source(source: Source) -> str:
    """Raises an `InputError` if the file does not parse."""
    problems = Problems()
    tree = parse_file(source, problems)
    problems.raise_any()
    return _Layout(source.text, tree).render()


class _Layout:
    def __init__(self, text: str, tree: syntax.File) -> None:
        self._text, self._tokens = text, file_tokens(text)
        self._line_starts = {_start(first): 0 for first in self._tokens[:1]}
        """The positions that must start a line, each with its indent."""
        self._set_apart: set[int] = set()
        """The positions that have a blank line before them and their comments."""
        self._block_braces: set[int] = set()
        self._find_structure(tree)
        self._lines: list[str] = []
        self._line: list[str] = []
        self._base = self._indent = 0
        self._open: list[tuple[str, int]] = []
        """The brackets of the expression so far, each with the indent of its line."""

    def _find_structure(self, tree: syntax.File) -> None:
        number = {_start(token): number for number, token in enumerate(self._tokens)}
        blocks = (syntax.Rule, syntax.Test, syntax.Engine)
        for before, after in pairwise((None, *tree.declarations)):
            assert after is not None
            self._line_starts[after.span.start] = 0
            if before is None or _has_lines(before) or _has_lines(after):
                self._set_apart.add(after.span.start)
            if isinstance(after, blocks):
                brace = self._tokens.index("{", number[after.span.start])  # type: ignore[arg-type]
                self._block_braces |= {_start(self._tokens[brace]), after.span.end - 1}
                if not _has_lines(after):
                    continue
                parts = [part.span.start for part in _parts(after)]
                self._line_starts |= dict.fromkeys(
                    [_start(self._tokens[brace + 1]), *parts], _INDENT
                )
                self._line_starts[after.span.end - 1] = 0

    def render(self) -> str:
        previous: Token | None = None
        tight = False
        for token in self._tokens:
            gap = self._text[(previous.end_pos if previous else 0) : _start(token)]
            if _start(token) in self._line_starts or "\n" in gap:
                self._new_line(gap, previous, token)
            elif previous and not tight and self._spaced(previous, token):
                self._line.append(" ")
            self._line.append(token)
            tight = token == "-" and not (previous and previous.type in _ENDS_OPERAND)
            if _start(token) not in self._block_braces:
                if token in _OPENERS:
                    self._open.append((token, self._indent))
                elif token in _CLOSERS:
                    self._open.pop()
            previous = token
        self._comments(self._text[(previous.end_pos if previous else 0) :] + "\n", 0, False)
        text = "\n".join(self._lines).strip("\n")
        return text and text + "\n"

    def _spaced(self, left: Token, right: Token) -> bool:
        if {_start(left), _start(right)} & self._block_braces:
            return (left, right) != ("{", "}")
        if left in (*_OPENERS, ".") or right in (*_CLOSERS, ",", ":", "."):
            return False
        if left == ":":
            return not (self._open and self._open[-1][0] == "[")
        return not (right in ("(", "[") and left.type in _ENDS_OPERAND)

    def _new_line(self, gap: str, previous: Token | None, token: Token) -> None:
        start = _start(token)
        if start in self._line_starts:
            indent = self._base = self._line_starts[start]
        else:
            outer = self._open[-1][1] if self._open else self._base
            indent = outer if token in _CLOSERS else outer + _INDENT
        closes = token in _CLOSERS
        first = len(self._lines) + 1
        self._comments(gap, indent + _INDENT * closes, start in self._set_apart)
        if previous in _OPENERS and self._lines[first : first + 1] == [""]:
            del self._lines[first]
        if closes and self._lines[-1] == "":
            self._lines.pop()
        self._line, self._indent = [" " * indent], indent

    def _comments(self, gap: str, indent: int, set_apart: bool) -> None:
        """End the line, with its comment, and add the comment lines and blank lines of `gap`."""
        lines = gap.split("\n")[:-1]
        trailing = lines.pop(0).rstrip() if self._line and lines else ""
        if trailing:
            spaces = max(2, len(trailing) - len(trailing.lstrip()))
            trailing = " " * spaces + trailing.lstrip()
        if self._line:
            self._lines.append("".join(self._line) + trailing)
        if set_apart and all(map(str.strip, lines)):
            lines.insert(0, "")
        for line in map(str.strip, lines):
            if line or self._lines[-1:] != [""]:
                self._lines.append(line and " " * indent + line)


def _start(token: Token) -> int:
    return token.start_pos or 0


def _has_lines(declaration: syntax.Declaration) -> bool:
    """Whether it is a block with a line for each part. An engine may stay on one line."""
    if isinstance(declaration, syntax.Engine | syntax.Function):
        return "\n" in declaration.span.text
    return isinstance(declaration, syntax.Rule | syntax.Test)


def _parts(block: syntax.Rule | syntax.Test | syntax.Engine) -> tuple[syntax.Syntax, ...]:
    if isinstance(block, syntax.Rule):
        return block.clauses
    return block.expectations if isinstance(block, syntax.Test) else block.settings
