"""Keeps from OpenVINO the values on which it differs from ONNX Runtime: a NaN for Relu, say."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from attrs import evolve
from onnx import ModelProto

from gepass.backends.openvino.coverage import Coverage, Limit
from gepass.backends.openvino.library import claim_process
from gepass.backends.openvino.task import OpenVinoTask
from gepass.backends.ort.fallback import Fallback
from gepass.engines.executable import Value
from gepass.engines.tasks import Task
from gepass.ir import Kernel, Node, Tensor
from gepass.support.diagnostics import LaunchError
from gepass.targets.onnx.wire import LARGE

COVERAGE = Coverage(Path(__file__).with_name("coverage.json"))

_FINITE = sys.float_info.max
_NO_NAN = Limit(math.inf, empty=True)
_MAKES_NAN = ("Sqrt", "Log", "Div", "Mod", "Pow", "Acos", "Asin", "Acosh", "Atanh")
_PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose")


def uncovered_constant(node: Node) -> str | None:
    """Planning reads no large weight, so those pass."""
    for tensor in filter(None, node.operands):
        limit = COVERAGE.limit(node, tensor)
        if limit and tensor.is_const and tensor.constant and (tensor.bytes or 0) < LARGE:
            is_index = "int" in str(tensor.dtype) and tensor.elements
            if not is_index and not limit.admits(tensor.constant.array()):
                return f'its {node.op} differs from ONNX Runtime\'s on values as in "{tensor.name}"'
    return None


class GuardedTask(Task):
    """A launch whose feeds, or watched inner values, are not covered goes to ONNX Runtime."""

    def __init__(
        self, kernel: Kernel, compile_model: Callable[[ModelProto], Any], threads: int
    ) -> None:
        limits, watched = _feed_limits(kernel), _watched(kernel)
        outputs = list(dict.fromkeys([*kernel.outputs, *watched]))
        self._limits = [(at, limits[t]) for at, t in enumerate(kernel.feeds) if t in limits]
        self._watched = [outputs.index(tensor) for tensor in watched]
        self._count = len(kernel.outputs)
        self._task = OpenVinoTask(evolve(kernel, outputs=outputs), compile_model)
        self._fallback = Fallback(kernel.members, kernel.feeds, kernel.outputs, threads)

    def launch(self, feeds: Sequence[Value]) -> Sequence[Value]:
        claim_process()
        covered = all(limit.admits(feeds[at]) for at, limit in self._limits)
        if not covered and (results := self._fallback.launch(feeds)):
            return results
        try:
            outputs = self._task.launch(feeds)
        except LaunchError:
            if results := self._fallback.launch(feeds):
                return results
            raise
        covered = all(_NO_NAN.admits(outputs[at]) for at in self._watched)
        return (not covered and self._fallback.launch(feeds)) or outputs[: self._count]

    def unload(self) -> None:
        self._task.unload()
        del self._fallback


def _feed_limits(kernel: Kernel) -> dict[Tensor, Limit]:
    """A node's limit holds for its operands. Further up, only NaN, infinity and emptiness carry."""
    limits: dict[Tensor, Limit] = {}
    for node in reversed(kernel.members):
        later = [limits[tensor] for tensor in node.outputs if tensor in limits]
        for tensor in filter(None, node.inputs):
            carries = "float" in str(tensor.dtype) and node.op not in ("Shape", "Size")
            found = [
                Limit(max(magnitude, _FINITE) if magnitude and carries else None, empty)
                for magnitude, empty in later
            ]
            found += filter(None, (limits.get(tensor), COVERAGE.limit(node, tensor)))
            if found:
                magnitudes = [limit.magnitude for limit in found if limit.magnitude]
                empty = all(limit.empty for limit in found)
                limits[tensor] = Limit(min(magnitudes, default=None), empty)
    return limits


def _watched(kernel: Kernel) -> list[Tensor]:
    """The operands of ops that lose a NaN, where an op shortly before may make one.

    To watch more would keep OpenVINO from fusing: each normalisation has a Sqrt and a Div.
    """
    suspects: set[Tensor] = set()
    watched: dict[Tensor, None] = {}
    for node in kernel.members:
        for tensor in node.inputs:
            limit = COVERAGE.limit(node, tensor) if tensor in suspects else None
            if tensor and limit and (limit.magnitude or 0) >= 1e308:
                watched[tensor] = None
        scales = node.op == "Div" and node.tensors[1].is_const
        if (node.op in _MAKES_NAN and not scales) or (
            node.op not in _PRODUCTS and not suspects.isdisjoint(node.inputs)
        ):
            suspects.update(t for t in node.outputs if t and "float" in str(t.dtype))
    return list(watched)
