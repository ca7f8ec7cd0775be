"""If, Loop and Scan in a device's memory.

Loop-carried values stay there. Conditions, counters and what is sliced or stacked cross.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence

from gepass.engines.executable import Value
from gepass.ir import Node, Tensor
from gepass.runtime.control import Bodies, Body, run_control
from gepass.runtime.memories import Memory

_Move = Callable[[Value, Tensor], Value]


def run_control_on_device(
    memory: Memory, node: Node, bodies: Bodies, operands: list[Value]
) -> list[Value]:
    # The carried values, among the inputs of the node and its body, and among their outputs.
    if node.op == "If":
        taken, returned, given = range(0), range(len(node.outputs)), range(len(node.outputs))
    elif node.op == "Loop":
        count = max(len(operands) - 2, 0)
        taken, returned, given = range(2, 2 + count), range(1, 1 + count), range(count)
    else:
        count = len(operands) - node.attrs["num_scan_inputs"] if node.version >= 9 else 0
        taken = returned = given = range(count)

    def on_device(label: str) -> Body:
        graph, body = node.bodies[label], bodies[label]

        def run(inputs: Sequence[Value]) -> list[Value]:
            results = body(_moved(memory.upload, inputs, graph.inputs, taken))
            return _moved(memory.download, results, graph.outputs, returned)

        return run

    operands = _moved(memory.download, operands, node.operands, taken)
    results = run_control(node, {label: on_device(label) for label in bodies}, operands)
    return _moved(memory.upload, results, node.outputs, given)


def _moved(
    move: _Move, values: Sequence[Value], tensors: Sequence[Tensor | None], carried: Container[int]
) -> list[Value]:
    return [
        value if position in carried or tensor is None else move(value, tensor)
        for position, (value, tensor) in enumerate(zip(values, tensors, strict=False))
    ]
