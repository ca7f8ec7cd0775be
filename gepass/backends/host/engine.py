"""The `host` engine."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from pathlib import Path

from gepass.backends.host.loops import too_slow
from gepass.backends.host.quick import ELEMENTWISE
from gepass.backends.host.refusals import known_fault
from gepass.backends.host.task import HostTask, direct_function, node_function
from gepass.backends.openvino.coverage import Coverage
from gepass.backends.openvino.forms import form_key
from gepass.engines.executable import Bin
from gepass.engines.interface import YES, Engine, OpInfo, Support, no
from gepass.engines.tasks import Task
from gepass.ir import EngineSpec, Kernel, Node
from gepass.targets.onnx.source import node_source
from gepass.targets.onnx.traits import full_name, invalid, is_control_flow, is_random, untyped

COVERAGE = Coverage(Path(__file__).with_name("coverage.json"))

_OLDEST_OPSET = 7
"""Older ones broadcast by other rules."""


class HostEngine(Engine):
    stores_intermediates = widens_float16 = True

    def __init__(self, spec: EngineSpec, threads: int) -> None:
        super().__init__(spec, threads)
        self._answers: dict[Hashable, Support] = {}

    def ops(self) -> Iterable[OpInfo]:
        return [*COVERAGE.listing(), *map(OpInfo, ("If", "Loop", "Scan"))]

    def supports(self, node: Node) -> Support:
        if is_control_flow(node):
            return no("it cannot launch bodies whole") if self.spec.composite else YES
        key = form_key(node)
        answer = self._answers.get(key)
        if answer is None:
            reason = cannot_run(node) or COVERAGE.refusal(node)
            answer = self._answers[key] = no(reason) if reason else YES
        if answer and (reason := too_slow(node)) and not direct_function(node):
            return no(reason)
        return answer

    def can_fold(self, node: Node) -> bool:
        return not is_random(node)

    def slice_axes(self, kernel: Kernel) -> tuple[int, ...]:
        """NumPy lets go of the interpreter's lock inside an elementwise op."""
        shapes = {tensor.shape for tensor in kernel.feeds + kernel.outputs}
        shape = next(iter(shapes), None)
        if len(shapes) > 1 or not shape or None in shape or not kernel.feeds:
            return ()
        if any(node.domain or node.op not in ELEMENTWISE for node in kernel.members):
            return ()
        constants = [tensor.shape or () for tensor in kernel.inputs if tensor.is_const]
        return tuple(
            axis
            for axis, from_end in enumerate(range(-len(shape), 0))
            if all(len(other) < -from_end or other[from_end] == 1 for other in constants)
        )

    def compile(self, kernel: Kernel, bin: Bin | None) -> Task:
        return HostTask(kernel, COVERAGE)


def cannot_run(node: Node) -> str | None:
    operation = node_source(node).operation
    if operation.function is not None:
        return "it does not call a model's own functions"
    if operation.schema is None:
        version = f" in operator set {node.version}" if not node.domain else ""
        return f"the ONNX standard has no op {full_name(node)}{version}"
    if node.bodies:
        return f"it does not run the body of a {node.op}"
    if not node.domain and node.version < _OLDEST_OPSET and node.attrs.get("broadcast"):
        return f"it does not broadcast as operator set {node.version} did"
    if reason := untyped(node) or invalid(node) or known_fault(node):
        return reason
    try:
        node_function(node)
    except Exception:  # It raises errors of every kind for what it lacks.
        return f"onnx.reference does not implement {full_name(node)} in this form"
    return None
