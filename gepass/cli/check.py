"""`gepass check`."""

from __future__ import annotations

from pathlib import Path

import click

from gepass.backends import catalog
from gepass.cli.planning import RULES
from gepass.cli.terminal import say, show_diagnostics
from gepass.support.diagnostics import counted
from gepass.support.shipped import default_rules


@click.command("check")
@click.argument("paths", nargs=-1, type=RULES, metavar="RULES.ge ...")
def command(paths: tuple[Path, ...]) -> None:
    """Report every mistake in the rule files, without reading a graph."""
    from gepass.lang.program import load_program

    program = load_program(paths or default_rules(), catalog=catalog)
    show_diagnostics(program.warnings)
    rules, files = counted(len(program.rules), "rule"), counted(len(program.namespaces), "file")
    say(f"no mistakes in {rules}, from {files}")
