"""A profile as JSON, and as a timeline in the Trace Event format that Perfetto opens."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from attrs import asdict

from gepass.ir import Kernel, Node, Plan
from gepass.lang.timings import PROFILE_FORMAT
from gepass.measure.profiling.measure import Profile
from gepass.measure.profiling.work import flops
from gepass.report.sections import module_span, op_mix

_NO_RULE = "(no rule)"


def kernel_rule(plan: Plan, kernel: Kernel) -> str:
    """The rule of its scope, or else the one that placed most of its nodes."""
    for scope in plan.scopes:
        if scope.name == kernel.scope and scope.origin:
            return scope.origin.rule
    return Counter(_placing_rule(plan, node) for node in kernel.nodes).most_common(1)[0][0]


def _placing_rule(plan: Plan, node: Node) -> str:
    origin = plan.record.engine_origin.get(node)
    return origin.rule if origin else _NO_RULE


def contents(nodes: Sequence[Node]) -> str:
    """`6 MatMul, 2 Add in encoder.layer.{0 to 5}`."""
    span = module_span(nodes)
    return op_mix(nodes, 3) + (f" in {span}" if span else "")


def profile_document(profile: Profile) -> dict[str, Any]:
    plan = profile.plan
    launches = Counter(launch.kernel for launch in profile.launches)
    stages = [stage for each in profile.stages.values() for stage in each]
    fused = {node for nodes, _ in stages if len(nodes) > 1 for node in nodes}
    return {
        "format": PROFILE_FORMAT,
        "seconds": profile.seconds,
        "kernels": [
            {
                "name": kernel.name,
                "engine": kernel.engine.name,
                "holds": contents(kernel.nodes),
                "rule": kernel_rule(plan, kernel),
                "launches": launches[kernel],
                "opaque": kernel in profile.opaque,
                "seconds": sum(seconds for _, seconds in each),
            }
            for kernel, each in profile.stages.items()
        ],
        "copies": [asdict(copy) for copy in profile.copies],
        "nodes": [
            {
                "name": node.name,
                "op": node.op,
                "module": node.module,
                "kernel": plan.kernel_of[node].name if node in plan.kernel_of else None,
                "seconds": seconds,
                "shared": node in fused,
                "flops": None if node.parent else flops(node),
            }
            for node, seconds in profile.node_seconds().items()
        ],
    }


def trace_document(profile: Profile) -> dict[str, Any]:
    """A track for each stream. A kernel's stages are laid end to end inside its launches."""
    events: list[dict[str, Any]] = [
        {"ph": "M", "name": "thread_name", "pid": 1, "tid": s + 1, "args": {"name": f"stream {s}"}}
        for s in profile.plan.streams
    ]

    def add(name: str, stream: int, start: float, seconds: float, **details: object) -> None:
        # Whole nanoseconds, or rounding could push a stage out of its launch.
        begin, end = round(start * 1e9), round((start + seconds) * 1e9)
        span = {"ts": begin / 1e3, "dur": max(end - begin - 1, 0) / 1e3}
        events.append(
            {"ph": "X", "name": name, "pid": 1, "tid": stream + 1, **span, "args": details}
        )

    for launch in profile.launches:
        kernel, at = launch.kernel, launch.start
        add(kernel.name, kernel.stream, at, launch.seconds, holds=contents(kernel.nodes))
        stages = profile.stages.get(kernel, [])
        total = sum(seconds for _, seconds in stages) or 1
        for nodes, seconds in stages:
            share = launch.seconds * seconds / total
            add(op_mix(nodes), kernel.stream, at, share, nodes=[node.name for node in nodes])
            at += share
    return {"traceEvents": events, "displayTimeUnit": "ms"}
