"""The scopes that a file marks with attributes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from gepass.diagnostics import PlanError
from gepass.ir import Graph, Scope
from gepass.targets.ge.vocabulary import SCOPE, SCOPE_OPTIONS, STRICT_OPTION, parse_options, text_of


def marked_scopes(graph: Graph) -> list[Scope]:
    """Where members disagree about an option the first wins, but `abort` wins from anywhere."""
    scopes: dict[str, Scope] = {}
    for node in graph.compute_nodes():
        if not (name := text_of(node.attrs, SCOPE)):
            continue
        if name not in scopes:
            scopes[name] = Scope(name, [])
        scope = scopes[name]
        scope.members.append(node)
        if options := parse_options(text_of(node.attrs, SCOPE_OPTIONS)):
            strict = strictness(options, f'node "{node.name}"')
            if strict is not None and scope.strict != "abort":
                scope.strict = strict
            options.pop(STRICT_OPTION, None)
            scope.options = {**options, **scope.options}
    return list(scopes.values())


def strictness(options: Mapping[str, Any], whose: str) -> Literal["abort", "bypass"] | None:
    match options.get(STRICT_OPTION):
        case None:
            return None
        case "abort":
            return "abort"
        case "bypass":
            return "bypass"
        case other:
            raise PlanError(f'the {STRICT_OPTION} of {whose} is "{other}", not "abort" or "bypass"')
