"""The memories in which each tensor is read, and so the copies that a plan needs."""

from __future__ import annotations

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from gepass.ir import Copy, Kernel, Plan, Tensor
from gepass.ir.plan import HOST_MEMORY

_SHAPE_OPS = ("Shape", "Size")


class Use(IntEnum):
    """How much of a tensor the kernels in one memory need."""

    NOTHING = 0
    SHAPE = 1
    VALUES = 2


class Read(NamedTuple):
    tensor: Tensor
    memory: str
    use: Use
    """NOTHING for the return to the caller, who may leave the value where it is."""
    returned: bool = False
    """Whether it is the return from a graph or a body."""


def memory_reads(plan: Plan) -> Iterator[Read]:
    yield from (Read(tensor, HOST_MEMORY, Use.NOTHING, True) for tensor in plan.graph.outputs)
    for kernel in plan.kernels:
        memory, first = kernel.engine.memory, kernel.members[0]
        measured = _only_measured(kernel)
        # What bodies capture is read by the bodies' own kernels.
        for tensor in filter(None, first.operands) if kernel.runs_bodies else kernel.feeds:
            yield Read(tensor, memory, Use.SHAPE if tensor in measured else Use.VALUES)
        for body in first.bodies.values() if kernel.runs_bodies else ():
            yield from (Read(tensor, memory, Use.VALUES, True) for tensor in body.outputs)


def _only_measured(kernel: Kernel) -> set[Tensor]:
    """The tensors of numbers of which it reads nothing but the shape."""
    measuring = {node for node in kernel.members if node.op in _SHAPE_OPS and not node.domain}
    if not measuring:
        return set()
    measured = {tensor for node in measuring for tensor in node.inputs if tensor}
    measured.difference_update(*(node.inputs for node in kernel.members if node not in measuring))
    return {t for t in measured if t.dtype not in (None, "string") and not t.containers}


def find_copies(plan: Plan) -> list[Copy]:
    """Those between compute nodes: one per tensor and target memory, in the order of launch."""
    copies: dict[Copy, None] = {}
    for tensor, target, use, returned in memory_reads(plan):
        producer = tensor.producer
        if use is Use.VALUES and not returned and producer is not None and producer.compute:
            source = plan.kernel_of[producer].engine.memory
            if source != target:
                copies[Copy(tensor, source, target)] = None
    return list(copies)


def find_transfers(plan: Plan) -> list[Copy]:
    """The model's inputs that leave the host, and then its outputs that come to it."""
    if all(kernel.engine.memory == HOST_MEMORY for kernel in plan.kernels):
        return []
    inputs = set(plan.graph.inputs)
    transfers = [
        Copy(tensor, HOST_MEMORY, memory)
        for tensor, memory, use, _ in memory_reads(plan)
        if tensor in inputs and use is Use.VALUES
    ]
    transfers += [
        Copy(tensor, plan.kernel_of[tensor.producer].engine.memory, HOST_MEMORY)
        for tensor in plan.graph.outputs
        if tensor.producer in plan.kernel_of and tensor.producer
    ]
    # An output that a kernel on the host reads too is among the copies already.
    copied = set(plan.copies)
    return [t for t in dict.fromkeys(transfers) if t.source != t.target and t not in copied]
