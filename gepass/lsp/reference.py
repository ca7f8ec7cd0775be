"""What the manual's page on the language says about a word. The page ships with the package."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache

from attrs import frozen

from gepass.lang.library.fields import FIELDS
from gepass.lang.library.types import Type
from gepass.shipped import LANGUAGE_REFERENCE

_CODE = re.compile(r"`([^`]+)`")
_SENTENCE_END = re.compile(r"(?<=\.)\s+")
_OF_NAMES = ("Fields", "Function", "Setting", "Option")
"""The columns whose words are no keywords."""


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


@cache
def _page() -> tuple[list[_Row], list[str]]:
    """The rows of its tables, and the sentences of its prose."""
    text = re.sub(r"(?ms)^```.*?^```$", "", LANGUAGE_REFERENCE.read_text("utf-8"))
    text = re.sub(r"\[([^\]`]+)\]\([^)]+\)", r"\1", text)  # Its links lead nowhere in an editor.
    rows, sentences = [], []
    for block in filter(None, map(str.strip, text.split("\n\n"))):
        if block.startswith("|"):
            headings, _, *body = map(_cells, block.splitlines())
            rows += [_Row(dict(zip(headings, cells, strict=False))) for cells in body]
        elif not block.startswith("#"):
            sentences += _SENTENCE_END.split(" ".join(re.sub(r"(?m)^(-|\d\.) ", "", block).split()))
    return rows, sentences


def _cells(line: str) -> list[str]:
    return [cell.strip().replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:-1]]


def _leading_words(text: str) -> Iterator[str]:
    return (re.split(r"\W", code)[0] for code in _CODE.findall(text))


def _rows_about(word: str, headings: tuple[str, ...], among: bool = True) -> list[_Row]:
    return [
        row
        for row in _page()[0]
        if (row.subject[0] in headings) == among and word in _leading_words(row.subject[1])
    ]


def _quoted(rows: list[_Row]) -> str:
    return "\n\n".join(f"{row.subject[1]}: {row.meaning}" for row in rows)


def about_keyword(word: str) -> str:
    """The rows that define it and the sentences that name it, or else any that use it."""
    rows, sentences = _page()
    defining = _quoted(_rows_about(word, (*_OF_NAMES, "Value", "With `u` unknown"), among=False))
    if defining:
        return defining
    if naming := [each for each in sentences if f"`{word}`" in each]:
        return " ".join(naming[:3])

    def uses(text: str) -> bool:
        return any(word in re.findall(r"\w+", code) for code in _CODE.findall(text))

    using = [row for row in rows if row.subject[0] not in _OF_NAMES and uses(row.subject[1])]
    return _quoted(using[:3]) or " ".join([*filter(uses, sentences)][:1])


def about_function(name: str) -> str:
    return " ".join(row.meaning for row in _rows_about(name, ("Function",)))


def about_key(name: str, of_engine: bool) -> str:
    """A setting of an engine, or an option of an action."""
    rows = _rows_about(name, ("Setting" if of_engine else "Option",))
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
    return f"Its fields: `{' '.join(FIELDS[type])}`" if type in FIELDS else about_keyword(type.name)


def _fields_of(owner: Type) -> list[_Row]:
    return [row for row in _rows_about(owner.name, ("Value",)) if "Fields" in row.cells]
