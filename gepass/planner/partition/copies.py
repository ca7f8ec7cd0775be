"""The tensors that go from one memory to another."""

from __future__ import annotations

from gepass.ir import Copy, Plan


def find_copies(plan: Plan) -> list[Copy]:
    """One copy per tensor and target memory, in the order of launch."""
    copies: dict[Copy, None] = {}
    for kernel in plan.kernels:
        target = kernel.engine.memory
        # What bodies capture is read by the bodies' own kernels.
        for tensor in kernel.members[0].operands if kernel.runs_bodies else kernel.inputs:
            if tensor is not None and tensor.producer is not None and tensor.producer.compute:
                source = plan.kernel_of[tensor.producer].engine.memory
                if source != target:
                    copies[Copy(tensor, source, target)] = None
    return list(copies)
