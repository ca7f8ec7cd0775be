"""The `host` engine."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress

from onnx.defs import get_all_schemas

from gepass.backends.host.numpy_ops import ELEMENTWISE, numpy_function
from gepass.backends.host.reference import reference_call
from gepass.backends.host.refusals import reference_fault
from gepass.backends.host.sessions import NodeSessions
from gepass.backends.host.task import Call, HostTask, numpy_call
from gepass.backends.ort.engine import OrtEngine
from gepass.engines.executable import Bin
from gepass.engines.interface import YES, Engine, OpInfo, Support, no
from gepass.engines.tasks import Task
from gepass.ir import EngineSpec, Kernel, Node
from gepass.ir.reasons import Refused
from gepass.targets.onnx.source import node_source, signature
from gepass.targets.onnx.traits import invalid, is_control_flow, is_random, untyped

_Route = Callable[[Node], Call] | Support
"""What makes a node's call, or the refusal."""
_SLICEABLE = ELEMENTWISE | {"Exp", "Log", "Sin", "Cos", "Tanh"}
_UNLISTED = ("Constant", "Gradient", "SequenceMap")


class HostEngine(Engine):
    stores_intermediates = widens_float16 = True

    def __init__(self, spec: EngineSpec, threads: int) -> None:
        super().__init__(spec, threads)
        self._ort = OrtEngine(EngineSpec(spec.name, "ort"), 1)
        self._sessions = NodeSessions()
        self._routes: dict[Hashable, _Route] = {}

    def ops(self) -> Iterable[OpInfo]:
        ops = {(s.domain, s.name): OpInfo(s.name, domain=s.domain) for s in get_all_schemas()}
        ops |= {(info.domain, info.op): info for info in self._ort.ops()}
        return [info for _, info in sorted(ops.items()) if info.op not in _UNLISTED]

    def supports(self, node: Node) -> Support:
        if is_control_flow(node):
            return no("it cannot launch bodies whole") if self.spec.composite else YES
        route = self._route(node)
        return route if isinstance(route, Support) else YES

    def _route(self, node: Node) -> _Route:
        key = signature(node)
        if key not in self._routes:
            self._routes[key] = self._choose_route(node)
        return self._routes[key]

    def _choose_route(self, node: Node) -> _Route:
        operation = node_source(node).operation
        if operation.function is not None:
            return no("it does not call a model's own functions", Refused.OP)
        if node.bodies:
            return no(f"it does not run the body of a {node.op}", Refused.OP)
        if reason := untyped(node) or (operation.schema and invalid(node)):
            return no(reason)
        if operation.schema and numpy_function(node):
            return numpy_call
        answer = self._ort.supports(node)
        if answer:
            return self._sessions.call
        if operation.schema is None:
            return answer
        fault = reference_fault(node)
        if fault is None:
            with suppress(Exception):  # It raises errors of every kind for what it lacks.
                reference_call(node)
                return reference_call
        more = f", and onnx.reference {fault or 'lacks it too'}"
        return no(answer.reason + more, answer.reason.kind)

    def can_fold(self, node: Node) -> bool:
        return not is_random(node)

    def slice_axes(self, kernel: Kernel) -> tuple[int, ...]:
        """Both NumPy and ONNX Runtime release the GIL inside an elementwise op."""
        shapes = {tensor.shape for tensor in kernel.feeds + kernel.outputs}
        shape = next(iter(shapes), None)
        if len(shapes) > 1 or not shape or None in shape or not kernel.feeds:
            return ()
        if any(node.domain or node.op not in _SLICEABLE for node in kernel.members):
            return ()
        constants = [tensor.shape or () for tensor in kernel.inputs if tensor.is_const]
        return tuple(
            axis
            for axis, from_end in enumerate(range(-len(shape), 0))
            if all(len(other) < -from_end or other[from_end] == 1 for other in constants)
        )

    def compile(self, kernel: Kernel, bin: Bin | None) -> Task:
        return HostTask(kernel, self.call)

    def call(self, node: Node) -> Call:
        route = self._route(node)
        assert not isinstance(route, Support), route.reason
        return route(node)
