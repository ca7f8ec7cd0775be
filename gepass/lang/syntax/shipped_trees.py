"""Caches the shipped rule files' syntax trees: most runs read no others, and so need no Lark."""

from __future__ import annotations

import io
import pickle
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from attrs import astuple

from gepass.lang.problems import Problems
from gepass.lang.syntax import tree as syntax
from gepass.lang.syntax.cache import SYNTAX_CACHE, DataUnpickler
from gepass.support.diagnostics import InputError, Source, Span
from gepass.support.disk_cache import digest
from gepass.support.shipped import GRAMMAR_FOLDER, RULES_FOLDER

_CLASSES = {
    Span,
    *(c for c in vars(syntax).values() if isinstance(c, type) and c.__module__ == syntax.__name__),
}


def syntax_tree(source: Source, problems: Problems) -> syntax.File:
    path = Path(source.path).absolute()
    if not path.is_relative_to(RULES_FOLDER):
        return _parse(source, problems)
    key = digest(source.text, _parser_digest())
    if data := SYNTAX_CACHE.read(key):
        with suppress(pickle.UnpicklingError):
            cached: syntax.File = _TreeUnpickler(data, source).load()
            return cached
    own = Problems()
    try:
        tree = _parse(source, own)
        own.raise_any()
    except InputError:
        return _parse(source, problems)
    _TreePickler(written := io.BytesIO()).dump(tree)
    SYNTAX_CACHE.write(key, written.getvalue())
    return tree


def _parse(source: Source, problems: Problems) -> syntax.File:
    from gepass.lang.syntax.parser import parse_file

    return parse_file(source, problems)


@cache
def _parser_digest() -> str:
    paths = [GRAMMAR_FOLDER / "gepass.lark", *sorted(Path(__file__).parent.glob("*.py"))]
    return digest(*(path.read_text("utf-8") for path in paths))


class _TreePickler(pickle.Pickler):
    def persistent_id(self, value: object) -> str | None:
        return "source" if isinstance(value, Source) else None

    def reducer_override(self, value: Any) -> Any:
        """A call of the class loads faster than attrs' own way."""
        if type(value) in _CLASSES:
            return type(value), astuple(value, recurse=False)
        return NotImplemented


class _TreeUnpickler(DataUnpickler):
    def __init__(self, data: bytes, source: Source) -> None:
        super().__init__(data, _CLASSES)
        self._source = source

    def persistent_load(self, _: object) -> Source:
        return self._source
