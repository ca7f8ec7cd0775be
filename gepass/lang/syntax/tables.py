"""The parser's tables, which take longer to build than most files take to check, so are cached."""

from __future__ import annotations

import hashlib
import io
import os
import pickle
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import lark

from gepass import files
from gepass.diagnostics import InputError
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
    key = hashlib.sha256(repr((grammar, _OPTIONS, lark.__version__)).encode()).hexdigest()
    path = files.cache_folder() / f"parser-{key[:32]}.bin"
    with suppress(InputError, pickle.UnpicklingError):
        return _load(path)
    parser = lark.Lark(grammar, **_OPTIONS)
    with suppress(InputError, OSError):
        _save(parser, path)
    return parser


class _DataUnpickler(pickle.Unpickler):
    """Lark's own cache would run any code that someone had put in the file."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) != ("lark.lexer", "Token"):
            raise pickle.UnpicklingError("the tables hold only data")
        return lark.Token


def _load(path: Path) -> lark.Lark:
    with files.reading(path) as file:
        if hasattr(os, "getuid") and os.fstat(file.fileno()).st_uid != os.getuid():
            raise pickle.UnpicklingError("another user's tables could change what a rule means")
        checksum, tables = file.read(hashlib.sha256().digest_size), file.read()
    if hashlib.sha256(tables).digest() != checksum:
        raise pickle.UnpicklingError("the tables are damaged")
    return lark.Lark.load(_DataUnpickler(io.BytesIO(tables)).load())


def _save(parser: lark.Lark, path: Path) -> None:
    tables = io.BytesIO()
    parser.save(tables)
    path.parent.mkdir(parents=True, exist_ok=True)
    with files.writing(path) as file:
        file.write(hashlib.sha256(tables.getvalue()).digest() + tables.getvalue())
