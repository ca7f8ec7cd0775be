"""A kernel as a list of calls, one for each node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gepass.backends.host.numpy_ops import numpy_function
from gepass.backends.ort.fallback import Fallback
from gepass.backends.ort.session import RefusedError
from gepass.engines.executable import Value
from gepass.engines.tasks import Task
from gepass.ir import Kernel, Node, Tensor
from gepass.support.diagnostics import GepassError, LaunchError


class Call(NamedTuple):
    operands: Sequence[Tensor | None]
    function: Callable[..., Sequence[Value]]
    """From the values of `operands` to those of the outputs that the node has."""


class _Step(NamedTuple):
    node: Node
    function: Callable[..., Sequence[Value]]
    operands: list[int]
    results: list[int]
    last_uses: list[int]


class HostTask(Task):
    def __init__(self, kernel: Kernel, call_of: Callable[[Node], Call]) -> None:
        self._engine = kernel.engine.name
        slots: dict[Tensor | None, int] = {t: at for at, t in enumerate(kernel.feeds)}

        def slots_of(tensors: Sequence[Tensor | None]) -> list[int]:
            return [slots.setdefault(tensor, len(slots)) for tensor in tensors]

        self._outputs = slots_of(kernel.outputs)
        self._steps = []
        read_later = set(self._outputs)
        for node in reversed(kernel.members):
            results = slots_of([tensor for tensor in node.outputs if tensor])
            if read_later.isdisjoint(results):
                continue
            try:
                call = call_of(node)
            except RefusedError as error:
                raise self._failure(node, "compile", error) from error
            operands = slots_of(call.operands)
            last_uses = [slot for slot in operands if slot not in read_later]
            self._steps.append(_Step(node, call.function, operands, results, last_uses))
            read_later.update(operands)
        self._steps.reverse()
        self._others = [
            tensor.constant.array() if tensor and tensor.is_const and tensor.constant else None
            for tensor in list(slots)[len(kernel.feeds) :]
        ]

    @np.errstate(all="ignore")
    def launch(self, feeds: Sequence[Value]) -> Sequence[Value]:
        values = [*feeds, *self._others]
        for node, function, operands, results, last_uses in self._steps:
            try:
                made = function(*[values[slot] for slot in operands])
            except GepassError:
                raise
            except Exception as error:  # NumPy and the reference raise errors of every kind.
                raise self._failure(node, "run", error) from error
            for slot, value in zip(results, made, strict=True):
                values[slot] = value
            for slot in last_uses:
                values[slot] = None
        return [values[slot] for slot in self._outputs]

    def _failure(self, node: Node, verb: str, error: Exception) -> LaunchError:
        cause = " ".join(str(error.__cause__ or error).split())[:600]
        return LaunchError(
            f'node "{node.name}" ({node.op}) failed to {verb} on {self._engine}: {cause}'
        )


def numpy_call(node: Node) -> Call:
    """ONNX Runtime takes over where NumPy fails: it lets an empty operand have any shape, say."""
    function, output = numpy_function(node), node.tensors[-1]
    assert function is not None
    feeds = [tensor for tensor in dict.fromkeys(node.inputs) if tensor]
    fallback = Fallback([node], feeds, [output], 1)

    def run(*operands: Value) -> Sequence[Value]:
        try:
            made = function(*operands)
        except ZeroDivisionError:
            raise  # ONNX Runtime 1.24 would end the process.
        except Exception:
            if results := fallback.launch([operands[node.inputs.index(t)] for t in feeds]):
                return results
            raise
        return (made if output.containers else np.asarray(made),)

    return Call(node.inputs, run)
