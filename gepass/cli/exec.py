"""`gepass exec`."""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path

import click

from gepass.cli.planning import ALLOW_LIBRARIES, PATH, RULES, SET, WITH_DEFAULTS, is_rule_file
from gepass.cli.terminal import show_diagnostics
from gepass.support.diagnostics import Diagnostic
from gepass.support.shipped import default_rules

_NOT_FOUND = 127
_STARTUP = Path(__file__).parents[1] / "drop_in" / "startup"


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Click would drop the `--`, and with it where the program's own arguments start."""
        end = args.index("--") if "--" in args else len(args)
        ctx.obj = args[end + 1 :]
        return super().parse_args(ctx, args[:end])


@click.command("exec", cls=_Command)
@click.argument("paths", nargs=-1, type=RULES, metavar="[RULES.ge ...] -- COMMAND ...")
@SET
@WITH_DEFAULTS
@ALLOW_LIBRARIES
@click.option("--report", type=PATH, metavar="DIR", help="Leave each session's report and page.")
@click.pass_obj
def command(
    program: list[str],
    paths: tuple[Path, ...],
    params: Mapping[str, str],
    with_defaults: bool,
    allow_libraries: bool,
    report: Path | None,
) -> int:
    """Run a Python program, and its Python children, with gepass as its ONNX Runtime session."""
    if not program or not all(map(is_rule_file, paths)):
        raise click.UsageError("write the program after `--`: gepass exec my.ge -- python app.py")
    from gepass.drop_in.installing import Policy

    rules = [*paths, *(default_rules() if with_defaults or not paths else ())]
    Policy(rules, {}, params, allow_libraries, report).check()
    settings = {
        "rules": [str(path.absolute()) for path in rules],
        "param_texts": params,
        "allow_libraries": allow_libraries,
        "report": report and str(report.absolute()),
    }
    search = os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "GEPASS_EXEC": json.dumps(settings), "PYTHONPATH": search}
    if (executable := shutil.which(program[0])) is None:
        message = f"there is no command `{program[0]}`"
        hint = f"write `python {program[0]}`" if program[0].endswith(".py") else None
        show_diagnostics([Diagnostic("error", message, hint=hint, code="input")])
        return _NOT_FOUND
    if os.name == "nt":  # Its `exec` would return to the shell at once.
        signal.signal(signal.SIGINT, lambda *_: None)
        return subprocess.call([executable, *program[1:]], env=environment)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    return os.execve(executable, program, environment)
