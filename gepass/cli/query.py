"""`gepass query`."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import click

from gepass.cli.planning import Request, makes_a_plan
from gepass.cli.terminal import say, show_sections
from gepass.ir import Node
from gepass.lang.library.display import show
from gepass.report.sections import Section, unnamed_module
from gepass.support.diagnostics import counted


@click.command("query")
@makes_a_plan
@click.option("-e", "text", required=True, metavar="TEXT", help="An expression, or a `match`.")
def command(request: Request, text: str) -> None:
    """Print the value of an expression, or the matches of `match ... where ...`, on the plan.

    Each `let` of a match becomes a column, and so do its nodes' modules.
    """
    from gepass.lang.tools.query import Table, evaluate_query

    with request.compile() as compilation:
        value = evaluate_query(text, request.program, compilation.interpreter)
        if isinstance(value, Table):
            show_sections([_table(value.columns, value.rows)])
            unknown = f", and {value.unknown:,} unknown" if value.unknown else ""
            say(counted(len(value.rows), "match", "matches") + unknown, err=True)
        else:
            say(show(_with_modules(value)))
        compilation.raise_errors()
        request.warn(request.warnings(compilation.plan.graph))


def _table(columns: tuple[str, ...], rows: Sequence[tuple[Any, ...]]) -> Section:
    named = [at for at in range(len(columns)) if any(_module(row[at]) for row in rows)]
    cells = [(*map(show, row), *(_module(row[at]) for at in named)) for row in rows]
    return Section("", cells, (*columns, *(f"{columns[at]}.module" for at in named)))


def _module(value: object) -> str:
    return unnamed_module(value) if isinstance(value, Node) else ""


def _with_modules(value: Any) -> Any:
    def labelled(item: Any) -> Any:
        module = _module(item)
        return SimpleNamespace(name=f"{item.name} ({module})") if module else item

    return list(map(labelled, value)) if isinstance(value, list) else labelled(value)
