"""The order that a GE file lays down: its edges, its streams, and the events between them."""

from __future__ import annotations

from bisect import bisect
from collections import defaultdict
from collections.abc import Mapping, Sequence

from gepass.ir import Graph, Node
from gepass.ir.graph import file_order
from gepass.ir.orderings import topological_order
from gepass.support.diagnostics import InputError
from gepass.targets.ge.vocabulary import NO_STREAM, RECVS, SENDS, STORAGE, SUPER_KERNEL

# TensorFlow's old loops close a cycle through these, on purpose.
# A super kernel may too: it can feed another stream, and wait for the answer, while it runs.
_BACK_EDGE_OPS = frozenset({"NextIteration", "RefNextIteration", SUPER_KERNEL})


def all_nodes(root: Graph) -> list[Node]:
    return [node for graph in root.graphs() for node in graph.nodes]


def event_key(node: Node) -> tuple[str, int]:
    """The attribute that numbers a Send or Recv, and its value."""
    name = "notify_id" if node.op.endswith("Notify") else "event_id"
    number = node.attrs.get(name)
    if not isinstance(number, int):
        raise InputError(f'the {node.op} node "{node.name}" has no integer `{name}`')
    return name, number


def pair_events(nodes: Sequence[Node]) -> dict[Node, Node]:
    """The Send that each Recv waits for.

    Numbers may be used again: within a graph by the next pair, and by each subgraph. So a Recv
    takes the last Send before it, and looks in other graphs only if its own has none.
    A Recv whose Send is hidden in a `SuperKernel` node has no entry.
    """
    sends: defaultdict[tuple[Graph | None, tuple[str, int]], list[Node]] = defaultdict(list)
    events = sorted((n for n in nodes if n.op in SENDS or n.op in RECVS), key=file_order)
    for node in events:
        if node.stream == NO_STREAM:
            raise InputError(f'the {node.op} node "{node.name}" is on no stream')
        if node.op in SENDS:
            key = event_key(node)
            sends[node.graph, key].append(node)
            sends[None, key].append(node)
    send_of = {}
    sends_are_hidden = any(node.op == SUPER_KERNEL for node in nodes)
    for node in events:
        if node.op in RECVS:
            key = event_key(node)
            candidates = sends[node.graph, key] or sends[None, key]
            if not candidates and sends_are_hidden:
                continue
            if not candidates:
                raise InputError(
                    f'the {node.op} node "{node.name}" waits for {key[0]} {key[1]}, '
                    f"which no {node.op.replace('Recv', 'Send')} signals"
                )
            send_of[node] = candidates[max(bisect(candidates, node.index, key=file_order) - 1, 0)]
    return send_of


def producers_first(nodes: list[Node]) -> list[Node]:
    """`nodes` in the nearest order that obeys their data and control edges. Raises `Cycle`."""
    return topological_order(_successors(nodes))


def running_order(nodes: list[Node], send_of: Mapping[Node, Node]) -> list[Node]:
    """`nodes` in the nearest order that obeys their streams and events too. Raises `Cycle`."""
    successors = _successors(nodes)
    last: dict[tuple[Graph, int], Node] = {}
    for node in nodes:
        if node in send_of:
            successors[send_of[node]].append(node)
        if node.stream != NO_STREAM and node.op not in STORAGE:
            lane = node.graph, node.stream
            if lane in last:
                successors[last[lane]].append(node)
            last[lane] = node
    return topological_order(successors)


def _successors(nodes: list[Node]) -> dict[Node, list[Node]]:
    successors: dict[Node, list[Node]] = {node: [] for node in nodes}
    for node in nodes:
        producers = (tensor.producer for tensor in node.inputs if tensor)
        for source in (*producers, *node.control_inputs):
            if source is not None and source.op not in _BACK_EDGE_OPS:
                successors[source].append(node)
    return successors
