"""A compiled dump's nodes, traced back to those of the uncompiled graph."""

from __future__ import annotations

from collections.abc import Iterator

from attrs import evolve

from gepass.ir import Graph, Node
from gepass.support.collections import grouped
from gepass.support.diagnostics import Diagnostic, InputError
from gepass.targets.ge.root import GeRoot, Trace, root_of
from gepass.targets.ge.schedule import all_nodes
from gepass.targets.ge.schema import op_def
from gepass.targets.ge.vocabulary import CONSTANTS, ORIGINAL_NAMES, SHAPE_OPS, VIEW_OPS, some

# GE adds these by itself, so they say nothing of which model a dump is of.
INSERTED_OPS = (
    *("Trans", "Cast", "Reshape", "Identity", "Memcpy", "MemSet", "AtomicAddrClean"),
    *("NoOp", "Stream", "Label", "PartitionedCall"),
)
_DROPPED_OPS = VIEW_OPS | {"Identity", "NoOp"}


def listed_names(node: Node) -> list[str]:
    names = node.attrs.get(ORIGINAL_NAMES)
    names = names if isinstance(names, list) else [names]
    return [name for name in names if name and isinstance(name, str)]


def original_names(node: Node) -> list[str]:
    root = root_of(node.graph)
    if built := root.built.get(node):
        return list(built.members)
    names = listed_names(node)
    if root.trace is None:
        return names or [node.name]
    traced = (op_def(original).name for original in root.trace.originals.get(node, ()))
    return list(dict.fromkeys([*names, *traced]))


def _candidates(dump: GeRoot) -> dict[Node, list[str]]:
    """The names that each node may have had. It keeps its own unless another node lists that."""
    listed = {node: listed_names(node) for node in dump.compute_nodes() if node not in dump.built}
    claimed = {name for names in listed.values() for name in names}
    return {
        node: names if names and op_def(node).name in claimed else [*names, op_def(node).name]
        for node, names in listed.items()
    }


def implied_trace(dump: GeRoot) -> Trace:
    """To the graph as the dump alone tells it. A fused or renamed node has no type there."""
    model, made, originals = Graph(dump.name, "ge"), dict[tuple[Graph, str], Node](), {}
    for node, names in _candidates(dump).items():
        listed = listed_names(node)
        for name in listed or names:
            op = "" if listed else node.op
            made.setdefault(
                (node.graph, name), evolve(node, name=name, op=op, graph=model, bodies={})
            )
        originals[node] = [made[node.graph, name] for name in listed or names]
    model.nodes = list(made.values())
    return Trace(model, originals)


def trace(dump: GeRoot, model: GeRoot) -> None:
    """Link the dump to the model, and say what has no counterpart."""
    named = grouped((op_def(node).name, node) for node in all_nodes(model))

    def find(name: str, graph: Graph) -> list[Node]:
        """A name that several subgraphs use counts only within the one of the same name."""
        found = named.get(name, [])
        return found if len(found) == 1 else [n for n in found if n.graph.name == graph.name]

    listed = {node: listed_names(node) for node in dump.compute_nodes() if node not in dump.built}
    originals = {}
    for node, names in _candidates(dump).items():
        found = {original: None for name in names for original in find(name, node.graph)}
        originals[node] = [original for original in found if original.compute]

    reached = {original for nodes in originals.values() for original in nodes}
    lost = [node for node in model.compute_nodes() if node not in reached]
    members = [m in named for kernel in dump.built.values() for m in kernel.members]
    _require_one_model(dump, model, originals, members)
    dump.trace = Trace(model, originals)
    dump.is_compiled = True
    dump.warnings[:0] = model.warnings
    strays = [name for names in listed.values() for name in names if name not in named]
    dump.warnings += _findings(dump, model, [n for n in listed if not originals[n]], strays, lost)


def _require_one_model(
    dump: GeRoot, model: GeRoot, originals: dict[Node, list[Node]], members: list[bool]
) -> None:
    """GE renames, adds and drops ops, so no single one is proof. Most of them together are."""
    verdicts = {
        node: bool(nodes) and (bool(listed_names(node)) or _alike(node.op, nodes[0].op))
        for node, nodes in originals.items()
        if nodes or not node.op.startswith(INSERTED_OPS)
    }
    agreeing, total = sum(verdicts.values()) + sum(members), len(verdicts) + len(members)
    expected = _lasting_nodes(model)
    reached = {original for node in verdicts if verdicts[node] for original in originals[node]}
    missing = [node for node in expected if node not in reached]
    if 2 * agreeing < total:
        strangers = [node.name for node in verdicts if not verdicts[node]]
        cause = f"only {agreeing:,} of the dump's {total:,} ops come from the graph"
        cause += f', and "{strangers[0]}" does not' if strangers else ""
    elif not dump.built and 4 * len(missing) > 3 * len(expected):
        cause = f"the dump lacks {len(missing):,} of the graph's {len(expected):,} ops"
        cause += f', such as "{missing[0].name}"'
    else:
        return
    raise InputError(
        f"{model.path} and {dump.path} are not of one model: {cause}",
        hint=f"give the Build dump that GE wrote when it compiled {model.path}",
    )


def _alike(first: str, second: str) -> bool:
    """GE turns a MatMul into a MatMulV2, and a ReduceSum into a ReduceSumD."""
    return first.lower() in second.lower() or second.lower() in first.lower()


def _lasting_nodes(model: Graph) -> list[Node]:
    """The ops that compiling has no reason to drop: not views, nor arithmetic on constants."""
    folded: set[Node | None] = set()
    nodes = all_nodes(model)
    for node in nodes:
        sources = [tensor.producer for tensor in node.inputs if tensor is not None]
        if node.op in CONSTANTS | SHAPE_OPS or (sources and folded.issuperset(sources)):
            folded.add(node)
    return [n for n in nodes if n.compute and n not in folded and n.op not in _DROPPED_OPS]


def _findings(
    dump: GeRoot, model: GeRoot, untraced: list[Node], strays: list[str], lost: list[Node]
) -> Iterator[Diagnostic]:
    if model.is_compiled:
        yield Diagnostic(
            "warning",
            f"{model.path} looks compiled already, and GE does not compile a graph twice",
            hint="the graph is the uncompiled file, and --compiled names the dump",
            code="dump",
        )
    if not (dump.shows_eligibility or dump.built):
        message = f"no node of {dump.path} has `supportSuperKernel`, so none is taken for eligible"
        yield Diagnostic(
            "note", message, hint="the dump to give is the last one, Build", code="dump"
        )
    if dump.built:
        yield Diagnostic(
            "note",
            f"{dump.path} holds super kernels already, and rules cannot reach their members",
            hint="to plan those anew, compile the graph without its scopes",
            code="dump",
        )
    notes = []
    if untraced:
        notes.append(f"in the dump only: {some([node.name for node in untraced], 'node')}")
    if strays:
        notes.append(f"not in the graph: {some(list(dict.fromkeys(strays)), 'original name')}")
    if lost and not dump.built:
        notes.append(f"in the graph only: {some([node.name for node in lost], 'node')}")
    if notes:
        message = f"not all could be traced between {dump.path} and {model.path}"
        yield Diagnostic("note", f"{message}: {'; '.join(notes)}", code="dump")
