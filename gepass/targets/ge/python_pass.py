"""Plans as one Python pass, which GE loads from `ASCEND_GE_PY_PASS_PATH`."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator, Sequence
from copy import deepcopy
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from gepass.ir import Node, Plan
from gepass.support.collections import grouped
from gepass.support.diagnostics import InputError, counted
from gepass.support.files import writing
from gepass.targets.ge.attributes import Attributes
from gepass.targets.ge.edits import Edit, Edits
from gepass.targets.ge.root import root_of
from gepass.targets.ge.schema import op_def
from gepass.targets.ge.tracing import INSERTED_OPS, implied_trace
from gepass.targets.ge.vocabulary import (
    NOT_COMPUTE,
    PINNED_ENGINE,
    PINNED_LIBRARY,
    SCOPE,
    SCOPE_OPTIONS,
    SHAPE_OPS,
    VIEW_OPS,
    some,
)
from gepass.targets.ge.write import apply_edit

FORMAT = 1
_UNTELLING = sorted(
    {*NOT_COMPUTE, *SHAPE_OPS, *VIEW_OPS, "Pack", "StridedSlice", "ConcatV2", "Fill"}
)
"""GE drops or folds many of these, so a dump may not show them."""


def write_pass(plans: Sequence[Plan], path: Path) -> list[str]:
    lines: list[str] = []
    entries = [_entry(plan, lines) for plan in plans]
    for alike in grouped((repr((x["graph"], x["nodes"])), x) for x in entries).values():
        if any(each["marks"] != alike[0]["marks"] for each in alike):
            names = " and ".join(each["file"] for each in alike)
            raise InputError(f"a pass could not tell {names} apart by their names and types")
    data = "".join(_text(entries))
    text = Template((files(__package__) / "python_pass.txt").read_text("utf-8")).substitute(
        format=FORMAT,
        name=f"gepass_{hashlib.sha256(data.encode()).hexdigest()[:12]}",
        inserted=ascii(INSERTED_OPS),
        untelling=ascii(tuple(_UNTELLING)),
        plans=data,
    )
    with writing(path) as file:
        file.write(text.encode("ascii"))
    return [*lines, f"before the program starts, set ASCEND_GE_PY_PASS_PATH={path.absolute()}"]


def _entry(plan: Plan, said: list[str]) -> dict[str, Any]:
    root = root_of(plan.graph)
    implied = implied_trace(root) if root.is_compiled and root.trace is None else None
    edits, title = Edits(plan, implied), root.path.name if root.path else root.name
    named = grouped((n.name if implied else op_def(n).name, n) for n in edits.graph.compute_nodes())
    marks, stuck, ambiguous = {}, [], []
    for name, nodes in named.items():
        first, *others = (_marks(edits.written.get(node, Edit()), node) for node in nodes)
        if any(other != first for other in others):
            ambiguous.append(name)
        elif setting := {key: value for key, value in first.items() if value is not None}:
            marks[name] = setting
        if None in first.values():
            stuck.append(name)
    scopes = {each[SCOPE] for each in marks.values() if SCOPE in each}
    said.append(
        f"for {title} it marks {counted(len(marks), 'node')} and {counted(len(scopes), 'scope')}"
    )
    if stuck:
        said.append(
            f"a pass cannot remove a mark, so {some(stuck, 'node')} will keep a scope or its "
            "options against the plan: remove that in the model's code"
        )
    if ambiguous:
        said.append(f"it leaves {some(ambiguous, 'name')} unmarked, which several subgraphs use")
    nodes_by_name = {name: nodes[0].op for name, nodes in named.items()}
    return {"file": title, "graph": root.name, "marks": marks, "nodes": nodes_by_name}


def _marks(edit: Edit, node: Node) -> dict[str, Any]:
    """Also those that the dump shows already: an earlier pass may have set them. None removes."""
    if not edit:
        return {}
    op = deepcopy(op_def(node))
    apply_edit(edit, node, op)
    names = [*edit.attrs, *((PINNED_ENGINE, PINNED_LIBRARY) if edit.engine else ())]
    names += [SCOPE_OPTIONS] if SCOPE in edit.attrs else []
    after = Attributes(op)
    return {name: after.get(name) for name in names if name in after or name in node.attrs}


def _text(entries: Sequence[dict[str, Any]]) -> Iterator[str]:
    """A line for each node. Every name goes through `ascii`, so that it stays a string."""
    for entry in entries:
        yield f'    {{\n        "file": {entry["file"]!a},\n        "graph": {entry["graph"]!a},\n'
        for key in ("marks", "nodes"):
            yield f'        "{key}": {{\n'
            yield from (f"            {name!a}: {_literal(x)},\n" for name, x in entry[key].items())
            yield "        },\n"
        yield "    },\n"


def _literal(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!a}: {_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    is_special = isinstance(value, float) and not math.isfinite(value)
    return f'float("{value}")' if is_special else ascii(value)
