"""What changed between an earlier report and this one."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from gepass.report.document import FORMAT
from gepass.report.sections import Row, Section, some_names
from gepass.support.diagnostics import InputError, counted
from gepass.support.files import read_text

MAX_REPORT_BYTES = 1 << 30


@frozen
class _Contents:
    """What makes a kernel the same in two plans. Its name does not."""

    engine: str
    stream: int
    nodes: tuple[str, ...]


@frozen
class Outline:
    """The part of a report that is compared."""

    places: Mapping[str, str]
    rules: Mapping[str, str | None]
    kernels: Mapping[_Contents, str]
    scopes: Mapping[str, str]
    """By the name of a super kernel."""
    precisions: Mapping[str, str]
    """Of the nodes for which the report has one."""

    @classmethod
    def of(cls, report: Mapping[str, Any]) -> Outline:
        return cls(
            {str(node["name"]): _place(node) for node in report["nodes"]},
            {str(node["name"]): node["rule"] for node in report["nodes"]},
            {
                _Contents(k["engine"], k["stream"], tuple(map(str, k["nodes"]))): str(k["name"])
                for k in report["kernels"]
            },
            {str(k["name"]): k["scope"] for k in report["kernels"] if k.get("scope") is not None},
            {str(n["name"]): str(n["precision"]) for n in report["nodes"] if n.get("precision")},
        )

    def without(self, nodes: Set[str]) -> Outline:
        """Less these nodes, and the kernels that hold any of them."""
        places = {name: place for name, place in self.places.items() if name not in nodes}
        kernels = {k: name for k, name in self.kernels.items() if nodes.isdisjoint(k.nodes)}
        return evolve(self, places=places, kernels=kernels)


def _place(node: Mapping[str, Any]) -> str:
    return f"{node['engine']} (stream {node['stream']})" if node["stream"] else str(node["engine"])


def read_outline(path: Path) -> Outline:
    hint = "make one with `gepass run --json`"
    try:
        report = json.loads(read_text(path, MAX_REPORT_BYTES))
        if report["format"] > FORMAT:
            raise InputError(
                f"{path} is a report of format {report['format']}, from a later gepass"
            )
        return Outline.of(report)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}", hint=hint) from None
    except (KeyError, TypeError):
        raise InputError(f"{path} is no gepass report", hint=hint) from None


def _moves(old: Outline, new: Outline) -> Iterator[tuple[str, str | None, str | None]]:
    """Each node that has another place or precision. None stands for one that is not there."""
    for name in {**new.places, **old.places}:
        ends = [outline.places.get(name) for outline in (old, new)]
        before, after = (outline.precisions.get(name) for outline in (old, new))
        if before and after and before != after:
            yield name, f"{ends[0]} in {before}", f"{ends[1]} in {after}"
        elif ends[0] != ends[1]:
            yield name, ends[0], ends[1]


def diff_entry(old: Outline, new: Outline, *, changed: bool) -> dict[str, Any]:
    def kernels(outline: Outline, other: Outline) -> list[dict[str, Any]]:
        own = ((k, name) for k, name in outline.kernels.items() if k not in other.kernels)
        return [{"name": name, "engine": k.engine, "nodes": list(k.nodes)} for k, name in own]

    return {
        "changed": changed,
        "moved": [
            {"node": name, "from": before, "to": after, "rule": new.rules.get(name)}
            for name, before, after in _moves(old, new)
        ],
        "kernels_gone": kernels(old, new),
        "new_kernels": kernels(new, old),
    }


def differences(old: Outline, new: Outline) -> list[Section]:
    """One section alone says that nothing changed."""
    moves: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for name, *ends in _moves(old, new):
        route, rule = " -> ".join(end or "(not in the graph)" for end in ends), new.rules.get(name)
        moves[route, f"by {rule}" if rule else ""].append(name)
    moved = [
        (route, counted(len(names), "node"), rule, some_names(names))
        for (route, rule), names in moves.items()
    ]
    gone, made = _only_in(old, new), _only_in(new, old)
    if not (moved or gone or made):
        return [Section("Against the earlier report: no node moved, and no kernel changed")]
    headline = (
        f"Against the earlier report: {counted(sum(map(len, moves.values())), 'node')} moved, "
        f"{counted(len(old.kernels), 'kernel')} became {len(new.kernels):,}"
    )
    parts = [Section("Moved", moved), Section("Kernels gone", gone), Section("New kernels", made)]
    return [Section(headline), *(part.at_most(10) for part in parts if part.rows)]


def _only_in(outline: Outline, other: Outline) -> list[Row]:
    return [
        (name, counted(len(contents.nodes), "node"), some_names(contents.nodes))
        for contents, name in outline.kernels.items()
        if contents not in other.kernels
    ]
