"""A device's profile, held against a plan: where the time goes, and what its scopes could save."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import Any

from gepass.ir import Kernel, Node, Plan
from gepass.ir.graph import file_order
from gepass.lang.timings import PROFILE_FORMAT, Timings
from gepass.measure.profiling.documents import contents
from gepass.support.collections import grouped


def gaps_document(plan: Plan, timings: Timings) -> dict[str, Any]:
    """A gap is a bound on a gain: it may be a wait for another stream, which no scope removes."""
    timed = [node for node in plan.graph.compute_nodes() if node.name in timings.seconds]
    planned = [
        k for k in plan.kernels if k.scope is not None and k.nodes[0] not in plan.record.built
    ]
    kernels = [_kernel(kernel, timings) for kernel in planned]
    return {
        "format": PROFILE_FORMAT,
        "seconds": sum(timings.seconds[node.name] for node in timed),
        "wait_seconds": _gaps(timed, timings),
        "nodes": [
            {
                "name": node.name,
                "op": node.op,
                "module": node.module,
                "stream": node.stream,
                "kernel": plan.kernel_of[node].name,
                "seconds": timings.seconds[node.name],
                "wait_seconds": timings.waits.get(node.name),
            }
            for node in timed
        ],
        "super_kernels": sorted(kernels, key=lambda entry: -entry["wait_seconds"]),
        "cuts": sorted(_cuts(plan, planned, timings), key=lambda entry: -entry["wait_seconds"]),
    }


def _gaps(nodes: Iterable[Node], timings: Timings) -> float:
    return sum(timings.waits.get(node.name, 0.0) for node in nodes)


def _kernel(kernel: Kernel, timings: Timings) -> dict[str, Any]:
    launched = [node for node in kernel.nodes if node.name in timings.seconds]
    by_stream = grouped((node.stream, node) for node in launched).values()
    return {
        "name": kernel.name,
        "scope": kernel.scope,
        "holds": contents(kernel.nodes),
        "launches_saved": max(len(launched) - 1, 0),
        "seconds": sum(timings.seconds[node.name] for node in launched),
        "wait_seconds": _gaps((node for nodes in by_stream for node in nodes[1:]), timings),
    }


def _cuts(plan: Plan, planned: list[Kernel], timings: Timings) -> Iterator[dict[str, Any]]:
    """A cut leaves the gap before its node, and the one before the next member after it."""
    members = grouped((kernel.scope, node) for kernel in planned for node in kernel.nodes)
    members = {scope: sorted(nodes, key=file_order) for scope, nodes in members.items()}
    for split in plan.splits:
        nodes = members.get(split.scope, [])
        at = bisect_left(nodes, split.node.index, key=file_order)
        left = {*nodes[at : at + 1], *([split.node] if at else [])}
        yield {
            "scope": split.scope,
            "node": split.node.name,
            "reason": split.reason,
            "wait_seconds": _gaps(left, timings),
        }
