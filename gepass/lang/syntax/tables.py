"""The parser's tables, which take longer to build than most files take to check, so are cached."""

from __future__ import annotations

import io
import pickle
from contextlib import suppress
from functools import cache
from typing import Any

import lark

from gepass.lang.syntax.cache import DataUnpickler, digest, read_entry, write_entry
from gepass.shipped import GRAMMAR_FOLDER

_OPTIONS: dict[str, Any] = {
    "parser": "lalr",
    "lexer": "basic",
    "start": ["file", "query", "pattern_query"],
    "propagate_positions": True,
}


@cache
def lark_parser() -> lark.Lark:
    grammar = (GRAMMAR_FOLDER / "gepass.lark").read_text(encoding="utf-8")
    name = f"parser-{digest(grammar, _OPTIONS, lark.__version__)}.bin"
    if data := read_entry(name):
        with suppress(pickle.UnpicklingError):
            # Lark's own cache would unpickle anything.
            return lark.Lark.load(DataUnpickler(data, [lark.Token]).load())
    parser = lark.Lark(grammar, **_OPTIONS)
    parser.save(tables := io.BytesIO())
    write_entry(name, tables.getvalue())
    return parser
