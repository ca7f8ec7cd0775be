"""Finds, reads and parses rule files and what they import."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from attrs import frozen

from gepass.lang import limits
from gepass.lang.problems import Problems
from gepass.lang.syntax import tree as syntax
from gepass.lang.syntax.shipped_trees import syntax_tree
from gepass.support import shipped
from gepass.support.diagnostics import InputError, Source
from gepass.support.files import read_text


@frozen(eq=False)
class Module:
    path: Path
    tree: syntax.File
    imports: tuple[Module, ...]
    digest: str
    """Of its text and its imports'. Files with one digest are one module."""
    depth: int
    complete: bool
    """False if one of its imports could not be read."""


def read_source(path: Path) -> Source:
    return Source(str(path), read_text(path, limits.FILE_BYTES))


def load_modules(
    paths: Sequence[Path], problems: Problems, read: Callable[[Path], Source] = read_source
) -> tuple[list[Module], list[Path]]:
    """Each module once, after those that it imports; and every file, those alike included."""
    loader = _Loader(problems, read)
    for path in sorted(map(Path, paths)):
        loader.load(path, None)
    return list(loader.by_digest.values()), loader.files


class _Loader:
    def __init__(self, problems: Problems, read: Callable[[Path], Source]) -> None:
        self.problems, self._read_source = problems, read
        self.by_digest: dict[str, Module] = {}
        self.files: list[Path] = []
        self._by_place: dict[str, Module | None] = {}
        self._open: dict[str, Path] = {}

    def load(self, path: Path, asked: syntax.Word | None) -> Module | None:
        place = os.path.realpath(path)
        if asked and place in self._open:
            cycle = [*list(self._open.values())[list(self._open).index(place) :], path]
            message = "these files import each other: " + " -> ".join(each.name for each in cycle)
            hint = "move what they share to a third file"
            self.problems.error("cycle", message, asked.span, hint=hint)
            return None
        known = self._by_place.get(place)
        if asked and len(self._open) + (known.depth if known else 0) > limits.IMPORT_DEPTH:
            message = f"imports are over the limit of {limits.IMPORT_DEPTH} levels of nesting"
            self.problems.error("limit", message, asked.span)
            return None
        if place not in self._by_place:
            self._open[place] = path
            self._by_place[place] = self._read(path, asked)
            del self._open[place]
        return self._by_place[place]

    def _read(self, path: Path, asked: syntax.Word | None) -> Module | None:
        try:
            source = self._read_source(path)
        except InputError as error:
            self.problems.add_at(error, *([asked.span] if asked else []))
            return None
        self.files.append(path)
        tree = syntax_tree(source, self.problems)
        wanted = [each.path for each in tree.declarations if isinstance(each, syntax.Import)]
        found = [self._import(path, word) for word in wanted]
        imports = tuple(dict.fromkeys(filter(None, found)))
        content = source.text + "".join(module.digest for module in imports)
        digest = hashlib.sha256(content.encode()).hexdigest()
        depth = max((module.depth + 1 for module in imports), default=0)
        module = Module(path, tree, imports, digest, depth, complete=all(found))
        return self.by_digest.setdefault(digest, module)

    def _import(self, importer: Path, word: syntax.Word) -> Module | None:
        if "\0" in word.text:
            self.problems.error("value", "a path cannot hold a NUL character", word.span)
            return None
        try:
            path = importer.parent / shipped.resolve(word.text)
        except InputError as error:
            self.problems.add_at(error, word.span)
            return None
        return self.load(path, word)
