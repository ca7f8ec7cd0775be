"""A plan written into a GE file, as pins, scopes and stream labels for GE to act on."""

from __future__ import annotations

from pathlib import Path

from gepass.ir import Node, Plan, Scope
from gepass.support.diagnostics import InputError, counted
from gepass.targets.ge.attributes import encode
from gepass.targets.ge.edits import Edit, Edits
from gepass.targets.ge.encoding import save_model
from gepass.targets.ge.root import root_of
from gepass.targets.ge.schema import ModelDef, OpDef
from gepass.targets.ge.vocabulary import (
    GE_ENGINES,
    PINNED_ENGINE,
    PINNED_LIBRARY,
    SCOPE,
    SCOPE_OPTIONS,
    STREAM_LABEL,
    STRICT_OPTION,
    format_options,
    parse_options,
    text_of,
)


def write_ge(plan: Plan, path: Path) -> list[str]:
    """Write the user's graph, changed only where the plan needs it."""
    edits = Edits(plan)
    model = ModelDef()
    model.CopyFrom(edits.graph.source)
    ops = [op for graph in model.graph for op in graph.op]
    for node, edit in edits.written.items():
        apply_edit(edit, node, ops[node.index])
    changed = model != edits.graph.source
    lines = _summary(plan, edits) if changed else ["the plan changes nothing in it"]
    return [*lines, *save_model(model, path)]


def _summary(plan: Plan, edits: Edits) -> list[str]:
    nodes = edits.graph.compute_nodes()
    scopes, labels = (
        {edits.text_after(node, name) for node in nodes} - {""} for name in (SCOPE, STREAM_LABEL)
    )
    pins = counted(sum(edit.engine is not None for edit in edits.written.values()), "new pin")
    streams = f", {counted(len(labels), 'stream label')}" if labels else ""
    lines = [f"it holds {pins}{streams} and {counted(len(scopes), 'scope')}"]
    root = root_of(plan.graph)
    if root.is_compiled and root.trace is None:
        lines.append(
            "GE does not compile a compiled dump again: give the uncompiled graph, and this dump "
            "as --compiled"
        )
    return lines


def apply_edit(edit: Edit, node: Node, op: OpDef) -> None:
    for name, value in edit.attrs.items():
        if value is not None:
            encode(value, op.attr[name])
    if edit.engine is not None:
        _pin(op, node, edit.engine)
    if edit.scope is not None:
        _write_options(op, node, edit.scope)
    elif edit.attrs.get(SCOPE, "") is None:
        op.attr.pop(SCOPE, None)
        op.attr.pop(SCOPE_OPTIONS, None)


def _pin(op: OpDef, node: Node, engine: str) -> None:
    if engine not in GE_ENGINES:
        raise InputError(
            f'cannot pin node "{node.name}" on {engine} in a GE file: GE has no such engine',
            hint=f"GE's engines are {', '.join(GE_ENGINES)}",
        )
    for name, value in zip((PINNED_ENGINE, PINNED_LIBRARY), GE_ENGINES[engine], strict=True):
        encode(value, op.attr[name])
    for name in [name for name in op.attr if name.startswith("_lxfusion_")]:
        del op.attr[name]


def _write_options(op: OpDef, node: Node, scope: Scope) -> None:
    """The scope's options, and the node's own unless those were for another scope."""
    own = parse_options(text_of(node.attrs, SCOPE_OPTIONS))
    kept = own if text_of(node.attrs, SCOPE) in (scope.name, "") else {}
    options = {**kept, **scope.options} if scope.origin else {**scope.options, **kept}
    if scope.strict is not None:
        options[STRICT_OPTION] = scope.strict
    for key, value in options.items():
        if not isinstance(value, str | int | float) or "=" in key or ":" in f"{key}{value}":
            raise InputError(
                f'cannot write the option `{key}` of the scope "{scope.name}" in a GE file',
                hint="GE takes `key=value:key=value`, so a value is a number or text without `:`",
            )
    if not options:
        op.attr.pop(SCOPE_OPTIONS, None)
    elif options != own:
        encode(format_options(options), op.attr[SCOPE_OPTIONS])
