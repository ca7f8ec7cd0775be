"""Ascend's `op_summary_*.csv` and `kernel_details.csv`, in which a row is one launch."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from gepass.ir import Graph
from gepass.lang.timings import Timings
from gepass.support.collections import grouped
from gepass.support.diagnostics import Diagnostic, InputError, counted
from gepass.support.files import reading
from gepass.targets import target_of

_HEADINGS = (
    ("opname", "name"),
    ("optype", "type"),
    ("modelid",),
    ("taskdurationus", "durationus"),
    ("taskwaittimeus", "waittimeus"),
)
_TITLE_LINES, _LONGEST_LINE, _MOST_ROWS = 100, 1 << 20, 20_000_000
_HINT = "give msprof's op_summary_*.csv, or the kernel_details.csv of torch's profiler"
_MISSING = {"", "n/a", "#n/a", "na", "nan", "-"}
_DECIMAL_COMMA = re.compile(r"\..*,|,(?![0-9]{3}(?![0-9]))|^0,")


class _Op(NamedTuple):
    name: str
    type: str
    launches: int
    total: float
    seconds: float
    wait: float


@frozen
class AscendProfile:
    path: Path
    models: Sequence[Sequence[_Op]]
    """A process runs several graphs, such as prefill and decode, whose nodes may share names."""

    def __call__(self, graph: Graph) -> tuple[Timings, list[Diagnostic]]:
        if graph.format != "ge":
            hint = "make one for it with `gepass profile MODEL --json`"
            raise InputError(
                f"{self.path} is an Ascend profile, and this is an ONNX model", hint=hint
            )
        types = {node.name: node.op.lower() for node in graph.compute_nodes()}
        expected = [node.name for node in graph.compute_nodes() if target_of(graph).launches(node)]

        def fits(op: _Op) -> bool:
            ours, theirs = types.get(op.name), op.type.lower()
            return ours is not None and (ours in theirs or theirs in ours)

        def likeness(ops: Sequence[_Op]) -> tuple[int, int]:
            return sum(map(fits, ops)), -len(ops)

        best = max(self.models, key=likeness)
        matched = {op.name: op for op in best if fits(op)}
        found = sum(name in matched for name in expected)
        clashes = sum(op.name in types for op in best) - len(matched)
        said = f"{found:,} of the graph's {counted(len(expected), 'launched node')}"
        if 3 * found < len(expected) or clashes >= len(matched):
            raise InputError(
                f"{self.path} is not of this graph: it has {said}",
                hint="give the Build dump of the run that was profiled, made without scopes",
            )
        everything = [op for ops in self.models for op in ops]
        launches, total = (sum(map(itemgetter(at), everything)) for at in (2, 3))
        share = sum(op.total for op in matched.values()) / (total or 1)
        message = (
            f"{self.path} has {said}, in {sum(op.launches for op in matched.values()):,} of its "
            f"{counted(launches, 'launch', 'launches')} and {share:.0%} of its time"
        )
        notes = [Diagnostic("note" if found == len(expected) else "warning", message, code="input")]
        if sum(likeness(ops) == likeness(best) for ops in self.models) > 1:
            message = (
                f"several models in {self.path} have this graph's names, and the first is taken"
            )
            hint = "keep only the rows with this graph's `Model ID`"
            notes.append(Diagnostic("warning", message, hint=hint, code="input"))
        seconds = {name: op.seconds for name, op in matched.items() if op.seconds >= 0}
        waits = {name: op.wait for name, op in matched.items() if op.wait >= 0}
        return Timings(seconds, waits), notes


def read_ascend_profile(path: Path) -> AscendProfile:
    with reading(path) as file:
        text = io.TextIOWrapper(file, "utf-8-sig", newline="")
        try:
            return _profile(path, iter(lambda: text.readline(_LONGEST_LINE), ""))
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8", hint='save it as "CSV UTF-8"') from None
        except csv.Error as error:
            raise InputError(f"{path} is damaged, or is not CSV: {error}", hint=_HINT) from None


def _header(path: Path, lines: Iterable[str]) -> tuple[str, list[int]]:
    """The separator, and the column of each of `_HEADINGS`. An absent one is -1."""
    for line in islice(lines, _TITLE_LINES):
        for separator in ",;\t":
            cells = [re.sub("[^a-z]", "", cell.lower()) for cell in line.split(separator)]
            columns = [
                next((cells.index(n) for n in names if n in cells), -1) for names in _HEADINGS
            ]
            if columns[0] >= 0 and columns[3] >= 0:
                return separator, columns
    raise InputError(f"{path} has no header with a name and a `Duration(us)`", hint=_HINT)


def _profile(path: Path, lines: Iterator[str]) -> AscendProfile:
    separator, columns = _header(path, lines)
    key_of, (*_, duration, wait), width = itemgetter(*columns[:3]), columns, max(columns)
    numbers: dict[tuple[str, str, str], int] = {}
    owners, durations, waits = [], [], []
    for row in islice(csv.reader(lines, delimiter=separator), _MOST_ROWS):
        if len(row) > width and row[columns[0]]:
            row.append("")  # For the absent columns.
            owners.append(numbers.setdefault(key_of(row), len(numbers)))
            durations.append(row[duration])
            waits.append(row[wait])
    if next(lines, None) is not None:
        raise InputError(
            f"{path} is over the limit of {_MOST_ROWS:,} rows", hint="profile fewer steps"
        )
    if not owners:
        raise InputError(f"{path} has no launches", hint=_HINT)
    owner, times = np.array(owners), _seconds(path, durations + waits, separator).reshape(2, -1)
    facts = np.bincount(owner), np.bincount(owner, np.nan_to_num(times[0]))
    figures = (each.tolist() for each in (*facts, *(_medians(owner, each) for each in times)))
    ops = (
        (model.strip(), _Op(name.strip(), kind.strip(), *own))
        for (name, kind, model), *own in zip(numbers, *figures, strict=True)
    )
    return AscendProfile(path, list(grouped(ops).values()))


def _seconds(path: Path, cells: list[str], separator: str) -> NDArray[np.float64]:
    """From microseconds, however a spreadsheet has written them. A missing one is NaN."""
    texts = {cell: re.sub(r"[\s']", "", cell).lower() for cell in set(cells)}
    with_comma = [text for text in texts.values() if "," in text]
    has_point = any("." in text for text in texts.values())
    if any(map(_DECIMAL_COMMA.search, with_comma)) or (
        with_comma and not has_point and separator == ";"
    ):
        marks = str.maketrans(",", ".", ".")
    elif with_comma and not has_point:
        message = f'in {path}, the comma of "{with_comma[0][:20]}" could be a decimal one or not'
        raise InputError(message, hint="save it without thousands separators")
    else:
        marks = str.maketrans("", "", ",")
    values = {}
    for cell, text in texts.items():
        try:
            values[cell] = (
                np.nan if text in _MISSING else max(float(text.translate(marks)), 0) / 1e6
            )
        except ValueError:
            values[cell] = np.inf
        if values[cell] == np.inf:
            raise InputError(f'{path} has "{cell[:40]}" where a time in microseconds should be')
    return np.fromiter(map(values.__getitem__, cells), np.float64, len(cells))


def _medians(owners: NDArray[np.int64], values: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each owner, of its values that are not NaN."""
    counts = np.bincount(owners)
    known = np.bincount(owners, ~np.isnan(values)).astype(np.int64)
    ordered, starts = values[np.lexsort((values, owners))], np.cumsum(counts) - counts
    low, high = starts + np.maximum(known - 1, 0) // 2, starts + known // 2
    return np.asarray((ordered[low] + ordered[high]) / 2)
