"""The `SuperKernel` nodes of a compiled dump, and their members from the dumps beside it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from gepass.ir import Node
from gepass.ir.record import BuiltKernel
from gepass.support.diagnostics import Diagnostic, InputError
from gepass.targets.ge.attributes import Attributes
from gepass.targets.ge.encoding import load_model
from gepass.targets.ge.root import GeRoot
from gepass.targets.ge.schema import op_def
from gepass.targets.ge.vocabulary import NOT_COMPUTE, SCOPE, SUFFIXES, SUPER_KERNEL, text_of

_OWN_DUMP = "super_kernel_sub_graph"
_PARENT = "sk_parent_node_name"
_SPLIT_OFF = re.compile(r"(?:_split_-?[0-9]+_[0-9]+)+\Z")
_MOST_SEPARATORS = 8

_Members = dict[str, str | None]


def read_built_kernels(root: GeRoot, path: Path) -> None:
    nodes = [node for node in root.compute_nodes() if node.op == SUPER_KERNEL]
    own_dumps = _own_dumps(root, path) if nodes else {}
    for node in nodes:
        if kernel := _built_kernel(node, own_dumps.get(op_def(node).name, [])):
            root.built[node] = kernel
        else:
            message = (
                f'the {SUPER_KERNEL} node "{node.name}" is taken for an ordinary op: its name is '
                "not of the form sk_SCOPE_start_FIRST_end_LAST"
            )
            root.warnings.append(Diagnostic("warning", message, code="dump"))


def _built_kernel(node: Node, own_dumps: list[_Members]) -> BuiltKernel | None:
    readings = list(_readings(op_def(node).name))
    marked = text_of(node.attrs, SCOPE)
    readings.sort(key=lambda reading: (reading[0] != marked, reading[1] != reading[2]))
    for members in own_dumps:
        for scope, first, last in readings:
            if first in members and last in members:
                inner = [name for name in members if name not in (first, last)]
                ordered = {name: members[name] for name in (first, *inner, last)}
                return BuiltKernel(_unsplit(scope), ordered, True, [(first, last)])
    if not readings:
        return None
    scope, first, last = readings[0]
    ends = [reading[1:] for reading in readings]
    return BuiltKernel(_unsplit(scope), {first: None, last: None}, first == last, ends)


def _readings(name: str) -> Iterator[tuple[str, str, str]]:
    """Each scope, first and last member that give this name. They may hold the separators too."""
    for scope, rest in _partitions(name[3:], "_start_") if name.startswith("sk_") else ():
        for first, last in _partitions(rest, "_end_"):
            yield scope, first, last


def _partitions(text: str, separator: str) -> Iterator[tuple[str, str]]:
    for found in islice(re.finditer(f"(?<=.)(?={separator}.)", text), _MOST_SEPARATORS):
        yield text[: found.start()], text[found.start() + len(separator) :]


def _unsplit(scope: str) -> str:
    return _SPLIT_OFF.sub("", scope) or scope


def _own_dumps(root: GeRoot, path: Path) -> dict[str, list[_Members]]:
    """The members by their kernel's name, the likeliest dump first.

    A folder may hold several compiles. GE numbers its files, and writes these before the final one.
    """
    files = [
        file
        for file in sorted(path.parent.glob(f"*{_OWN_DUMP}*"), reverse=True)
        if file.suffix.lower() in SUFFIXES and not file.name.startswith("ge_onnx") and file != path
    ]
    found: dict[str, list[_Members]] = {}
    for file in sorted(files, key=lambda file: file.name > path.name):
        try:
            model, _ = load_model(file)
        except InputError as error:
            message = f"a super kernel's own dump is skipped: {error.diagnostics[0].message}"
            root.warnings.append(Diagnostic("warning", message, code="dump"))
            continue
        root.side_files.append(file)
        kernels: dict[str, _Members] = {}
        for op in (op for graph in model.graph for op in graph.op if op.type not in NOT_COMPUTE):
            kernels.setdefault(text_of(Attributes(op), _PARENT), {})[op.name] = op.type
        for name, members in kernels.items():
            found.setdefault(name, []).append(members)
    return found
