"""Finds a name's uses in all the workspace's files, and renames it if nothing else changes."""

from __future__ import annotations

import re
from collections import defaultdict
from pathlib import Path

from gepass.lang.check.names import RESERVED
from gepass.lsp.analysis import Analysis
from gepass.lsp.fixes import apply_edits
from gepass.lsp.positions import file_and_line
from gepass.lsp.project import real_path
from gepass.lsp.symbols import Symbol, Symbols
from gepass.support.diagnostics import Edit, InputError, Span
from gepass.support.shipped import RULES_FOLDER

Place = tuple[Path, int]


def _place(span: Span) -> Place:
    return real_path(span.source.path), span.start


def _runs_that_see(analysis: Analysis, symbol: Symbol, *names: str) -> list[Analysis]:
    """The open file, and those that import the symbol and mention it or one of the `names`."""
    if symbol.declaration is None:
        return [analysis]
    project, files = analysis.project, {_place(span)[0] for span in symbol.definitions}
    runs = [analysis]
    for path in sorted({*map(real_path, project.rule_files())} - {real_path(analysis.path)}):
        try:
            text = project.read(path).text
        except InputError:
            continue
        mentions = any(name in text for name in (symbol.name, *names))
        if mentions and files & (other := Analysis(project, path)).files:
            runs.append(other)
    return runs


def _uses(runs: list[Analysis], symbol: Symbol) -> list[Span]:
    definitions = {*map(_place, symbol.definitions)}
    found = {
        _place(span): span
        for run in runs
        for span, each in Symbols(run).occurrences.items()
        if each.name == symbol.name
        and (each.is_built_in or definitions.intersection(map(_place, each.definitions)))
        and each.is_built_in == symbol.is_built_in
    }
    return [found[place] for place in sorted(found)]


def references(analysis: Analysis, symbol: Symbol) -> list[Span]:
    return _uses(_runs_that_see(analysis, symbol), symbol)


def require_renamable(analysis: Analysis, symbol: Symbol) -> None:
    if symbol.is_built_in:
        raise InputError(f"`{symbol.name}` is built in")
    for span in symbol.definitions:
        if not analysis.is_here(span) and _place(span)[0].is_relative_to(real_path(RULES_FOLDER)):
            raise InputError(f"`{symbol.name}` belongs to a file that ships with gepass")


def rename(analysis: Analysis, symbol: Symbol, new: str) -> list[Edit]:
    """Raises an `InputError` that says why, if the files would come to mean something else."""
    require_renamable(analysis, symbol)
    if not re.fullmatch(r"[^\W\d]\w*", new) or new in RESERVED:
        raise InputError(f"`{new}` cannot be a name")
    runs = _runs_that_see(analysis, symbol, new)
    for run in runs:
        _require_readable(run, symbol)
    by_file: defaultdict[Path, list[Edit]] = defaultdict(list)
    for span in _uses(runs, symbol):
        by_file[_place(span)[0]].append((span, new))
    texts = {path: apply_edits(edits[0][0].source.text, edits) for path, edits in by_file.items()}
    for before in runs:
        after = Analysis(before.project.with_texts(texts), before.path)
        if len(after.errors) > len(before.errors):
            known = {each.message for each in before.errors}
            error = max(after.errors, key=lambda each: each.message not in known)
            where = "".join(f" at {file_and_line(span)}" for span in error.spans[:1])
            raise InputError(f"renaming would leave a mistake{where}: {error.message}")
        if _bindings(after) != _bindings(before):
            raise InputError(f"`{new}` is in use: one name would hide the other")
    return [edit for edits in by_file.values() for edit in edits]


def _require_readable(run: Analysis, symbol: Symbol) -> None:
    """A use in text that does not parse would be left behind."""
    gaps = [gap for module in run.namespaces for gap in module.tree.skipped]
    if symbol.declaration is None:
        home = run.path_to(symbol.definitions[0].start)[0].span
        gaps = [gap for gap in gaps if run.is_here(gap) and home.start <= gap.start < home.end]
    for gap in gaps:
        if symbol.name in re.findall(r"\w+", gap.text):
            where = file_and_line(gap)
            raise InputError(f"first mend the syntax at {where}, which may use `{symbol.name}`")


def _bindings(run: Analysis) -> list[int]:
    """For each use of a name in turn, the first use of the same symbol. Spelling does not show."""
    firsts: dict[Symbol, int] = {}
    uses = sorted(Symbols(run).occurrences.items(), key=lambda use: _place(use[0]))
    return [firsts.setdefault(symbol, number) for number, (_, symbol) in enumerate(uses)]
