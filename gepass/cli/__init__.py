"""The `gepass` command. Each command imports what it needs when it runs, so all start at once."""

from __future__ import annotations

import io
import os
import sys
from typing import NoReturn

import click

from gepass.cli import (
    accuracy,
    bench,
    check,
    engines,
    exec,
    explain,
    fmt,
    lsp,
    profile,
    query,
    run,
    test,
    tune,
)
from gepass.cli.terminal import show_diagnostics
from gepass.support.diagnostics import Diagnostic, GepassError, InputError

_INTERRUPTED = 130
_INTERNAL_ERROR = 70


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="gepass", message="gepass %(version)s")
def gepass() -> None:
    """Rule files decide where a neural network's ops run, and what is fused.

    Start with `gepass run`, which plans, executes and verifies a built-in example.
    """


_ON_MODELS = run, exec, explain, query, profile, bench, accuracy, tune
for module in (*_ON_MODELS, check, test, fmt, lsp, engines):
    gepass.add_command(module.command)


def main() -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(_exit_status())


def _exit_status() -> int:
    try:
        return gepass.main(prog_name="gepass", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        return _INTERRUPTED
    except GepassError as error:
        show_diagnostics(error.diagnostics)
        return error.exit_status
    except (OSError, MemoryError) as error:
        show_diagnostics([Diagnostic("error", str(error) or "out of memory", code="internal")])
        return InputError.exit_status
    except Exception as error:
        if os.environ.get("GEPASS_DEBUG"):
            raise
        hint = "this is a bug in gepass; GEPASS_DEBUG=1 shows where it happened"
        show_diagnostics(
            [Diagnostic("error", f"internal error: {error!r}", hint=hint, code="internal")]
        )
        return _INTERNAL_ERROR
