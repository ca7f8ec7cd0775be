"""The rows of a CSV or JSON op table, as text, however a spreadsheet has saved them."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from attrs import frozen

from gepass.lang import limits
from gepass.lang.problems import Problems
from gepass.support.diagnostics import InputError, Source, Span, did_you_mean
from gepass.support.files import read_text

COLUMNS = ("op", "domain", "dtypes", "max_rank", "static", "where")
_COLUMN_OF = {column.replace("_", ""): column for column in COLUMNS} | {
    **dict.fromkeys(("optype", "operator"), "op"),
    "dtype": "dtypes",
}
_SEPARATORS = ",;\t|"
_JSON_SPACE = re.compile(r"[\s,]*")


@frozen
class WrittenRow:
    number: int
    """As a spreadsheet counts it, or its position in a JSON list, from 1."""
    span: Span
    cells: dict[str, str]
    """By column, and only those that are not empty."""


def read_rows(path: Path, problems: Problems) -> list[WrittenRow]:
    """Raises an `InputError` if the file is no table at all."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a workbook", hint='save its sheet as "CSV UTF-8"')
    text = read_text(path, limits.TABLE_BYTES)
    read = _json_rows if path.suffix.lower() == ".json" else _csv_rows
    return list(read(str(path), text, problems))


def _column(heading: str) -> str | None:
    return _COLUMN_OF.get(re.sub(r"[\s_-]", "", heading).casefold())


def _columns(headings: Iterable[str], span: Span, problems: Problems) -> list[str | None]:
    """A further column is passed over, but a misspelt one must not silently lift its limit."""
    columns = {heading: _column(heading) for heading in headings}
    absent = set(COLUMNS).difference(columns.values())
    for heading, column in columns.items():
        if column is None and (hint := did_you_mean(heading.strip(), absent, cutoff=0.75)):
            message = f"the column `{heading.strip()}` of this op table is ignored"
            problems.warn("op-table", message, span, hint)
    found = [columns[heading] for heading in headings]
    for column in COLUMNS:
        if found.count(column) > 1:
            problems.error("op-table", f"this op table has two columns for `{column}`", span)
    return found


def _cells(columns: Iterable[str | None], texts: Iterable[str]) -> dict[str, str]:
    pairs = zip(columns, map(str.strip, texts), strict=False)
    return {column: text for column, text in pairs if column and text}


def _span(path: str, line: int, text: str) -> Span:
    return Span(Source(path, text, line), 0, len(text))


def _csv_rows(path: str, text: str, problems: Problems) -> Iterator[WrittenRow]:
    lines = list(io.StringIO(text))
    start, separator = _find_header(path, lines)
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=False)
    columns: list[str | None] = []
    first = start
    try:
        for number, texts in enumerate(reader, start + 1):
            end = start + reader.line_num
            span = _span(path, first + 1, "".join(lines[first:end]).rstrip())
            first = end
            if not columns:
                columns = _columns(texts, span, problems)
            elif span.text.startswith("#"):
                continue
            elif span.text.count('"') % 2 and "\n" in span.text:
                problems.error("op-table", "a quote in this row is never closed", span)
            elif any(map(str.strip, texts[len(columns) :])):
                hint = f"put a cell that holds `{separator}` in double quotes"
                message = "this row has more cells than the header"
                problems.error("op-table", message, span, hint=hint)
            elif list(map(_column, texts)) != columns:  # Long tables repeat their header.
                yield WrittenRow(number, span, _cells(columns, texts))
    except csv.Error as error:
        raise InputError(f"{path}:{first + 1}: the op table is not CSV: {error}") from None


def _find_header(path: str, lines: list[str]) -> tuple[int, str]:
    """The first line that has a cell `op`, and the separator that finds most columns in it."""
    for number, line in enumerate(lines[: limits.TABLE_TITLE_LINES]):
        found = {
            s: {_column(cell.strip().strip('"')) for cell in line.split(s)} for s in _SEPARATORS
        }
        if separators := [separator for separator in found if "op" in found[separator]]:
            return number, max(separators, key=lambda separator: len(found[separator]))
    raise InputError(
        f"{path} is no op table: it has no header with a column `op`",
        hint=f"the columns are {', '.join(COLUMNS)}, and all but the first may be left out",
    )


def _json_rows(path: str, text: str, problems: Problems) -> Iterator[WrittenRow]:
    try:
        entries = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: the op table is not JSON: {error.msg}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}: the op table nests too deeply, or has a huge number") from None
    if not isinstance(entries, list):
        hint = 'write `[{"op": "Conv", "dtypes": ["float16"]}, {"op": "Relu"}]`'
        raise InputError(f"{path} is no op table: it should be a list of rows", hint=hint)
    # The list is decoded again item by item, which tells the line of each.
    decoder, line, start, end = json.JSONDecoder(), 1, 0, text.index("[") + 1
    columns: dict[tuple[str, ...], list[str | None]] = {}
    for number, entry in enumerate(entries, 1):
        previous, start = start, _JSON_SPACE.match(text, end).end()  # type: ignore[union-attr]
        line += text.count("\n", previous, start)
        end = decoder.raw_decode(text, start)[1]
        span = _span(path, line, text[start:end])
        row = {"op": entry} if isinstance(entry, str) else entry
        if not isinstance(row, dict):
            message = "a row of an op table is an object, or the name of an op"
            problems.error("op-table", message, span)
            continue
        if (keys := tuple(row)) not in columns:
            columns[keys] = _columns(keys, span, problems)
        cells = _cells(columns[keys], map(_as_cell, row.values()))
        yield WrittenRow(number, span, cells or {"op": ""})


def _as_cell(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return " ".join(value)
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)
