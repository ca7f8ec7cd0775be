"""`engine` declarations, checked and merged into the engines of a run."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping
from itertools import pairwise
from pathlib import Path
from types import UnionType
from typing import Any

from attrs import evolve, frozen

from gepass.engines.registry import Backend, Catalog
from gepass.ir import EngineSpec
from gepass.ir.phases import Phase
from gepass.lang.check.checker import Checker
from gepass.lang.check.hints import numpy_spelling
from gepass.lang.check.names import Namespace
from gepass.lang.check.terms import Term
from gepass.lang.fixes import add_to_block
from gepass.lang.library.display import plain, written
from gepass.lang.library.types import ANY, BOOL, FLOAT, STR, map_of
from gepass.lang.op_tables.checking import check_op_table, warn_of_misspelt_ops
from gepass.lang.op_tables.columns import COLUMNS
from gepass.lang.op_tables.table import OpTable
from gepass.lang.op_tables.words import is_dtype
from gepass.lang.problems import Problems
from gepass.lang.syntax import tree as syntax
from gepass.support.diagnostics import Hint, InputError, Span, did_you_mean

SETTINGS = {
    "backend": STR,
    "cost": FLOAT,
    "memory": STR,
    "composite": BOOL,
    "bins": ANY,
    "options": map_of(ANY),
    "ops": STR,
    "columns": map_of(ANY),
    "capacity": FLOAT,
}
_PATH_OPTIONS = ("ops_info", "provider_library", "custom_op_libraries")
_OPTION_TYPES: dict[object, str] = {
    bool: "a Bool",
    int: "an Int",
    float: "a Float",
    str: "a Str",
    list: "a List",
    str | list: "a path, or a List of paths",
}


def _are_bins(value: object) -> bool:
    if not isinstance(value, list):
        return value in ("any", "pow2", "exact")
    whole = value and all(type(bound) is int for bound in value)
    return bool(whole) and all(low < high for low, high in pairwise([0, *value]))


@frozen
class _Setting:
    value: Any
    """None after a mistake."""
    entry: syntax.Entry


class EngineDeclarations:
    def __init__(self, catalog: Catalog, problems: Problems) -> None:
        self._catalog = catalog
        self._problems = problems
        self._spans: dict[str, Span] = {}
        self._settings: dict[str, dict[str, _Setting]] = {}
        self._tables: dict[str, tuple[Path, Span, Namespace]] = {}
        self.op_tables: dict[str, OpTable] = {}

    def add(self, engine: syntax.Engine, names: Namespace, folder: Path) -> None:
        name = engine.name.text
        names.check_not_reserved(name, engine.name.span)
        if name == "graph":
            self._problems.error("reserved", "an engine cannot be named `graph`", engine.name.span)
        self._spans.setdefault(name, engine.name.span)
        settings = self._settings.setdefault(name, {})
        checker = Checker(names, Phase.SETTINGS, "an engine's setting", "use a `param`")
        for entry in checker.entries(engine.settings):
            key = entry.key.text
            if key not in SETTINGS:
                hint = did_you_mean(key, SETTINGS) or f"it has {', '.join(SETTINGS)}"
                message = f"an engine has no setting `{key}`"
                self._problems.error("unknown-name", message, entry.key.span, hint=hint)
                continue
            value = plain(checker.constant(_checked(entry, checker)))
            if key == "options" and value:
                value = _with_full_paths(value, folder)
            if key == "ops" and value:
                path = Path(os.path.normpath(folder / value))
                self._tables[name] = path, entry.value.span, names
                value = os.path.realpath(path)
            first = settings.setdefault(key, _Setting(value, entry))
            if None not in (value, first.value) and value != first.value:
                message = f"the engine `{name}` is given two values for `{key}`"
                self._problems.error("duplicate", message, entry.span, first.entry.span)

    def specs(self) -> dict[str, EngineSpec]:
        specs = self._catalog.built_in_engines()
        for name, settings in sorted(self._settings.items()):
            columns = self._columns(settings.get("columns"))
            if name in self._tables:
                path, span, names = self._tables[name]
                self.op_tables[name] = check_op_table(path, span, columns, names)
            if spec := self._spec(name, settings, specs.get(name)):
                specs[name] = spec
                if name in self.op_tables and self._catalog.executes(spec):
                    warn_of_misspelt_ops(self.op_tables[name], self._problems)
        return specs

    def _columns(self, setting: _Setting | None) -> dict[str, str]:
        columns = {}
        for heading, given in (setting.value or {}).items() if setting else ():
            column = columns[heading] = numpy_spelling(str(given))
            if setting and column not in COLUMNS and not is_dtype(column):
                hint = f"a column is a type, or one of {', '.join(COLUMNS)}"
                message = f'an op table has no column "{given}"'
                self._problems.error("unknown-name", message, setting.entry.span, hint=hint)
        return columns

    def _spec(
        self, name: str, settings: dict[str, _Setting], spec: EngineSpec | None
    ) -> EngineSpec | None:
        values = {key: each.value for key, each in settings.items() if each.value is not None}
        values.pop("columns", None)
        if values.pop("ops", None):
            values["has_op_table"] = True
        if spec is None and "backend" not in settings:
            at, line = self._spans[name], 'backend = "ort"'
            misspelt = did_you_mean(name, self._catalog.built_in_engines())
            hint = misspelt or Hint(f"add `{line}`", add_to_block(at, line))
            self._problems.error("incomplete", f"the engine `{name}` has no backend", at, hint=hint)
        backend_name = values.get("backend", spec and spec.backend)
        if backend_name is None:
            return None
        span = settings["backend"].entry.value.span if "backend" in settings else self._spans[name]
        backend = self._backend(backend_name, span)
        if backend is None:
            return None
        if spec is None or spec.backend != backend_name:
            spec = EngineSpec(name, backend_name) if spec is None else spec
            spec = evolve(spec, composite=backend.composite)
        if "options" in values:
            self._check_options(settings["options"], backend_name, backend.options)
            values["options"] = {**spec.options, **values["options"]}
        if "capacity" in values:
            values["capacity"] = int(values["capacity"])  # It may be written as `100e6`.
        if isinstance(values.get("bins"), list):
            values["bins"] = tuple(values["bins"])
        return evolve(spec, **values)

    def _backend(self, name: str, span: Span) -> Backend | None:
        try:
            backend = self._catalog.find_backend(name)
        except InputError as error:
            self._problems.add_at(error, span)
            return None
        if backend is None:
            known = self._catalog.backend_names()
            hint = did_you_mean(name, known) or f"the backends are {', '.join(known)}"
            self._problems.error("unknown-name", f"there is no backend `{name}`", span, hint=hint)
        return backend

    def _check_options(
        self, given: _Setting, backend: str, known: Mapping[str, type | UnionType]
    ) -> None:
        written_as = given.entry.value
        entries = written_as.entries if isinstance(written_as, syntax.Map) else ()
        spans = {entry.key.text: entry.span for entry in entries}
        for key, value in given.value.items():
            span, wanted = spans.get(key, written_as.span), known.get(key)
            if wanted is None:
                hint = did_you_mean(key, known) or f"it has {', '.join(sorted(known)) or 'none'}"
                message = f"the backend `{backend}` has no option `{key}`"
                self._problems.error("unknown-name", message, span, hint=hint)
            elif not _is_a(value, wanted):
                kind = _OPTION_TYPES.get(wanted, "a Map")
                self._problems.error("type", f"`{key}` must be {kind}, not {written(value)}", span)


def _is_a(value: object, wanted: type | UnionType) -> bool:
    if isinstance(value, bool):
        return wanted in (bool, object)
    if wanted == str | list and isinstance(value, list):
        return all(isinstance(item, str) for item in value)
    return isinstance(value, (int, float) if wanted is float else wanted)


def _checked(entry: syntax.Entry, checker: Checker) -> Term:
    key = entry.key.text
    term = checker.known(checker.expect(entry.value, SETTINGS[key]), f"`{key}`")
    if key == "bins":
        message = '`bins` must be "any", "pow2", "exact" or a rising list of sizes'
        return checker.require(term, _are_bins, message)
    if key == "ops":
        message = "`ops` must name a CSV or JSON file"
        return checker.require(term, lambda path: bool(path) and "\0" not in path, message)
    if key == "capacity":
        message = "`capacity` must be a number of bytes, from 0"
        return checker.require(term, lambda size: 0 <= size < math.inf, message)
    if key == "cost":
        return checker.require(term, math.isfinite, "`cost` must be finite")
    return checker.require(term, bool, "`memory` cannot be empty") if key == "memory" else term


def _with_full_paths(options: dict[str, Any], folder: Path) -> dict[str, Any]:
    def full(path: object) -> object:
        if isinstance(path, list):
            return list(map(full, path))
        return os.path.normpath(folder.absolute() / path) if isinstance(path, str) else path

    return options | {key: full(options[key]) for key in _PATH_OPTIONS if key in options}


def named_files(specs: Iterable[EngineSpec]) -> list[Path]:
    given = [spec.options.get(name) for spec in specs for name in _PATH_OPTIONS]
    paths = [path for each in given for path in (each if isinstance(each, list) else [each])]
    return [Path(path) for path in paths if isinstance(path, str)]
