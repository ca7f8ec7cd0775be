"""Where what GE will build may differ from the plan, and why."""

from __future__ import annotations

from collections.abc import Iterator

from gepass.ir import Plan
from gepass.support.collections import grouped
from gepass.support.diagnostics import Diagnostic
from gepass.targets.ge.attributes import Attributes, changes_of
from gepass.targets.ge.edits import Edit, Edits
from gepass.targets.ge.root import root_of
from gepass.targets.ge.schema import op_def
from gepass.targets.ge.vocabulary import (
    COLLECTIVE,
    CORE_LIMITS,
    SCOPE,
    STREAM_LABEL,
    is_compiler_owned,
    number_of,
    some,
    text_of,
)

_MARKS = {SCOPE: "scope", STREAM_LABEL: "stream label"}


def notes_on(plan: Plan) -> Iterator[Diagnostic]:
    root = root_of(plan.graph)
    yield from _what_ifs(plan)
    yield from _assumptions(plan)
    if root.is_compiled:
        yield from _stale_schedule(plan)
    if root.trace is not None:
        edits = Edits(plan)
        yield from _unwritable(edits)
        yield from _unseen_marks(plan, edits)
        yield from _separations(plan, edits)


def _what_ifs(plan: Plan) -> Iterator[Diagnostic]:
    changed = grouped((name, node.name) for node in plan.engine_of for name in changes_of(node))
    for name in filter(is_compiler_owned, changed):
        yield Diagnostic(
            "note",
            f"the `set` of `{name}` on {some(changed[name], 'node')} is a what-if: it changes the "
            "plan, and is not written, since only GE's compiler may set that",
            code="dump",
        )


def _assumptions(plan: Plan) -> Iterator[Diagnostic]:
    members = [node for scope in plan.scopes for node in scope.members]
    reused = [
        node.name
        for node in members
        if plan.kernel_of[node].scope is not None
        and number_of(node.attrs, "_op_ensure_reuse_binary")
        and not number_of(node.attrs, "_tiling_sink_op")
    ]
    if reused:
        yield Diagnostic(
            "note",
            f"a prebuilt binary is reused by {some(reused, 'member')}, which gepass assumes to be "
            "eligible: GE drops such an op if the AI CPU can tile it, and no dump shows that",
            hint="to plan without one, `set n.attrs.supportSuperKernel = 0`",
            code="dump",
        )
    collectives = [
        node.name
        for node in members
        if plan.engine_of[node].name == "hccl"
        and plan.kernel_of[node].scope is None
        and node.attrs.get(COLLECTIVE) is None
        and not text_of(node.attrs, SCOPE)
    ]
    if collectives and root_of(plan.graph).is_compiled:
        yield Diagnostic(
            "note",
            f"the plan leaves {some(collectives, 'collective')} unfused for want of "
            f"`{COLLECTIVE}`, which GE sets only once a collective has a scope",
            hint=f"to plan with them fused, `set n.attrs.{COLLECTIVE} = true`",
            code="dump",
        )


def _stale_schedule(plan: Plan) -> Iterator[Diagnostic]:
    def differs(attrs: Attributes, name: str, value: object) -> bool:
        return value is not None and str(attrs.get(name, "")) != str(value)

    labelled, limited = [], []
    for node in plan.engine_of:
        changes, stored = changes_of(node), Attributes(op_def(node))
        label = plan.record.stream_labels.get(node, changes.get(STREAM_LABEL))
        if differs(stored, STREAM_LABEL, label):
            labelled.append(node.name)
        if any(differs(stored, name, changes.get(name)) for name in CORE_LIMITS.values()):
            limited.append(node.name)
    causes = [
        f"{what} of {some(names, 'node')}"
        for what, names in (("the stream label", labelled), ("the core limit", limited))
        if names
    ]
    if causes:
        yield Diagnostic(
            "note",
            f"the dump's schedule is stale, and another compile is needed: it was made without "
            f"{' and '.join(causes)}",
            hint="write the graph with the labels and limits alone, compile it, and plan the "
            "scopes on the new dump",
            code="dump",
        )


def _unwritable(edits: Edits) -> Iterator[Diagnostic]:
    path = edits.graph.path
    untraced = [
        node.name
        for node, edit in edits.wanted.items()
        if not edits.originals(node) and (edit.engine or any(edit.attrs.values()))
    ]
    if untraced:
        yield Diagnostic(
            "warning",
            f"what the plan decides for {some(untraced, 'node')} cannot be written: that could "
            f"not be traced to {path}",
            notes=("an op that GE inserts has no scope, so GE may cut a scope there",),
            code="dump",
        )
    if refused := [node.name for node in dict.fromkeys(edits.refused_pins)]:
        yield Diagnostic(
            "warning",
            f"the plan's engine is not written for {some(refused, 'node')}: {path} pins that "
            "elsewhere, or GE made several nodes of it that the plan places apart",
            code="dump",
        )


def _unseen_marks(plan: Plan, edits: Edits) -> Iterator[Diagnostic]:
    planned = {o for scope in plan.scopes for node in scope.members for o in edits.originals(node)}
    unseen = [
        node.name
        for node in edits.graph.compute_nodes()
        if node not in planned and edits.text_after(node, SCOPE)
    ]
    if unseen and not root_of(plan.graph).built:
        yield Diagnostic(
            "note",
            f"{edits.graph.path} gives {some(unseen, 'node')} a scope that the dump does not "
            "show: the marks are kept, and the plan takes no account of them",
            code="dump",
        )


def _separations(plan: Plan, edits: Edits) -> Iterator[Diagnostic]:
    """GE fuses only ops of one scope and one label, and each op has one of each."""
    for node in plan.engine_of:
        originals = edits.originals(node)
        wanted = edits.wanted.get(node, Edit()).attrs
        for name, what in _MARKS.items() if originals else ():
            marks = {edits.text_after(original, name): original for original in originals}
            (mark, original), *others = marks.items()
            planned = text_of(wanted if name in wanted else node.attrs, name)
            if others:
                parts = (f'"{each.name}" ({_shown(what, text)})' for text, each in marks.items())
                yield Diagnostic(
                    "warning",
                    f'a cut separates ops that GE had fused into "{node.name}", so it will not '
                    f"fuse them again: {', '.join(parts)}",
                    code="dump",
                )
            elif mark != planned and name in edits.written.get(original, Edit()).attrs:
                yield Diagnostic(
                    "warning",
                    f'a cut separates "{node.name}" from another node that GE made of '
                    f'"{original.name}": as that op has one {what}, both get {_shown(what, mark)}',
                    code="dump",
                )


def _shown(what: str, mark: str) -> str:
    return f'{what} "{mark}"' if mark else f"no {what}"
