"""Source spans, diagnostics, and the errors that carry them."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar, Literal, Self

from attrs import field, frozen


@frozen(eq=False)
class Source:
    """A text file, under the path that the user knows it by."""

    path: str
    text: str = field(repr=False)
    first_line: int = 1
    """More than 1 if `text` is only a part of the file, such as a row of a table."""


@frozen
class Span:
    """The characters `start:end` of a source. Lines and columns count from 1."""

    source: Source
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + self.source.first_line

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def line_text(self) -> str:
        """The whole line on which the span starts."""
        text = self.source.text
        end = text.find("\n", self.start)
        return text[self.start - self.column + 1 : end if end >= 0 else len(text)]

    def find(self, text: str) -> Span | None:
        start = self.source.text.find(text, self.start, self.end)
        return None if start < 0 else Span(self.source, start, start + len(text))

    def __str__(self) -> str:
        return f"{self.source.path}:{self.line}:{self.column}"


Edit = tuple[Span, str]
"""A span, and the text that replaces it."""


@frozen
class Fix:
    title: str
    edits: tuple[Edit, ...]


def change(span: Span, new: str) -> Fix:
    return Fix(f"Change to `{' '.join(new.split())}`", ((span, new),))


@frozen
class Respelling:
    """A fix of one word, wherever that stands in the diagnostic's main span."""

    old: str
    new: str


class Hint(str):
    """Advice, with the ways in which an editor can follow it."""

    fixes: tuple[Fix | Respelling, ...]

    def __new__(cls, text: str, *fixes: Fix | Respelling) -> Self:
        hint = super().__new__(cls, text)
        hint.fixes = fixes
        return hint


@frozen
class Diagnostic:
    """One message for the user. The first span is the main one."""

    severity: Literal["error", "warning", "note"]
    message: str
    spans: tuple[Span, ...] = ()
    hint: str | None = None
    notes: tuple[str, ...] = ()
    code: str = field(default="other", kw_only=True)
    """What it is about, such as `unknown-name`. Programs go by this, since wording may change."""

    def fixes(self) -> Iterator[Fix]:
        for fix in self.hint.fixes if isinstance(self.hint, Hint) else ():
            if isinstance(fix, Fix):
                yield fix
            elif self.spans and (word := self.spans[0].find(fix.old)):
                yield change(word, fix.new)

    def render(self) -> str:
        """The message as it is printed, with nothing in it that could steer a terminal."""
        return f"{self.severity}: {self.body()}"

    def body(self) -> str:
        """What follows the severity."""
        lines = [self.message]
        for span in self.spans:
            lines += [f"  --> {span}", *_excerpt(span)]
        lines += [f"  {note}" for note in self.notes]
        if self.hint:
            lines.append(f"hint: {self.hint}")
        return "\n".join(map(printable, lines))


_EXCERPT_REACH = 100


def _excerpt(span: Span) -> tuple[str, str]:
    from rich.cells import cell_len  # Only a run that has something to report pays for this.

    line, start = span.line_text, span.column - 1
    before = line[max(0, start - _EXCERPT_REACH) : start]
    rest = line[start : start + _EXCERPT_REACH]

    def shown(text: str) -> str:
        return printable(text.replace("\t", "  "))

    marks = "^" * max(1, cell_len(shown(rest[: span.end - span.start])))
    return f"   | {shown(before + rest)}".rstrip(), f"   | {' ' * cell_len(shown(before))}{marks}"


class GepassError(Exception):
    """The base of every error that gepass raises."""

    exit_status: ClassVar[int] = 2
    default_code: ClassVar[str] = "other"

    def __init__(
        self,
        problem: str | Iterable[Diagnostic],
        *spans: Span,
        hint: str | None = None,
        notes: Iterable[str] = (),
        code: str | None = None,
    ) -> None:
        if isinstance(problem, str):
            code = code or self.default_code
            problem = [Diagnostic("error", problem, spans, hint, tuple(notes), code=code)]
        self.diagnostics = tuple(problem)
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n\n".join(diagnostic.render() for diagnostic in self.diagnostics)


class InputError(GepassError):
    """Bad usage, or an input that is unreadable or invalid."""

    default_code = "input"


class PlanError(GepassError):
    """The rules failed on this graph: a conflict, an `error`, a failed test or verification."""

    exit_status = 1
    default_code = "plan"


class VerificationError(PlanError):
    """Values differ from the reference's."""

    default_code = "verify"

    def __init__(self, finding: str, hint: str | None = None, notes: Iterable[str] = ()) -> None:
        super().__init__(f"verification failed: {finding}", hint=hint, notes=notes)
        self.finding = finding


class LaunchError(GepassError):
    """A kernel could not be compiled or run."""

    exit_status = 1
    default_code = "launch"


def printable(text: str) -> str:
    """`text` with control codes, line breaks and direction overrides spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def did_you_mean(
    name: str, known: Iterable[str], most: int = 1, cutoff: float = 0.6
) -> Hint | None:
    """A hint that names the known names nearest to `name`, if any is near."""
    by_folded = {candidate.casefold(): candidate for candidate in sorted(known)}
    matches = difflib.get_close_matches(name.casefold(), by_folded, most, cutoff)
    nearest = [by_folded[match] for match in matches]
    text = f"did you mean {' or '.join(f'`{each}`' for each in nearest)}?"
    return Hint(text, *(Respelling(name, each) for each in nearest)) if nearest else None


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """`1 node`, `2,000 nodes`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def one_of(names: Sequence[str], noun: str) -> str:
    """`node "a"`, `3 nodes, such as "a"`."""
    if len(names) == 1:
        return f'{noun} "{names[0]}"'
    return f'{counted(len(names), noun)}, such as "{names[0]}"'
