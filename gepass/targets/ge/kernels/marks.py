"""The scopes that a file marks with attributes, and the marks that a plan changes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, cast

from gepass.ir import Graph, Node, Plan, Scope
from gepass.support.diagnostics import PlanError
from gepass.targets.ge.root import root_of
from gepass.targets.ge.vocabulary import SCOPE, SCOPE_OPTIONS, STRICT_OPTION, parse_options, text_of


def marked_scopes(graph: Graph) -> list[Scope]:
    """Where members disagree about an option the first wins, but `abort` wins from anywhere."""
    scopes: dict[str, Scope] = {}
    built = root_of(graph).built
    for node in graph.compute_nodes():
        if node in built or not (name := text_of(node.attrs, SCOPE)):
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


def record_marks(
    plan: Plan, pieces: Mapping[Scope, Sequence[Sequence[Node]]], taken_out: Iterable[Node]
) -> None:
    """Mark the scopes that have `pieces` anew. All others stay as the file has them.

    A member of no piece keeps the scope's own name: it may only look ineligible, and if it is
    ineligible, GE drops the mark.
    """
    scoped = {node for scope in plan.scopes for node in scope.members}
    marked = (node for node in plan.engine_of if text_of(node.attrs, SCOPE))
    marks = plan.record.scope_marks = dict.fromkeys(
        node for node in (*marked, *taken_out) if node not in scoped
    )
    for scope, parts in pieces.items():
        marks |= dict.fromkeys(scope.members, (scope.name, None))
        for number, nodes in enumerate(parts) if len(parts) > 1 else ():
            marks |= dict.fromkeys(nodes, (scope.name, number))
    for node in plan.record.built:
        marks.pop(node, None)


def strictness(options: Mapping[str, Any], whose: str) -> Literal["abort", "bypass"] | None:
    value = options.get(STRICT_OPTION)
    if value not in (None, "abort", "bypass"):
        raise PlanError(f'the {STRICT_OPTION} of {whose} is "{value}", not "abort" or "bypass"')
    return cast(Literal["abort", "bypass"] | None, value)
