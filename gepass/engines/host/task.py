"""A kernel as a list of NumPy calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gepass.diagnostics import GepassError, LaunchError
from gepass.engines.executable import Value
from gepass.engines.host.corrections import corrected_function
from gepass.engines.host.quick import Function, quick_function
from gepass.engines.tasks import Task
from gepass.ir import Kernel, Node, Tensor


class _Call(NamedTuple):
    node: Node
    function: Function
    operands: list[int]
    results: list[int]
    direct: bool
    """Whether `function` returns the one output, and not a list."""
    last_uses: list[int]


def direct_function(node: Node) -> Function | None:
    return quick_function(node) or corrected_function(node)


class HostTask(Task):
    def __init__(self, kernel: Kernel) -> None:
        self._engine = kernel.engine.name
        constants = [tensor for tensor in kernel.inputs if tensor.is_const]
        made = [tensor for node in kernel.members for tensor in node.outputs if tensor]
        order: list[Tensor | None] = [*kernel.feeds, *constants, *made, None]
        slots = {tensor: at for at, tensor in enumerate(order)}
        self._others = [t.constant and t.constant.array() for t in constants]
        self._others += [None] * (len(made) + 1)
        self._outputs = [slots[tensor] for tensor in kernel.outputs]
        self._calls = []
        read_later = set(self._outputs)
        for node in reversed(kernel.members):
            operands = [slots[tensor] for tensor in node.inputs]
            results = [slots[tensor] for tensor in node.outputs if tensor]
            if read_later.isdisjoint(results):
                continue
            direct = direct_function(node)
            function = direct or load_reference(node)
            last_uses = [slot for slot in operands if slot not in read_later]
            self._calls.append(_Call(node, function, operands, results, bool(direct), last_uses))
            read_later.update(operands)
        self._calls.reverse()

    @np.errstate(all="ignore")
    def launch(self, feeds: Sequence[Value]) -> Sequence[Value]:
        values = [*feeds, *self._others]
        for node, function, operands, results, direct, last_uses in self._calls:
            try:
                made = function(*[values[slot] for slot in operands])
            except GepassError:
                raise
            except Exception as error:  # NumPy and the reference raise errors of every kind.
                cause = " ".join(str(error.__cause__ or error).split())[:600]
                raise LaunchError(
                    f'node "{node.name}" ({node.op}) failed to run on {self._engine}: {cause}'
                ) from error
            if not direct:
                for slot, value in zip(results, made, strict=True):
                    values[slot] = value
            elif type(made) is np.ndarray or node.tensors[-1].containers:
                values[results[0]] = made
            else:
                values[results[0]] = np.array(made, object if isinstance(made, str) else None)
            for slot in last_uses:
                values[slot] = None
        return [values[slot] for slot in self._outputs]


def load_reference(node: Node) -> Function:
    from gepass.engines.host.reference import reference_function  # Slow, and often not needed.

    return reference_function(node)
