"""`gepass query`."""

from __future__ import annotations

import click

from gepass.cli.planning import Request, makes_a_plan
from gepass.cli.terminal import say, show_sections
from gepass.diagnostics import counted
from gepass.report.sections import Section


@click.command("query")
@makes_a_plan
@click.option("-e", "text", required=True, metavar="TEXT", help="An expression, or a `match`.")
def command(request: Request, text: str) -> None:
    """Print the value of an expression, or the matches of `match ... where ...`, on the plan.

    Each `let` of a match becomes a column.
    """
    from gepass.lang.library.display import show
    from gepass.lang.tools.query import Table, evaluate_query

    with request.compile() as compilation:
        value = evaluate_query(text, request.program, compilation.interpreter)
        if isinstance(value, Table):
            rows = [tuple(map(show, row)) for row in value.rows]
            show_sections([Section("", rows, value.columns)])
            unknown = f", and {value.unknown:,} unknown" if value.unknown else ""
            say(counted(len(rows), "match", "matches") + unknown, err=True)
        else:
            say(show(value))
        compilation.raise_errors()
