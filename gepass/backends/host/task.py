"""A kernel as a list of NumPy calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gepass.backends.host.corrections import corrected_function
from gepass.backends.host.loops import vectorised_function
from gepass.backends.host.quick import Function, quick_function
from gepass.backends.openvino.coverage import Coverage, Limit
from gepass.backends.ort.fallback import Fallback
from gepass.engines.executable import Value
from gepass.engines.tasks import Task
from gepass.ir import Kernel, Node, Tensor
from gepass.support.diagnostics import GepassError, LaunchError

NodeFunction = Callable[..., Sequence[Value]]
"""From a node's operands, None for the absent ones, to the outputs that it has."""


class _Call(NamedTuple):
    node: Node
    function: NodeFunction
    operands: list[int]
    results: list[int]
    last_uses: list[int]
    limits: list[tuple[int, Limit]]
    fallback: Fallback
    feeds: list[int]
    """The operands that the fallback takes."""


class HostTask(Task):
    def __init__(self, kernel: Kernel, coverage: Coverage) -> None:
        self._engine = kernel.engine.name
        constants = [tensor for tensor in kernel.inputs if tensor.is_const]
        made = [tensor for node in kernel.members for tensor in node.outputs if tensor]
        order: list[Tensor | None] = [*kernel.feeds, *constants, *made, None]
        slots = {tensor: at for at, tensor in enumerate(order)}
        arrays = {t: t.constant and t.constant.array() for t in constants}
        self._others = [*arrays.values(), *[None] * (len(made) + 1)]
        self._outputs = [slots[tensor] for tensor in kernel.outputs]
        self._calls = []
        read_later = set(self._outputs)
        for node in reversed(kernel.members):
            operands = [slots[tensor] for tensor in node.inputs]
            outputs = [tensor for tensor in node.outputs if tensor]
            results = [slots[tensor] for tensor in outputs]
            if read_later.isdisjoint(results):
                continue
            read = [tensor for tensor in dict.fromkeys(node.inputs) if tensor]
            feeds = [tensor for tensor in read if not tensor.is_const]
            # A weight is checked here, since a look at it can take longer than its product.
            limits = [
                (slots[tensor], limit)
                for tensor in read
                if (limit := coverage.limit(node, tensor))
                and not (tensor in arrays and limit.admits(arrays[tensor]))
            ]
            self._calls.append(
                _Call(
                    node,
                    node_function(node),
                    operands,
                    results,
                    [slot for slot in operands if slot not in read_later],
                    limits,
                    Fallback([node], feeds, outputs, 1),
                    [slots[tensor] for tensor in feeds],
                )
            )
            read_later.update(operands)
        self._calls.reverse()

    @np.errstate(all="ignore")
    def launch(self, feeds: Sequence[Value]) -> Sequence[Value]:
        values = [*feeds, *self._others]
        for call in self._calls:
            for slot, value in zip(call.results, self._results(call, values), strict=True):
                values[slot] = value
            for slot in call.last_uses:
                values[slot] = None
        return [values[slot] for slot in self._outputs]

    def _results(self, call: _Call, values: list[Value]) -> Sequence[Value]:
        for slot, limit in call.limits:
            if not limit.admits(values[slot]):
                if results := call.fallback.launch([values[slot] for slot in call.feeds]):
                    return results
                break
        try:
            return call.function(*[values[slot] for slot in call.operands])
        except GepassError:
            raise
        except Exception as error:  # NumPy and the reference raise errors of every kind.
            fatal = isinstance(error, ZeroDivisionError)  # ONNX Runtime 1.24 would end the process.
            if not fatal and (results := call.fallback.launch([values[at] for at in call.feeds])):
                return results
            node, cause = call.node, " ".join(str(error.__cause__ or error).split())[:600]
            raise LaunchError(
                f'node "{node.name}" ({node.op}) failed to run on {self._engine}: {cause}'
            ) from error


def direct_function(node: Node) -> Function | None:
    return quick_function(node) or corrected_function(node) or vectorised_function(node)


def node_function(node: Node) -> NodeFunction:
    """Raises whatever `onnx.reference` raises for a node that it lacks."""
    function = direct_function(node)
    if function is None:
        from gepass.backends.host.reference import reference_function  # Slow, and often not needed.

        return reference_function(node)

    def one_output(*operands: Value) -> Sequence[Value]:
        made = function(*operands)
        if type(made) is np.ndarray or node.tensors[-1].containers:
            return (made,)
        return (np.array(made, object if isinstance(made, str) else None),)

    return one_output
