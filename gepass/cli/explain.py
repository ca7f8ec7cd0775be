"""`gepass explain`."""

from __future__ import annotations

import click

from gepass.cli.planning import Request, makes_a_plan
from gepass.cli.terminal import show_sections

_MOST_ROWS = 12


@click.command("explain")
@makes_a_plan
@click.option("--node", metavar="NAME", help="Why this node is on its engine and in its kernel.")
@click.option("--rule", metavar="NAME", help="What this rule matched, and its nearest miss.")
@click.option("--scope", metavar="NAME", help="This scope's pieces, and the cause of each cut.")
@click.option("--engine", metavar="NAME", help="What this engine did not get, and what that costs.")
@click.option("--all", "everything", is_flag=True, help="Do not shorten long lists.")
def command(request: Request, everything: bool, **subjects: str | None) -> None:
    """Say why the plan is as it is, for one node, rule, scope or engine."""
    asked = [(kind, name) for kind, name in subjects.items() if name is not None]
    if len(asked) != 1:
        raise click.UsageError("Give exactly one of --node, --rule, --scope and --engine.")
    with request.compile() as compilation:
        from gepass.report.explain import Explainer

        explainer = Explainer(compilation.plan, compilation.registry)
        [(kind, name)] = asked
        sections = getattr(explainer, f"{kind}_named")(name)
        show_sections([s.at_most(None if everything else _MOST_ROWS) for s in sections])
        compilation.raise_errors()
        request.warn(request.warnings(compilation.plan.graph))
