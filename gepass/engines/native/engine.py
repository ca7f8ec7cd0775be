"""The engine's answers to the planner and the runtime."""

from __future__ import annotations

from collections.abc import Iterable

from gepass.diagnostics import LaunchError
from gepass.engines.interface import YES, Engine, OpInfo, Support, no
from gepass.engines.native.runtime.launches import NativeTask
from gepass.engines.native.schedule.nests import Program
from gepass.engines.native.trace.ops import OPS
from gepass.engines.native.trace.primitives import TYPES
from gepass.engines.native.trace.tracer import Tracer
from gepass.engines.tasks import Bin, BufferTask, ShapeFunction
from gepass.ir import Kernel, Node


class NativeEngine(Engine):
    many_bins = True

    def ops(self) -> Iterable[OpInfo]:
        return [OpInfo(name, op.dtypes) for name, op in sorted(OPS.items())]

    def supports(self, node: Node) -> Support:
        op = None if node.domain else OPS.get(node.op)
        if op is None:
            return no("it generates no code for this op")
        if node.version < op.since:
            return no(f"it takes {node.op} from opset {op.since} on")
        for tensor in node.tensors:
            if tensor.containers:
                return no(f"it takes no {tensor.containers[0].partition(':')[0]} values")
            if tensor.dtype is None:
                return no("the type of an input or output is unknown")
            if tensor.dtype not in TYPES:
                return no(f"it takes no {tensor.dtype}")
        first = node.inputs[0] if node.inputs else None
        if first is None:
            return no("the first input is missing")
        if first.dtype not in op.dtypes:
            return no(f"it takes no {first.dtype} for {node.op}")
        objection = op.objection and op.objection(node)
        return no(objection) if objection else YES

    def can_fold(self, node: Node) -> bool:
        return True

    def slice_axes(self, kernel: Kernel) -> tuple[int, ...]:
        return (0,)

    def shape_function(self, kernel: Kernel) -> ShapeFunction:
        return Tracer(kernel, exact=self.spec.bins == "exact")

    def compile(self, kernel: Kernel, bin: Bin | None) -> BufferTask:
        if bin is None or not isinstance(bin.variant, Program):
            raise LaunchError(f"{kernel.name} is compiled for a bin of its own layouts")
        return NativeTask(bin.variant)
