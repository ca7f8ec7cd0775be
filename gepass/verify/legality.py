"""Whether a plan is legal: its placement and its kernels here, its steps in `schedule`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from gepass.engines.registry import EngineRegistry
from gepass.ir import Kernel, Node, Plan, Tensor
from gepass.lowering import ExecutionGraph
from gepass.support.diagnostics import Diagnostic, PlanError
from gepass.targets import target_of
from gepass.verify.schedule import schedule_faults

_SHOWN = 10


def check_plan(plan: Plan, lowered: ExecutionGraph, registry: EngineRegistry) -> None:
    """Raise a `PlanError` if the plan could give other values than its graph, hang or leak."""
    plan = plan.executed
    # Each group of checks relies on those before it.
    for faults in (
        _placement_faults(plan, registry),
        _kernel_faults(plan),
        schedule_faults(plan, lowered),
    ):
        found = list(islice(faults, _SHOWN))
        if found:
            raise PlanError(
                Diagnostic("error", f"the plan is not legal: {f}", code="verify") for f in found
            )


def _placement_faults(plan: Plan, registry: EngineRegistry) -> Iterator[str]:
    launches = Counter(node for kernel in plan.kernels for node in kernel.nodes)
    for node in plan.graph.compute_nodes():
        engine = plan.engine_of.get(node)
        if engine is None:
            yield f'node "{node.name}" has no engine'
        elif not (support := registry.supports(engine, node)) and support.checked:
            yield f'node "{node.name}" is on {engine.name}, which refuses it: {support.reason}'
        if launches[node] != 1:
            yield f'node "{node.name}" is in {launches[node]} kernels'
    for kernel in plan.kernels:
        for node in kernel.nodes:
            if plan.kernel_of.get(node) is not kernel:
                yield f'node "{node.name}" is in kernel {kernel.name}, but is recorded elsewhere'
        for node in kernel.members:
            repeated = plan.kernel_of.get(node, kernel) is not kernel
            if repeated and not registry.supports(kernel.engine, node):
                yield f'kernel {kernel.name} repeats "{node.name}", which its engine refuses'


def _kernel_faults(plan: Plan) -> Iterator[str]:
    launched: set[Node] = set()
    fed = {t for kernel in plan.kernels for t in kernel.inputs if t.graph is kernel.graph}
    for kernel in plan.kernels:
        yield from _port_faults(plan, kernel, fed)
        if target_of(plan.graph).fixed_schedule:
            # Members keep their own engines, and wait inside the kernel for paths that come back.
            continue
        for node in kernel.nodes:
            if plan.engine_of[node] is not kernel.engine:
                engine = plan.engine_of[node].name
                yield f'node "{node.name}" is on {engine}, but in kernel {kernel.name}'
        for node in kernel.members:
            for producer in node.producers:
                if producer.graph is node.graph and producer not in launched:
                    yield (
                        f'kernel {kernel.name} runs "{node.name}" before "{producer.name}", which '
                        "it reads from: the kernels are out of order, or form a cycle"
                    )
            launched.add(node)


def _port_faults(plan: Plan, kernel: Kernel, fed: set[Tensor]) -> Iterator[str]:
    members, inputs, outputs = set(kernel.members), set(kernel.inputs), set(kernel.outputs)
    inner = [] if kernel.runs_bodies else [n for m in kernel.members if m.bodies for n in m.body]
    own = {node for node in members if plan.kernel_of.get(node) is kernel}
    if set(kernel.nodes) != own.union(inner):
        yield f"the nodes of kernel {kernel.name} are not its members and the bodies that it runs"
    for node in kernel.members:
        if node.graph is not kernel.graph:
            yield f'kernel {kernel.name} reaches over the edge of a body for "{node.name}"'
        for tensor in filter(None, node.inputs):
            if tensor.producer not in members and tensor not in inputs:
                yield f'kernel {kernel.name} reads "{tensor.name}", which is none of its inputs'
        for tensor in filter(None, node.outputs):
            if node in own and tensor not in outputs and (tensor.is_output or tensor in fed):
                yield f'kernel {kernel.name} keeps "{tensor.name}" to itself, though it is needed'
