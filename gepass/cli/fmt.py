"""`gepass fmt`."""

from __future__ import annotations

from pathlib import Path

import click

from gepass.cli.planning import PATH
from gepass.cli.terminal import say, show_diagnostics
from gepass.support.diagnostics import GepassError
from gepass.support.files import writing


@click.command("fmt")
@click.argument("paths", nargs=-1, required=True, type=PATH, metavar="RULES.ge ...")
@click.option("--check", is_flag=True, help="Change nothing; exit with 1 if a file would change.")
def command(paths: tuple[Path, ...], check: bool) -> int:
    """Lay rule files out in the standard way, keeping their comments and meaning."""
    status = 0
    for path in paths:
        try:
            if _format(path, write=not check):
                say(f"{'would reformat' if check else 'reformatted'} {path}")
                status = max(status, int(check))
        except GepassError as error:
            show_diagnostics(error.diagnostics)
            status = max(status, error.exit_status)
    return status


def _format(path: Path, write: bool) -> bool:
    from gepass.lang.syntax.modules import read_source
    from gepass.lang.tools.formatter import format_source

    source = read_source(path)
    formatted = format_source(source)
    if write and formatted != source.text:
        with writing(path) as file:
            file.write(formatted.encode())
    return formatted != source.text
