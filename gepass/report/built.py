"""The super kernels that a compiler built, against those that an earlier report planned."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from gepass.ir import Plan
from gepass.ir.record import BuiltKernel
from gepass.report.diff import Outline, differences
from gepass.report.sections import Row, Section, some_names
from gepass.support.diagnostics import counted


def compare(plan: Plan, old: Outline, new: Outline) -> list[Section]:
    """What `--diff` prints. For a compiler's output, super kernels get a verdict of their own."""
    planned = {contents.nodes: name for contents, name in old.kernels.items() if name in old.scopes}
    built = list(plan.record.built.values())
    if not plan.record.is_compiler_output or not (planned or built):
        return differences(old, new)

    piece_of = {node: nodes for nodes in planned for node in nodes}
    built_from: defaultdict[tuple[str, ...], list[list[str]]] = defaultdict(list)
    whole: set[tuple[str, ...]] = set()
    unplanned: list[Row] = []
    for kernel in built:
        members = _members(kernel, old.places)
        shown = members if kernel.complete else [members[0], "...", members[-1]]
        pieces = dict.fromkeys(piece_of[name] for name in members if name in piece_of)
        for nodes in pieces:
            built_from[nodes].append(shown)
            ends_agree = (members[0], members[-1]) == (nodes[0], nodes[-1])
            if set(members) == set(nodes) if kernel.complete else ends_agree:
                whole.add(nodes)
        if not pieces:
            unplanned.append((f"scope {kernel.scope}", _listed(shown)))

    unfused = {node.name for node in plan.engine_of if node not in plan.record.built}
    otherwise: list[Row] = []
    missing: list[Row] = []
    for nodes, name in planned.items():
        title = (name, f"scope {old.scopes[name]}")
        left_out = [node for node in nodes if node in unfused]
        if nodes not in built_from:
            missing.append((*title, _listed(nodes)))
        elif nodes not in whole or left_out or len(built_from[nodes]) > 1:
            otherwise.append((*title, f"planned: {_listed(nodes)}"))
            otherwise += [("", "", f"built: {_listed(shown)}") for shown in built_from[nodes]]
            if left_out:
                otherwise.append(("", "", f"left out: {some_names(left_out)}"))

    as_planned = len(planned) - len(missing) - sum(1 for row in otherwise if row[0])
    headline = f"{as_planned:,} of {counted(len(planned), 'super kernel')} built as planned"
    verdicts = [
        Section("Built otherwise", otherwise),
        Section("Not built", missing),
        Section("Built, but not planned", unplanned),
    ]
    fused = {*piece_of, *(name for kernel in built for name in kernel.members)}
    rest = differences(old.without(fused), new.without(fused))
    return [Section(headline), *(s for s in verdicts if s.rows), *(rest if len(rest) > 1 else ())]


def _members(kernel: BuiltKernel, known: Collection[str]) -> list[str]:
    """Where the kernel's name can be read in several ways, the earlier report's nodes decide."""
    if kernel.complete:
        return list(kernel.members)
    return list(max(kernel.possible_ends, key=lambda ends: sum(end in known for end in ends)))


def _listed(names: Sequence[str], most: int = 6) -> str:
    if len(names) <= most:
        return ", ".join(names)
    return f"{names[0]}, ..., {names[-1]} ({counted(len(names), 'node')})"
