"""Between the checker's offsets and the protocol's lines and code units."""

from __future__ import annotations

import re
from bisect import bisect_right
from functools import lru_cache
from pathlib import Path

from lsprotocol import types
from pygls.workspace import PositionCodec

from gepass.support.diagnostics import Source, Span


def as_read(text: str) -> str:
    """An editor's text as `gepass check` would read it, with every line and column in place."""
    return re.sub(r"\A\ufeff", " ", re.sub(r"\r\n?", "\n", text))


def file_and_line(span: Span) -> str:
    return f"{Path(span.source.path).name}:{span.line}"


@lru_cache(maxsize=16)
def _line_starts(source: Source) -> list[int]:
    # pygls also ends a line at a form feed or U+2028, which the protocol does not.
    return [0, *(found.end() for found in re.finditer("\n", source.text))]


def position_of(source: Source, offset: int, codec: PositionCodec) -> types.Position:
    starts = _line_starts(source)
    line = bisect_right(starts, offset) - 1
    return types.Position(line, codec.client_num_units(source.text[starts[line] : offset]))


def range_of(span: Span, codec: PositionCodec) -> types.Range:
    if span.source.first_line > 1:  # A row or a cell of an op table, whose column is lost.
        return types.Range(types.Position(span.line - 1, 0), types.Position(span.line, 0))
    return types.Range(*(position_of(span.source, end, codec) for end in (span.start, span.end)))


def offset_of(source: Source, position: types.Position, codec: PositionCodec) -> int:
    starts = _line_starts(source)
    if position.line >= len(starts):
        return len(source.text)
    offset, units = starts[position.line], position.character
    while units > 0 and source.text[offset : offset + 1] not in ("\n", ""):
        units -= codec.client_num_units(source.text[offset])
        offset += 1
    return offset
