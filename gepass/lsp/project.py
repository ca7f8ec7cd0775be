"""The files as the editor has them, and its settings."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from attrs import evolve, field, fields_dict, frozen

from gepass.lang import limits
from gepass.lang.syntax.modules import read_source
from gepass.support import shipped
from gepass.support.diagnostics import InputError, Source, did_you_mean


@frozen
class EditorSettings:
    graph: Path | None = None
    rules: tuple[Path, ...] = ()
    """The files that are run together with the open one."""
    params: Mapping[str, object] = field(factory=dict)
    dims: Mapping[str, int] = field(factory=dict)


def read_settings(given: Any, root: Path) -> EditorSettings:
    """From the client's JSON. Lua writes an empty table as a list, so anything empty is unset."""
    if not isinstance(given or {}, dict):
        raise InputError("the settings must be an object")
    # `command` is the VS Code extension's own.
    values = {key: value for key, value in (given or {}).items() if value and key != "command"}
    known = fields_dict(EditorSettings)
    for key in values.keys() - known:
        hint = did_you_mean(key, known) or f"there are {', '.join(known)}"
        raise InputError(f"there is no setting `{key}`", hint=hint)
    graph, rules = values.get("graph"), values.get("rules", [])
    params, dims = values.get("params", {}), values.get("dims", {})
    if graph and not isinstance(graph, str):
        raise InputError("the setting `graph` must be a path")
    if not isinstance(rules, list) or not all(isinstance(path, str) for path in rules):
        raise InputError("the setting `rules` must be a list of paths")
    if not isinstance(params, dict):
        raise InputError("the setting `params` must map names to values")
    if not isinstance(dims, dict) or not all(type(n) is int and n >= 0 for n in dims.values()):
        raise InputError("the setting `dims` must map names to sizes")

    def resolve(path: str) -> Path:
        return root / os.path.expanduser(shipped.resolve(path))  # noqa: PTH111 (it never raises)

    graph_path = resolve(graph) if graph else None
    return EditorSettings(graph_path, tuple(map(resolve, rules)), params, dims)


def real_path(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


@frozen
class Project:
    unsaved: Mapping[Path, str]
    """The text of each open file, by its real path."""
    settings: EditorSettings = field(factory=EditorSettings)
    folders: tuple[Path, ...] = ()

    def read(self, path: Path) -> Source:
        text = self.unsaved.get(real_path(path))
        if text is None:
            return read_source(path)
        if len(text.encode(errors="replace")) > limits.FILE_BYTES:
            raise InputError(f"{path} is over the size limit of {limits.FILE_BYTES:,} bytes")
        return Source(str(path), text)

    def with_texts(self, texts: Mapping[Path, str]) -> Project:
        changed = {real_path(path): text for path, text in texts.items()}
        return evolve(self, unsaved={**self.unsaved, **changed})

    def run_of(self, path: Path) -> list[Path]:
        """The rule files that are checked and planned as one with `path`."""
        return [path, *self.settings.rules]

    def rule_files(self) -> Iterator[Path]:
        """Those that are open, and those in the workspace outside its hidden folders."""
        yield from self.unsaved
        for folder in self.folders:
            for parent, folders, names in os.walk(folder):
                folders[:] = [name for name in folders if not name.startswith(".")]
                yield from (Path(parent, n) for n in names if n.lower().endswith(".ge"))
