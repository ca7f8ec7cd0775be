"""The `openvino` engine."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import cache
from typing import Any

from onnx import ModelProto

from gepass.backends.openvino.config import (
    OPENVINO_HINTS,
    as_ort_options,
    has_openvino_npu,
    openvino_config,
)
from gepass.backends.openvino.guard import COVERAGE, GuardedTask, uncovered_constant
from gepass.backends.openvino.integers import nodes_with_wide_integers
from gepass.backends.openvino.library import cause, shared_core
from gepass.backends.openvino.refusals import known_fault
from gepass.engines.executable import Bin
from gepass.engines.interface import YES, AcceptedLoss, Engine, OpInfo, Support, no
from gepass.engines.tasks import Task
from gepass.ir import Kernel, Node, Tensor
from gepass.support.diagnostics import InputError, LaunchError
from gepass.targets.onnx.pieces import weightless_node, with_weights
from gepass.targets.onnx.source import signature
from gepass.targets.onnx.traits import is_random, untyped


class OpenVinoEngine(Engine):
    def initialise(self) -> None:
        options = self.spec.options
        self._precision = options.get("precision", "float32")
        if self._precision not in OPENVINO_HINTS:
            raise InputError(
                f'engine {self.spec.name} cannot compute in "{self._precision}"',
                hint=f"`precision` is one of {', '.join(OPENVINO_HINTS)}",
            )
        self._core = shared_core(self.spec.name)
        self._device = options.get("device", "CPU")
        self.widens_float16 = self._device == "CPU"
        family = self._device.partition(":")[0].partition(".")[0]
        present = {name.partition(".")[0] for name in self._core.available_devices}
        self._present = family in {*present, "AUTO", "HETERO"}
        self._config = openvino_config(self.spec)
        if family == "CPU":
            threads = {"INFERENCE_NUM_THREADS": str(self.threads), "ENABLE_CPU_PINNING": "NO"}
            self._config = threads | self._config
        self._answers: dict[Hashable, Support] = {}
        self._with_wide_integers = cache(nodes_with_wide_integers)

    def stock_options(self) -> dict[str, Any]:
        return as_ort_options(self.spec)

    def ops(self) -> Iterable[OpInfo]:
        return COVERAGE.listing()

    def supports(self, node: Node) -> Support:
        # Known faults depend on the values of constants, which the key leaves out.
        if reason := untyped(node) or known_fault(node):
            return Support(False, reason, checked=self._present)
        key = (signature(node), *map(_context, node.inputs))
        answer = self._answers.get(key)
        if answer is None:
            reason = COVERAGE.refusal(node) or self._query(node)
            answer = self._answers[key] = Support(not reason, reason or "", checked=self._present)
        return no(reason) if answer and (reason := uncovered_constant(node)) else answer

    def _query(self, node: Node) -> str | None:
        weightless = with_weights(weightless_node(node, in_context=True), node.graph)
        try:
            model = self._core.read_model(weightless.SerializeToString())
            taken = self._core.query_model(model, self._device if self._present else "CPU")
        except Exception as error:
            return f"OpenVINO refuses it: {cause(error)}"
        if any(op.get_friendly_name() not in taken for op in model.get_ops()):
            return f"OpenVINO's {self._device} device does not run it"
        if len(model.inputs) != len(weightless.graph.input):
            return "OpenVINO drops one of its inputs"
        for output, tensor in zip(model.outputs, filter(None, node.outputs), strict=False):
            if (
                output.partial_shape.is_static
                and tensor.static
                and tuple(output.shape) != tensor.shape
            ):
                return f'OpenVINO gives "{tensor.name}" the shape {list(output.shape)}'
        return None

    def keeps_precision(self, node: Node) -> Support:
        dtypes = {tensor.dtype for tensor in node.tensors}
        hint = self._config["INFERENCE_PRECISION_HINT"]
        precision = next((name for name, code in OPENVINO_HINTS.items() if code == hint), hint)
        lost = [
            dtype
            for dtype in ("float64", "float32", "float16")
            if dtype in dtypes and precision != dtype and (dtype, hint) != ("float16", "f32")
        ]
        reason = f"it computes {lost[0]} in {precision}" if lost else ""
        comes_with_device = lost == ["float32"] and hint == "f16" and has_openvino_npu(self.spec)
        if lost and not comes_with_device:
            return no(reason)
        root = node.graph
        while root.owner is not None:
            root = root.owner.graph
        if node in self._with_wide_integers(root):
            return no("it computes 64-bit integers in 32 bits")
        return AcceptedLoss(False, reason) if lost else YES

    def can_fold(self, node: Node) -> bool:
        return not is_random(node)

    def create_session(self) -> None:
        if not self._present:
            raise LaunchError(
                f"OpenVINO finds no {self._device}",
                notes=[f"it finds {', '.join(self._core.available_devices)}"],
            )

    def compile(self, kernel: Kernel, bin: Bin | None) -> Task:
        return GuardedTask(kernel, self.compile_model, self.threads)

    def compile_model(self, model: ModelProto) -> Any:
        converted = self._core.read_model(model.SerializeToString())
        return self._core.compile_model(converted, self._device, dict(self._config))


def _context(tensor: Tensor | None) -> Hashable:
    """What its answer may depend on, besides the types."""
    if tensor is None or tensor.shape is None:
        return None
    is_index = tensor.is_const and tensor.dtype == "int64" and (tensor.elements or 0) <= 8
    array = tensor.constant.array() if is_index and tensor.constant else None
    value = tensor.is_const if array is None else array.tobytes()
    return value, *(dim if isinstance(dim, int) else None for dim in tensor.shape)
