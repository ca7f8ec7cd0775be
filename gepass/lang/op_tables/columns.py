"""What each column of a vendor's table means. One that may change a row is never passed over."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from attrs import frozen

from gepass.lang.op_tables import words
from gepass.lang.op_tables.reading import Line, Sheet, read_sheets
from gepass.lang.problems import Problems
from gepass.support.diagnostics import Span, did_you_mean

_OP = r"(?:op|operator|operation)s?"
_TYPES = r"(?:d|data|tensor|element|input|io)types?|precisions?"
_HEADINGS = {
    "op": rf"(?:onnx)?{_OP}(?:type|name)?|(?:onnx)?算子(?:名称?|类型)?",
    "domain": rf"(?:{_OP})?domain",
    "dtypes": rf"(?:supported)?(?:input)?(?:{_TYPES}|types)(?:supported)?"
    r"|(?:支持的?)?数据类型|精度",
    "max_rank": r"(?:max(?:imum)?)?(?:input|tensor)?(?:rank|n?dims|dimensions)|(?:最大)?维度",
    "static": r"static(?:shapes?)?(?:only)?",
    "dynamic": r"(?:supports?)?dynamic(?:shapes?)?(?:support(?:ed)?)?",
    "where": r"where",
    "supported": r"(?:is)?(?:support(?:ed)?|implemented)|support(?:status|level)|(?:是否)?支持",
    "unsupported": r"(?:un|not)supported|不支持",
    "opset": r"(?:supported)?(?:onnx)?opsets?(?:versions?|range)?",
    "min_opset": r"min(?:imum)?opset|since(?:opset|version)?",
    "max_opset": r"max(?:imum)?opset",
    "ignore": r"|no|id|index|序号|notes?|comments?|remarks?|descriptions?|links?|url|备注|说明",
}
COLUMNS = tuple(_HEADINGS)
_ON_A_DEVICE = r"(?:[ngdt]pu|dsp|dla|hardware|hw)support(?:ed)?|supported(?:on|by)\w+"
_OPS_FOR_WANT_OF_ANOTHER = re.compile(r"(?:onnx)?(?:name|layers?(?:type|name)?|nodetype|type)")


@frozen
class WrittenRow:
    number: int
    span: Span
    cells: dict[str, str]
    """By column, and only those that are not empty."""
    supported: bool


def read_rows(path: Path, mapped: Mapping[str, str], problems: Problems) -> Iterator[WrittenRow]:
    """`mapped` says what headings mean, where the engine's `columns` does."""
    own = {_plain(heading): column for heading, column in mapped.items()}

    def names_ops(heading: str) -> bool:
        plain = _plain(heading)
        named = own.get(plain) or _by_heading(plain)
        return named == "op" or (not named and bool(_OPS_FOR_WANT_OF_ANOTHER.fullmatch(plain)))

    sheets = read_sheets(path, names_ops, problems)
    rows = [row for sheet in sheets for row in _Columns(sheet, own, problems).rows()]
    yield from sorted(rows, key=lambda row: row.number)


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.replace("(s)", "")[:200]).casefold()


def _by_heading(plain: str) -> str | None:
    """A column, or the type of a column of ticks."""
    found = next((name for name, forms in _HEADINGS.items() if re.fullmatch(forms, plain)), None)
    dtype = next(iter(words.dtype_words(re.sub("support(s|ed)?", "", plain))), "")
    return found or (dtype if words.is_dtype(dtype) else None)


def _kind_of(cells: Sequence[str]) -> str | None:
    """What most of a column's cells are, if that could be a limit."""
    filled = [cell for cell in cells if cell.strip("-\u2013— ")]
    kinds = {
        "yes and no": lambda cell: words.truth(cell) is not None or cell.casefold() == "x",
        "types": lambda cell: 0 < len(x := words.dtype_words(cell)) == sum(map(words.is_dtype, x)),
        "small numbers": lambda cell: words.bounds(cell) is not None,
    }
    return next(
        (kind for kind, fits in kinds.items() if 2 * sum(map(fits, filled)) >= len(filled) > 0),
        None,
    )


class _Columns:
    def __init__(self, sheet: Sheet, own: Mapping[str, str], problems: Problems) -> None:
        self._sheet, self._problems = sheet, problems
        plain = [*map(_plain, sheet.header.texts)]
        columns = [own.get(heading) or _by_heading(heading) for heading in plain]
        for at, heading in enumerate(plain):
            if sheet.header.texts[at] == "" and _kind_of(self._cells(at)) and not self._counts(at):
                columns[at] = None
            may_name_ops = _OPS_FOR_WANT_OF_ANOTHER.fullmatch(heading) and "op" not in columns
            if columns[at] is None and may_name_ops:
                columns[at] = "op"
        for at in range(len(columns)):
            columns[at] = columns[at] or self._by_cells(at, columns)
        self._at = {str(column): at for at, column in enumerate(columns) if column != "ignore"}
        self._dtypes = [column for column in self._at if words.is_dtype(column)]
        for column, at in self._at.items():
            if columns.count(column) > 1:
                self._refuse(at, f"this op table has two columns for `{column}`", "ignore")
        if self._dtypes and "dtypes" in self._at:
            message = "this op table has a column of types, and columns for single types"
            self._refuse(self._at["dtypes"], message, "ignore")
        ticked = ("supported", "unsupported", "static", "dynamic", *self._dtypes)
        self._x_is_yes = not any(
            words.truth(cell) for name in ticked for cell in self._cells(self._at.get(name, -1))
        )

    def _cells(self, at: int) -> list[str]:
        return [row.texts[at] for row in self._sheet.rows if 0 <= at < len(row.texts)]

    def _counts(self, at: int) -> bool:
        """Whether the column numbers the rows."""
        cells = self._cells(at)
        return any(cells == [str(k + first) for k in range(len(cells))] for first in (0, 1))

    def _by_cells(self, at: int, columns: Sequence[str | None]) -> str:
        heading, cells = self._sheet.header.texts[at], self._cells(at)
        kind, plain = _kind_of(cells), _plain(heading)
        says_support = re.fullmatch(_ON_A_DEVICE, plain)
        is_status = plain == "status" or all(words.section_support(x) is not None for x in cells)
        is_alone = sum("support" in text.casefold() for text in self._sheet.header.texts) == 1
        if (
            kind == "yes and no"
            and (is_status or (says_support and is_alone))
            and "supported" not in columns
        ):
            return "supported"
        if kind == "types" and (plain == "type" or says_support) and "dtypes" not in columns:
            return "dtypes"
        hint = did_you_mean(heading.casefold(), set(COLUMNS).difference(columns), cutoff=0.75)
        if kind:
            guess = {"yes and no": "supported", "types": "dtypes"}.get(kind, "max_rank")
            message = f"the column `{heading[:60]}` holds {kind}, and its meaning is unknown"
            self._refuse(at, message, guess, hint)
        elif "support" in plain and any(cells) and not re.search("note|comment|remark", plain):
            self._refuse(at, f"the column `{heading[:60]}` is not understood", "supported")
        elif hint:
            message = f"the column `{heading}` of this op table is ignored"
            self._problems.warn("op-table", message, self._sheet.header.span, hint)
        return "ignore"

    def _refuse(self, at: int, message: str, guess: str, near: str | None = None) -> None:
        heading, span = self._sheet.header.texts[at], self._sheet.header.span
        setting = f'give the engine `columns = {{"{heading[:60]}": "{guess}"}}`'
        others = f'{setting}, or another of {", ".join(COLUMNS[:-1])}, a type, or "ignore"'
        hint = " ".join(filter(None, [near, setting if guess == "ignore" else others]))
        self._problems.error("op-table", message, span.find(heading) or span, hint=hint)

    def rows(self) -> Iterator[WrittenRow]:
        for row in self._sheet.rows:
            cells = {
                name: row.texts[at] for name, at in self._at.items() if any(row.texts[at:][:1])
            }
            if not cells and self._at and row.span.text[:1] != "{":
                continue  # It holds only a note.
            supported = row.supported and not self._says(row, cells, "unsupported")
            if "supported" in self._at:
                supported &= self._says(row, cells, "supported")
            if self._dtypes:
                ticked = [dtype for dtype in self._dtypes if self._says(row, cells, dtype)]
                cells["dtypes"], supported = " ".join(ticked), supported and bool(ticked)
            is_static = self._says(row, cells, "static")
            if is_static or ("dynamic" in self._at and not self._says(row, cells, "dynamic")):
                cells["static"] = "yes"
            yield WrittenRow(row.number, row.span, cells, supported)

    def _says(self, row: Line, cells: dict[str, str], column: str) -> bool:
        text = cells.pop(column, "")
        if text.casefold() == "x":
            return self._x_is_yes or column == "static"
        if (said := words.truth(text)) is None:
            message = f'`{column}` must be yes or no, not "{text[:60]}"'
            hint = "write yes or no, and put any limit in a column of its own, such as `where`"
            self._problems.error("op-table", message, row.span.find(text) or row.span, hint=hint)
        return bool(said)
