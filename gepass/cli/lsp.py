"""`gepass lsp`."""

from __future__ import annotations

import click


@click.command("lsp")
@click.option("--stdio", is_flag=True, hidden=True, expose_value=False)  # Some clients add it.
def command() -> None:
    """Serve an editor as a language server, over stdin and stdout."""
    from gepass.lsp.handlers import serve

    serve()
