"""All that the commands print. Text from files is made printable here, and is never markup."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import TYPE_CHECKING

import click

from gepass.diagnostics import Diagnostic, printable
from gepass.report.sections import Section

if TYPE_CHECKING:
    from rich.console import RenderableType

_COLOURS = {"error": "red", "warning": "yellow", "note": "blue"}
_MOST_PER_PLACE = 5
_UNWRAPPED = 10_000


def _echo(text: str, err: bool) -> None:
    click.echo(text, err=err, color=False if os.environ.get("NO_COLOR") else None)


def say(*lines: str, err: bool = False) -> None:
    for line in lines:
        _echo(printable(line), err)


def show_diagnostics(diagnostics: Iterable[Diagnostic]) -> None:
    """A rule that speaks about every node is cut short."""
    seen: Counter[object] = Counter()
    for diagnostic in diagnostics:
        place = diagnostic.spans or diagnostic
        seen[place] += 1
        if seen[place] <= _MOST_PER_PLACE:
            severity, _, rest = diagnostic.render().partition(":")
            _echo(f"{click.style(severity, fg=_COLOURS[severity], bold=True)}:{rest}\n", err=True)
    if hidden := sum(max(0, count - _MOST_PER_PLACE) for count in seen.values()):
        say(f"... and {hidden:,} more like these; `gepass run --json` lists all", "", err=True)


def show_sections(sections: Sequence[Section], err: bool = False) -> None:
    from rich.console import Console

    stream = sys.stderr if err else sys.stdout
    console = Console(file=stream, width=None if stream.isatty() else _UNWRAPPED, color_system=None)
    for position, section in enumerate(sections):
        if section.title:
            title = click.style(printable(section.title), bold=True)
            _echo(f"\n{title}" if position else title, err)
        if section.rows:
            indent = "  " if section.title else ""
            options = console.options.update_width(console.width - 2)
            for line in console.render_lines(_table(section), options, pad=False):
                _echo(indent + "".join(segment.text for segment in line).rstrip(), err)
        if section.omitted:
            say(f"  ... and {section.omitted:,} more", err=err)


def _table(section: Section) -> RenderableType:
    from rich.table import Table
    from rich.text import Text

    rows = [section.header, *section.rows] if section.header else section.rows
    columns = [column for column in zip_longest(*rows, fillvalue="") if any(column)]
    table = Table.grid(padding=(0, 2))
    for column in columns:
        cells = column[1:] if section.header else column
        numeric = all(cell[:1].isdigit() and "," not in cell[-9:-4] for cell in cells if cell)
        last = column is columns[-1] and not section.header
        table.add_column(justify="right" if numeric and not last else "left", overflow="fold")
    for row in zip(*columns, strict=True):
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A spinner that names the stage, on a terminal only."""
    if not sys.stderr.isatty():
        yield lambda stage: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("", refresh_per_second=4) as status:
        yield lambda stage: status.update(Text(printable(stage)))
