"""The memories in which each tensor is read, and so the copies that a plan needs."""

from __future__ import annotations

from collections.abc import Iterator

from gepass.ir import Copy, Plan, Tensor
from gepass.ir.plan import HOST_MEMORY


def memory_reads(plan: Plan) -> Iterator[tuple[Tensor, str, bool]]:
    """Each read of a tensor, its memory, and whether it is the return from a graph or a body."""
    yield from ((tensor, HOST_MEMORY, True) for tensor in plan.graph.outputs)
    for kernel in plan.kernels:
        memory, first = kernel.engine.memory, kernel.members[0]
        # What bodies capture is read by the bodies' own kernels.
        for tensor in filter(None, first.operands) if kernel.runs_bodies else kernel.feeds:
            yield tensor, memory, False
        for body in first.bodies.values() if kernel.runs_bodies else ():
            yield from ((tensor, memory, True) for tensor in body.outputs)


def find_copies(plan: Plan) -> list[Copy]:
    """Those between compute nodes: one per tensor and target memory, in the order of launch."""
    copies: dict[Copy, None] = {}
    for tensor, target, returned in memory_reads(plan):
        if not returned and tensor.producer is not None and tensor.producer.compute:
            source = plan.kernel_of[tensor.producer].engine.memory
            if source != target:
                copies[Copy(tensor, source, target)] = None
    return list(copies)
