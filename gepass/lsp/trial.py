"""Reads the settings' graph, and tries the rules on it. This runs in the worker process."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from attrs import field, frozen

from gepass.backends import catalog
from gepass.ir import Graph, Kernel, Plan, RuleTally
from gepass.lang.library.types import NODE, TENSOR, Type
from gepass.lang.program import load_program
from gepass.lsp.project import EditorSettings, Project
from gepass.support.diagnostics import Diagnostic, counted
from gepass.targets import read_graph
from gepass.targets.sizes import Sizes


@frozen
class GraphNames:
    """The graph's names, each with a few words about it."""

    values: dict[tuple[Type, str], dict[str, str]] = field(factory=dict)
    """By the field that holds them."""
    enclosing_modules: dict[str, str] = field(factory=dict)
    qualified_ops: dict[str, str] = field(factory=dict)
    attributes: dict[str, list[str]] = field(factory=dict)
    """By op type."""


@frozen
class Trial:
    outcomes: dict[str, str]
    """What each rule of the file did, by its name."""
    diagnostics: list[Diagnostic]
    failure: str | None = None
    """Why there are no outcomes."""


def _read(settings: EditorSettings) -> Graph:
    assert settings.graph is not None
    return read_graph(settings.graph, Sizes(settings.dims))


def read_names(settings: EditorSettings) -> GraphNames:
    nodes = _read(settings).compute_nodes()
    tensors = dict.fromkeys(tensor for node in nodes for tensor in node.tensors)
    attributes: dict[str, set[str]] = {}
    for node in nodes:
        attributes.setdefault(node.op, set()).update(node.attrs)
    modules = [node.module.split(".") for node in nodes]
    return GraphNames(
        {
            (NODE, "name"): {node.name: node.op for node in nodes},
            (NODE, "op"): _counts(node.op for node in nodes),
            (NODE, "domain"): _counts(node.domain for node in nodes),
            (NODE, "module"): _counts(node.module for node in nodes),
            (TENSOR, "name"): {tensor.name: tensor.dtype or "" for tensor in tensors},
            (TENSOR, "dtype"): _counts((tensor.dtype for tensor in tensors), "tensor"),
            (TENSOR, "format"): _counts((tensor.format for tensor in tensors), "tensor"),
        },
        _counts(pattern for parts in modules for pattern in _enclosing(parts)),
        _counts(f"{node.domain}::{node.op}" for node in nodes if node.domain),
        {op: sorted(names) for op, names in attributes.items()},
    )


def _enclosing(parts: list[str]) -> Iterable[str]:
    """A module and those around it, and each of them with `*` for its numbers."""
    starred = ["*" if part.isdigit() else part for part in parts]
    paths = (".".join(each[: n + 1]) for n in range(len(parts)) for each in (starred, parts))
    return dict.fromkeys(paths)


def _counts(values: Iterable[str | None], noun: str = "node") -> dict[str, str]:
    return {value: counted(count, noun) for value, count in Counter(filter(None, values)).items()}


def try_rules(project: Project, path: Path) -> Trial:
    from gepass.driver import Settings, compile_graph  # The server itself never plans.

    paths, text = project.run_of(path), project.read(path).text
    program = load_program(paths, read=project.read, catalog=catalog)
    # The settings serve every file of the workspace, and this one may lack some of the params.
    if given := {k: v for k, v in project.settings.params.items() if k in program.params}:
        texts = {name: value for name, value in given.items() if isinstance(value, str)}
        program = load_program(paths, given, param_texts=texts, read=project.read, catalog=catalog)
    compilation = compile_graph(lambda: _read(project.settings), program, Settings())
    compilation.registry.close()
    plan = compilation.plan
    own = [each for each in plan.record.rules if each.span and each.span.source.text == text]
    return Trial({tally.name: _outcome(tally, plan) for tally in own}, plan.diagnostics)


def _outcome(tally: RuleTally, plan: Plan) -> str:
    if not tally.matches:
        return f"no match: {_why_not(tally, plan)}"
    items = {item for bound in tally.matches for item in bound}
    kernels = [item for item in items if isinstance(item, Kernel)]
    nodes = {node for kernel in kernels for node in kernel.nodes} if kernels else items
    parts = [f"matched {counted(len(nodes), 'node')}" if items else "matched the graph"]
    if kernels:
        parts[0] += f" in {counted(len(kernels), 'kernel')}"
    elif len(tally.matches[0]) > 1:
        parts[0] += f" in {counted(len(tally.matches), 'match', 'matches')}"
    if tally.dropped:
        parts.append(f"{len(tally.dropped):,} dropped, the first since {tally.dropped[0][1]}")
    if tally.unknown:
        parts.append(f"{len(tally.unknown):,} unknown")
    return "; ".join(parts)


def _why_not(tally: RuleTally, plan: Plan) -> str:
    miss = tally.nearest_miss
    if tally.fired:
        return "undone by a review"
    if miss is None:
        return tally.why_no_candidate
    where = ", ".join(f'"{name}"' for name in miss.bound) or "the graph"
    clause = " ".join(miss.clause.text.split()) if miss.clause else "it"
    parts = ((text, value) for text, value in miss.values if text != clause)
    facts = [f"{text} is {value}" for text, value in parts if value not in miss.bound]
    if "in_module" in clause:
        nodes = (node for node in plan.engine_of if node.name in miss.bound)
        facts += [f'"{node.name}" is in "{node.module}"' for node in nodes]
    verdict = f"{clause} is {'unknown' if miss.unknown else 'false'}"
    return f"nearest at {where}, where {verdict}" + (f" ({', '.join(facts)})" if facts else "")
