"""The cells of a CSV, Markdown or JSON op table, as text, however its vendor has saved them."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from attrs import define, field, frozen

from gepass.lang import limits
from gepass.lang.op_tables.words import section_support
from gepass.lang.problems import Problems
from gepass.support.diagnostics import InputError, Source, Span
from gepass.support.files import read_text

NamesOps = Callable[[str], bool]
"""Whether a heading is that of the ops."""

_SEPARATORS = ",;\t|"
_JSON_SPACE = re.compile(r"[\s,]*")
_RULER = re.compile(r"\s*\|?\s*:?-+:?\s*(\|\s*:?-+:?\s*)*\|?\s*")
_LINK = re.compile(r"\[([^][]*)\]\([^()]*\)")
_MARKUP = re.compile(r"\*\*|`|<br */?>|&nbsp;")
_TOTAL = re.compile(r"(?i)(sub|grand )?totals?\b|合计|总计")


@frozen
class Line:
    number: int
    """As a spreadsheet counts it, or its position in a JSON list, from 1."""
    span: Span
    texts: list[str]
    supported: bool = True
    """What the heading of its section says."""


@define
class Sheet:
    """Rows that share their headings."""

    header: Line
    rows: list[Line] = field(factory=list)


def read_sheets(path: Path, names_ops: NamesOps, problems: Problems) -> list[Sheet]:
    """Raises an `InputError` if the file is no table at all."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a workbook", hint='save its sheet as "CSV UTF-8"')
    text = read_text(path, limits.TABLE_BYTES)
    if path.suffix.lower() == ".json":
        return _json_sheets(str(path), text, problems)
    lines = list(io.StringIO(text))
    is_markdown = any("|" in line and _RULER.fullmatch(line) for line in lines if len(line) < 4096)
    read = _markdown_sheets if is_markdown else _csv_sheets
    sheets = list(read(str(path), lines, names_ops, problems))
    if not sheets:
        raise InputError(
            f"{path} is no op table: it has no header with a column `op`",
            hint='give the engine `columns = {"the heading of the ops": "op"}`',
        )
    for sheet in sheets:
        sheet.rows = [row for row in sheet.rows if not _is_total(row)]
    return sheets


def _is_total(row: Line) -> bool:
    return _TOTAL.match(next(filter(None, row.texts), "")) is not None


def _span(path: str, line: int, text: str) -> Span:
    return Span(Source(path, text, line), 0, len(text))


def _fits(row: Line, header: Line, separator: str, problems: Problems) -> bool:
    if any(row.texts[len(header.texts) :]):
        hint = f"put a cell that holds `{separator}` in double quotes"
        if separator == r"\|":
            hint = r"write `\|` for a `|` within a cell"
        problems.error("op-table", "this row has more cells than the header", row.span, hint=hint)
        return False
    return [*map(str.casefold, filter(None, row.texts))] != [
        *map(str.casefold, filter(None, header.texts))  # Long tables repeat their header.
    ]


def _section(texts: list[str]) -> bool | None:
    """What a row of one cell, such as `Unsupported`, says of the rows below it."""
    first, *others = [*filter(None, texts)] or [""]
    return None if others else section_support(first)


def _csv_sheets(
    path: str, lines: list[str], names_ops: NamesOps, problems: Problems
) -> Iterator[Sheet]:
    found = _find_header(lines, names_ops)
    if found is None:
        return
    start, separator = found
    titles = (section_support(line.strip(_SEPARATORS + '"# \r\n')) for line in lines[:start])
    supported = [True, *(said for said in titles if said is not None)][-1]
    header, *rows = _csv_lines(path, lines, start, separator)
    sheet, comment = Sheet(header), None
    for row in rows:
        if row.span.text.startswith("#"):
            is_heading = section_support(row.span.text.strip(_SEPARATORS + "# ")) is (not supported)
            comment = row if is_heading else None
        elif (said := _section(row.texts)) is not None:
            supported = said
        elif row.span.text.count('"') % 2 and "\n" in row.span.text:
            problems.error("op-table", "a quote in this row is never closed", row.span)
        elif any(row.texts) and _fits(row, header, separator, problems):
            if comment:
                message = "this comment reads as a heading for the rows below it"
                hint = "remove the `#` if it is one, or else reword it"
                problems.error("op-table", message, comment.span, hint=hint)
                comment = None
            sheet.rows.append(Line(row.number, row.span, row.texts, supported))
    yield sheet


def _csv_lines(path: str, lines: list[str], start: int, separator: str) -> Iterator[Line]:
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=False)
    first = start
    try:
        for number, texts in enumerate(reader, start + 1):
            end = start + reader.line_num
            span = _span(path, first + 1, "".join(lines[first:end]).rstrip())
            yield Line(number, span, [text.strip() for text in texts])
            first = end
    except csv.Error as error:
        raise InputError(f"{path}:{first + 1}: the op table is not CSV: {error}") from None


def _find_header(lines: list[str], names_ops: NamesOps) -> tuple[int, str] | None:
    """The first line with a heading for the ops, and the separator that finds most cells in it.

    A title such as "Operators" may stand above it, so a line of one cell gives way to the next.
    """
    found = None
    for number, line in enumerate(lines[: limits.TABLE_TITLE_LINES]):
        cells = {s: [cell.strip().strip('"') for cell in line.split(s)] for s in _SEPARATORS}
        if separators := [each for each in cells if any(map(names_ops, cells[each]))]:
            separator = max(separators, key=lambda each: len(cells[each]))
            if sum(map(bool, cells[separator])) > 1:
                return number, separator
            found = found or (number, separator)
        elif found and line.strip(_SEPARATORS + " \r\n") and section_support(line) is None:
            break
    return found


def _markdown_sheets(
    path: str, lines: list[str], names_ops: NamesOps, problems: Problems
) -> Iterator[Sheet]:
    """Each table with a column of ops. A heading holds for the headings of lower levels too."""
    sheet, sections = None, {0: True}
    for number, (line, following) in enumerate(zip(lines, [*lines[1:], ""], strict=True), 1):
        cells = re.split(r"(?<!\\)\|", line.strip().removeprefix("|"))
        texts = [_MARKUP.sub(" ", _LINK.sub(r"\1", x)).replace(r"\|", "|").strip() for x in cells]
        row = Line(number, _span(path, number, line.rstrip()), texts, sections[max(sections)])
        level = len(line) - len(line.lstrip("#"))
        if level:
            sheet, sections = None, {k: v for k, v in sections.items() if k < level}
        if (said := _section([texts[0].strip("#: "), *texts[1:]])) is not None:
            sections[level or 7] = said
        elif "|" not in line:
            sheet = None
        elif "|" in following and _RULER.fullmatch(following[:4096]):
            if sheet := Sheet(row) if any(map(names_ops, texts)) else None:
                yield sheet
            else:
                message = "this table has no column of ops, and is ignored"
                hint = 'if it has one, give the engine `columns = {"its heading": "op"}`'
                problems.warn("op-table", message, row.span, hint)
        elif (
            sheet
            and not _RULER.fullmatch(line[:4096])
            and _fits(row, sheet.header, r"\|", problems)
        ):
            sheet.rows.append(row)


def _json_sheets(path: str, text: str, problems: Problems) -> list[Sheet]:
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: the op table is not JSON: {error.msg}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}: the op table nests too deeply, or has a huge number") from None
    if not isinstance(document, list | dict) or document == {}:
        hint = 'write `[{"op": "Conv", "dtypes": ["float16"]}, {"op": "Relu"}]`'
        raise InputError(f"{path} is no op table: it should be a list of rows", hint=hint)
    if isinstance(document, list):
        entries = zip(document, _item_spans(path, text), strict=False)
    else:
        rows = list(_object_rows(document))
        entries = zip(rows, (_span(path, 1, json.dumps(row)) for row in rows), strict=True)
    sheets: dict[tuple[str, ...], Sheet] = {}
    for number, (entry, span) in enumerate(entries, 1):
        row = {"op": entry} if isinstance(entry, str) else entry
        if not isinstance(row, dict):
            message = "a row of an op table is an object, or the name of an op"
            problems.error("op-table", message, span)
            continue
        sheet = sheets.setdefault(tuple(row), Sheet(Line(number, span, list(row))))
        sheet.rows.append(Line(number, span, [*map(_as_cell, row.values())]))
    return list(sheets.values())


def _item_spans(path: str, text: str) -> Iterator[Span]:
    """The list is decoded again item by item, which tells the line of each."""
    decoder, line, start, end = json.JSONDecoder(), 1, 0, text.index("[") + 1
    while True:
        previous, start = start, _JSON_SPACE.match(text, end).end()  # type: ignore[union-attr]
        line += text.count("\n", previous, start)
        end = decoder.raw_decode(text, start)[1]
        yield _span(path, line, text[start:end])


def _object_rows(document: dict[str, Any]) -> Iterable[Any]:
    """`{"ops": [...], "unsupported": [...]}`, whose other keys are titles, or a value by op."""
    lists = {
        key: section_support(key) is not False
        for key, value in document.items()
        if isinstance(value, list | dict)
        and (section_support(key) is not None or re.fullmatch(r"(?i)op(erat(or|ion))?s", key))
    }
    for key, said in lists.items():
        items = document[key]
        for item in _rows_by_op(items) if isinstance(items, dict) else items:
            row = {"op": item} if isinstance(item, str) else item
            yield row if said or not isinstance(row, dict) else row | {"supported": False}
    if not lists:
        yield from _rows_by_op(document)


def _rows_by_op(document: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for op, value in document.items():
        column = "dtypes" if isinstance(value, list) and value else "supported"
        yield {"op": op, **(value if isinstance(value, dict) else {column: value})}


def _as_cell(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return " ".join(value).strip()
    return "" if value is None else value.strip() if isinstance(value, str) else json.dumps(value)
