"""All that the commands print. Text from files is made printable here, and is never markup."""

from __future__ import annotations

import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest

import click

from gepass.report.sections import Section
from gepass.support.diagnostics import Diagnostic, printable

_COLOURS = {"error": "red", "warning": "yellow", "note": "blue"}
_MOST_PER_PLACE = 5
_GAP = "  "


def _echo(text: str, err: bool) -> None:
    try:
        click.echo(text, err=err, color=False if os.environ.get("NO_COLOR") else None)
    except BrokenPipeError:
        # A reader such as `head` has seen enough. Files are still to be written, and checks made.
        os.dup2(os.open(os.devnull, os.O_WRONLY), (sys.stderr if err else sys.stdout).fileno())


def show_json(document: object) -> None:
    _echo(json.dumps(document, indent=1), err=False)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.2f} ms"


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
            severity = click.style(diagnostic.severity, _COLOURS[diagnostic.severity], bold=True)
            _echo(f"{severity}: {diagnostic.body()}\n", err=True)
    if hidden := sum(max(0, count - _MOST_PER_PLACE) for count in seen.values()):
        say(f"... and {hidden:,} more like these; `gepass run --json` lists all", "", err=True)


def show_sections(sections: Sequence[Section], err: bool = False) -> None:
    from rich.console import Console

    stream = sys.stderr if err else sys.stdout
    width = Console(file=stream).width - len(_GAP) if stream.isatty() else sys.maxsize
    for position, section in enumerate(sections):
        if section.title:
            title = click.style(printable(section.title), bold=True)
            _echo(f"\n{title}" if position else title, err)
        if section.rows:
            indent = "  " if section.title else ""
            _echo("\n".join((indent + line).rstrip() for line in _lines(section, width)), err)
        if section.omitted:
            say(f"  ... and {section.omitted:,} more", err=err)


def _lines(section: Section, width: int) -> Iterable[str]:
    from rich.cells import cell_len

    rows = [section.header, *section.rows] if section.header else section.rows
    columns = [[*map(printable, cells)] for cells in zip_longest(*rows, fillvalue="") if any(cells)]
    to_the_right = [_is_numeric(cells[1:] if section.header else cells) for cells in columns]
    if columns and not section.header:
        to_the_right[-1] = False
    widths = [max(map(cell_len, cells)) for cells in columns]
    if sum(widths) + len(_GAP) * (len(columns) - 1) > width:
        return _folded(columns, to_the_right, width)

    def padded(cell: str, size: int, right: bool) -> str:
        fill = " " * (size - cell_len(cell))
        return fill + cell if right else cell + fill

    return (_GAP.join(map(padded, row, widths, to_the_right)) for row in zip(*columns, strict=True))


def _is_numeric(cells: Iterable[str]) -> bool:
    """Figures such as `1,200 nodes`, and not lists such as `6 MatMul, 2 Add`."""
    return all(cell[0].isdigit() and ", " not in cell for cell in cells if cell)


def _folded(columns: list[list[str]], to_the_right: list[bool], width: int) -> Iterator[str]:
    """Only for a table that does not fit: rich takes most of a millisecond for a row."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, len(_GAP)))
    for right in to_the_right:
        table.add_column(justify="right" if right else "left", overflow="fold")
    for row in zip(*columns, strict=True):
        table.add_row(*map(Text, row))
    for line in Console(width=width, color_system=None).render_lines(table, pad=False):
        yield "".join(segment.text for segment in line)


@contextmanager
def progress(first: str = "") -> Iterator[Callable[[str], None]]:
    """A spinner that names the stage, on a terminal only."""
    if not sys.stderr.isatty():
        yield lambda stage: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(printable(first)), refresh_per_second=4) as status:
        yield lambda stage: status.update(Text(printable(stage)))
