"""The bytes that pass between kernels, or that would pass at a cut."""

from __future__ import annotations

import math
from itertools import accumulate

from gepass.ir.graph import Graph, Node, Tensor
from gepass.ir.plan import Kernel, Plan
from gepass.ir.shapes import byte_size


def typical_bytes(tensor: Tensor) -> int | None:
    return byte_size(tensor.dtype, tensor.typical_elements)


def _estimated_bytes(tensor: Tensor) -> int:
    """A dimension without a size counts as 1."""
    shape = tensor.typical_shape or tensor.shape or ()
    return byte_size(tensor.dtype, math.prod(d for d in shape if isinstance(d, int))) or 0


def crossing_bytes(graph: Graph) -> dict[Node, int]:
    """For each node, of the tensors that it or an earlier one makes and a later one reads."""
    position = {node: at for at, node in enumerate(graph.nodes)}
    changes, constants = [0] * len(position), set[Node]()
    for node, at in position.items():
        if all(not t or t.is_const or t.producer in constants for t in node.inputs):
            constants.add(node)  # It is computed once, beside its readers.
            continue
        for tensor in filter(None, node.outputs if node.compute else ()):
            last = max([at, *(position.get(reader, at) for reader in tensor.consumers)])
            changes[at] += _estimated_bytes(tensor)
            changes[last] -= _estimated_bytes(tensor)
    return dict(zip(position, accumulate(changes), strict=True))


def traffic(plan: Plan) -> dict[tuple[Kernel, Kernel], list[Tensor]]:
    """The tensors that each kernel hands to each other one."""
    found: dict[tuple[Kernel, Kernel], list[Tensor]] = {}
    for kernel in plan.kernels:
        for tensor in kernel.inputs:
            if tensor.producer and (source := plan.kernel_of.get(tensor.producer)):
                found.setdefault((source, kernel), []).append(tensor)
    return found
