"""What the manual's page on the language says about a word. The page ships with the package."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cache

from attrs import frozen

from gepass.lang.actions import ACTIONS
from gepass.lang.library.fields import FIELDS
from gepass.lang.library.types import Type
from gepass.lang.syntax.recovery import CLAUSES, DECLARATIONS
from gepass.support.shipped import LANGUAGE_REFERENCE

_CODE = re.compile(r"`([^`]+)`")
_SENTENCE_END = re.compile(r"(?<=\.)\s+")
_IN_EXPRESSIONS = ("and", "or", "not", "in", "if", "else", "for", "true", "false")


@frozen
class _Row:
    cells: dict[str, str]
    """By the column's heading."""

    @property
    def subject(self) -> tuple[str, str]:
        """The first cell with code in it, and its heading."""
        return next(((h, cell) for h, cell in self.cells.items() if "`" in cell), ("", ""))

    @property
    def meaning(self) -> str:
        return [*self.cells.values()][-1]


@frozen
class _Page:
    rows: list[_Row]
    sentences: list[str]
    openings: dict[str, str]
    """The first paragraph of each section."""


@cache
def _page() -> _Page:
    text = re.sub(r"(?ms)^```.*?^```$", "", LANGUAGE_REFERENCE.read_text("utf-8"))
    text = re.sub(r"\[([^\]`]+)\]\([^)]+\)", r"\1", text)  # Its links lead nowhere in an editor.
    page, section = _Page([], [], {}), ""
    for block in filter(None, map(str.strip, text.split("\n\n"))):
        if block.startswith("|"):
            headings, _, *body = map(_cells, block.splitlines())
            page.rows.extend(_Row(dict(zip(headings, cells, strict=False))) for cells in body)
        elif block.startswith("#"):
            section = block.lstrip("# ")
        else:
            prose = " ".join(re.sub(r"(?m)^(-|\d\.) ", "", block).split())
            page.sentences.extend(_SENTENCE_END.split(prose))
            page.openings.setdefault(section, prose)
    return page


def _cells(line: str) -> list[str]:
    return [cell.strip().replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:-1]]


def _leading_words(text: str) -> Iterator[str]:
    return (re.split(r"\W", code)[0] for code in _CODE.findall(text))


def _rows_about(word: str, *headings: str) -> list[_Row]:
    rows = (row for row in _page().rows if row.subject[0] in headings)
    return [row for row in rows if word in _leading_words(row.subject[1])]


def _quoted(rows: Iterable[_Row]) -> str:
    """A row that only points to a section is followed by how that section starts."""
    texts = (f"{row.subject[1]}: {row.meaning}" for row in rows)
    return "\n\n".join(
        re.sub(r"See (\w+)\.", lambda see: _page().openings.get(see[1], see[0]), text)
        for text in texts
    )


def about_keyword(word: str) -> str:
    page = _page()
    if word == "match":
        return _quoted(row for row in page.rows if row.subject[0] == "Pattern")
    if word in _IN_EXPRESSIONS:
        return page.openings["Expressions"]
    if word in (*DECLARATIONS, *ACTIONS):
        return _quoted(_rows_about(word, "Declaration", "Action"))
    if word in CLAUSES:
        return " ".join(each for each in page.sentences if f"`{word}`" in each)
    forms = (row for row in page.rows if row.subject[0] in ("Action", "Pattern", "Part"))
    return _quoted(
        row
        for row in forms
        if word in re.findall(r"\w+", row.subject[1]) or f"`{word}`" in row.meaning
    )


def about_function(name: str) -> str:
    return " ".join(row.meaning for row in _rows_about(name, "Function"))


def about_key(name: str, of_engine: bool) -> str:
    """A setting of an engine, or an option of an action."""
    rows = _rows_about(name, "Setting" if of_engine else "Option")
    return " ".join(row.meaning for row in rows)


def about_field(owner: Type, name: str) -> str:
    """The notes of its row, less those that speak of other fields alone."""
    for row in _fields_of(owner):
        listed = set(re.findall(r"\w+", row.cells["Fields"]))
        if name in listed:
            notes = _SENTENCE_END.split(row.meaning)
            named = [listed.intersection(re.findall(r"`(\w+)`", note)) for note in notes]
            kept = [n for n, names in zip(notes, named, strict=True) if name in names or not names]
            return " ".join(kept)
    return ""


def about_type(type: Type) -> str:
    if type in FIELDS:
        return f"Its fields: `{' '.join(FIELDS[type])}`"
    return _page().openings["Expressions"]


def _fields_of(owner: Type) -> list[_Row]:
    return [row for row in _rows_about(owner.name, "Value") if "Fields" in row.cells]
