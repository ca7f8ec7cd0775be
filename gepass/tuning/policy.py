"""The regions of a graph, and the rule file that gives them their engines."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence

from gepass.ir import Graph, Node

_MOST_REGIONS = 12
Regions = dict[str, list[Node]]
"""By the condition that selects the nodes, in the order of the graph."""


def find_regions(graph: Graph) -> Regions:
    """Single nodes if there are few, the layers of stacks if there are any, or else equal runs."""
    nodes = [node for node in graph.nodes if node.compute]
    if len(nodes) <= _MOST_REGIONS:
        ops = [node.op for node in nodes]
        fields = [("op", n.op) if ops.count(n.op) == 1 else ("name", n.name) for n in nodes]
        return {
            f"n.{f} == {json.dumps(v, ensure_ascii=False)}": [n]
            for n, (f, v) in zip(nodes, fields, strict=True)
        }
    size = -(-len(nodes) // _MOST_REGIONS)
    runs = [nodes[at : at + size] for at in range(0, len(nodes), size)]
    layers: Regions = {}
    for node in nodes:
        layer = re.match(r"[\w.]*?\.\d+(?![^.])", node.module)
        key = f'in_module(n, "{layer[0]}")' if layer else ""
        layers.setdefault(key, []).append(node)
    rest = layers.pop("", [])
    if 1 < len(layers) <= 3 * _MOST_REGIONS and 2 * len(rest) < len(nodes):
        return {r'not matches(n.module, r"^[\w.]*\.\d+(\.|$)")': rest} | layers
    return {f"{run[0].index} <= n.index <= {run[-1].index}": run for run in runs}


def policy_text(
    graph: Graph,
    head: Sequence[str],
    where: Mapping[str, Sequence[str]],
    priority: int,
    gains: Mapping[str, str],
) -> str:
    """`where` has each engine's conditions, of which one must hold. With none, it takes all."""
    lines = ["# Written by `gepass tune`, for the machine and the sizes that it measured.", *head]
    for engine, conditions in where.items():
        lines += [
            "",
            f'rule tuned_{engine} "{gains.get(engine, engine)}" {{',
            f"  priority {priority}",
            "  optional",
        ]
        lines += ["  match n"]
        if conditions:
            # Two to a line keep the file short even for a deep stack.
            rows = [" or ".join(conditions[at : at + 2]) for at in range(0, len(conditions), 2)]
            lines.append("  where " + "\n    or ".join(rows))
        lines += [f"  place n on {engine}", f'  scope n as "tuned_{engine}"', "}"]
    nodes = graph.compute_nodes()
    inputs = sum(tensor is not None for node in nodes for tensor in node.inputs)
    lines += [
        "",
        "rule tuned_for_another_graph {",
        f"  where len(graph.nodes) != {len(nodes)}",
        f"    or len([t for n in graph.nodes for t in n.inputs]) != {inputs}",
        '  warn "these rules were tuned for another graph; run `gepass tune` again"',
        "}",
    ]
    return "\n".join(lines) + "\n"
