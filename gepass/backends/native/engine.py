"""The engine's answers to the planner and the runtime."""

from __future__ import annotations

import statistics
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

import numpy as np

from gepass.backends.native.handover import Doubted, handed_over
from gepass.backends.native.trace.ops import OPS
from gepass.backends.native.trace.ops.table import NIBBLES
from gepass.backends.native.trace.primitives import STORED
from gepass.backends.native.trace.tracer import extensions, value_feeds
from gepass.backends.ort.fallback import Fallback
from gepass.engines.executable import (
    Bin,
    Binding,
    BoundShapes,
    Executable,
    Extensions,
    ShapeFunction,
    Value,
)
from gepass.engines.interface import YES, Engine, OpInfo, Stages, Support, no
from gepass.ir import EngineSpec, Kernel, Node
from gepass.ir.reasons import Refused
from gepass.support.diagnostics import LaunchError

if TYPE_CHECKING:
    from gepass.backends.native.compiler import Compiler


class NativeEngine(Engine):
    stores_intermediates = widens_float16 = True
    forms = ("trace", "schedule", "llvm", "asm")

    def __init__(self, spec: EngineSpec, threads: int) -> None:
        super().__init__(spec, threads)
        self.many_bins = spec.bins != "any"
        self._compilers: WeakValueDictionary[Kernel, Compiler] = WeakValueDictionary()
        self._fallbacks: WeakValueDictionary[Kernel, Fallback] = WeakValueDictionary()

    def ops(self) -> Iterable[OpInfo]:
        return [
            OpInfo(name, op.dtypes, domain=domain) for (domain, name), op in sorted(OPS.items())
        ]

    def supports(self, node: Node) -> Support:
        op = OPS.get((node.domain, node.op))
        if op is None:
            return no("it generates no code for this op", Refused.OP)
        if node.version < op.since:
            return no(f"it takes {node.op} from opset {op.since} on", Refused.OP)
        for tensor in node.tensors:
            if tensor.containers:
                container = tensor.containers[0].partition(":")[0]
                return no(f"it takes no {container} values", Refused.TYPE)
            if tensor.dtype is None:
                return no("the type of an input or output is unknown", Refused.TYPE)
            if tensor.dtype not in STORED and not (tensor.is_const and tensor.dtype in NIBBLES):
                return no(f"it takes no {tensor.dtype}", Refused.TYPE)
        first = node.inputs[0] if node.inputs else None
        if first is None:
            return no("the first input is missing")
        if first.dtype not in op.dtypes:
            return no(f"it takes no {first.dtype} for {node.op}", Refused.TYPE)
        unsupported_reason = op.unsupported_reason and op.unsupported_reason(node)
        return no(unsupported_reason) if unsupported_reason else YES

    def shape_operands(self, node: Node) -> tuple[int, ...]:
        op = OPS.get((node.domain, node.op))
        return op.shape_operands if op else ()

    def extensions(self, kernel: Kernel) -> Extensions:
        return tuple(extensions(kernel))

    def can_fold(self, node: Node) -> bool:
        return True

    def shape_function(self, kernel: Kernel) -> ShapeFunction:
        return BoundShapes(lambda: self.compile(kernel, None))

    def time_stages(
        self, kernel: Kernel, feeds: Sequence[Value], runs: int, folded: Collection[Node]
    ) -> Stages:
        from gepass.backends.native.runtime.launches import BoundProgram, allocate  # Loads LLVM.

        feeds = [np.require(feed, requirements=["C", "A"]) for feed in feeds]
        executable = self.compile(kernel, None)
        try:
            binding = executable.bind(feeds)
            launch = binding.launch
            launch = launch.launch if isinstance(launch, Doubted) else launch
            if not isinstance(launch, BoundProgram):
                return []
            buffers = allocate(binding, [str(tensor.dtype) for tensor in kernel.outputs])
            samples = zip(*(launch.timed(feeds, *buffers) for _ in range(runs)), strict=True)
        except LaunchError:  # The run left these values to ONNX Runtime.
            return []
        finally:
            executable.unload()
        stages = [(each[0][0], statistics.median(taken for _, taken in each)) for each in samples]
        return [stage for stage in stages if stage[0]]

    def compile(self, kernel: Kernel, bin: Bin | None) -> Executable:
        fallback = Fallback(kernel.members, kernel.feeds, kernel.outputs, self.threads)
        fallback = self._fallbacks.setdefault(kernel, fallback)
        return NativeExecutable(kernel, self._compiler(kernel), fallback)

    def listing(self, kernel: Kernel, form: str, feeds: Sequence[Value]) -> Iterable[str]:
        from gepass.backends.native.printing import listing

        try:
            program, _ = self._compiler(kernel).bind(feeds)
        except LaunchError as error:
            return [f"  ONNX Runtime takes this launch: {error.diagnostics[0].message}"]
        return listing(program, kernel, form)

    def _compiler(self, kernel: Kernel) -> Compiler:
        from gepass.backends.native.compiler import Compiler  # Planning alone loads no LLVM.

        fresh = Compiler(kernel, self.threads, exact=self.spec.bins == "exact")
        return self._compilers.setdefault(kernel, fresh)


class NativeExecutable(Executable):
    """Its loops depend on the shapes, so it generates code when it is bound."""

    def __init__(self, kernel: Kernel, compiler: Compiler, fallback: Fallback) -> None:
        self.value_feeds = value_feeds(kernel)
        self.compiles = 0
        self._compiler = compiler
        self._fallback = fallback
        self._binaries: set[int] = set()
        compiler.retain(self)

    def unload(self) -> None:
        self._compiler.release(self)
        self._fallback.unload()

    def bind(self, feeds: Sequence[Value]) -> Binding:
        try:
            program, binding = self._compiler.bind(feeds)
        except Exception as error:  # LLVM and the system raise errors of several kinds.
            return handed_over(self._fallback, error)
        self._binaries.add(program.signature)
        self.compiles = len(self._binaries)
        if program.trace.doubts:
            return binding._replace(launch=Doubted(binding.launch, self._fallback))
        return binding

    def bind_in_place(self, feeds: Sequence[Value], extended: Extensions) -> Binding:
        return self._compiler.bind(feeds, extended)[1]
