"""The parser's tables, which take longer to build than most files take to check, so are cached."""

from __future__ import annotations

import io
import pickle
from contextlib import suppress
from functools import cache
from typing import Any

import lark

from gepass.lang.syntax.cache import SYNTAX_CACHE, DataUnpickler
from gepass.support.disk_cache import digest
from gepass.support.shipped import GRAMMAR_FOLDER

_OPTIONS: dict[str, Any] = {
    "parser": "lalr",
    "lexer": "basic",
    "start": ["file", "query", "pattern_query"],
    "propagate_positions": True,
}


@cache
def lark_parser() -> lark.Lark:
    grammar = (GRAMMAR_FOLDER / "gepass.lark").read_text(encoding="utf-8")
    key = digest(grammar, _OPTIONS, lark.__version__)
    if data := SYNTAX_CACHE.read(key):
        with suppress(pickle.UnpicklingError):
            # Lark's own cache would unpickle anything.
            return lark.Lark.load(DataUnpickler(data, [lark.Token]).load())
    parser = lark.Lark(grammar, **_OPTIONS)
    parser.save(tables := io.BytesIO())
    SYNTAX_CACHE.write(key, tables.getvalue())
    return parser
