"""Compiles a plan's native kernels ahead of time, for all the kinds of shapes that it can find."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress

import numpy as np
from attrs import frozen

from gepass.backends.native.compiler import Compiler
from gepass.backends.native.cpu import Cpu
from gepass.backends.native.runtime.launches import Program
from gepass.backends.native.trace.tracer import extensions
from gepass.bundle.shapes import varied
from gepass.driver import Compilation
from gepass.engines.executable import Extensions, Value
from gepass.ir import Kernel
from gepass.lowering import steps
from gepass.runtime import Executor
from gepass.runtime.inputs import Inputs
from gepass.support.diagnostics import GepassError, LaunchError

_MOST_TRACED, _MOST_RUN = 1 << 18, 1 << 9
"""Elements of an input. A plan of several kernels must be run to learn their shapes."""


@frozen(eq=False)
class Compiled:
    kernel: Kernel
    programs: Sequence[Program]
    caches: Extensions
    in_place: Sequence[Program]
    """For a caller who gives each of `caches` one buffer, as both its feed and its output."""


class _Kernel:
    def __init__(self, kernel: Kernel, cpu: Cpu, threads: int) -> None:
        self._kernel, self._compiler = kernel, Compiler(kernel, threads, target=cpu)
        shared = {t for n in kernel.members if n.op == "GroupQueryAttention" for t in n.inputs[3:5]}
        self._caches = tuple(x for x in extensions(kernel) if kernel.feeds[x.feed] in shared)

    def admit(self, feeds: Sequence[Value]) -> None:
        with suppress(LaunchError):
            shapes = self._compiler.bind(feeds)[1].output_shapes or ()
            if self._caches:
                roomy = list(feeds)
                for feed, output, axis in self._caches:
                    shape = list(shapes[output])
                    shape[axis] += 5
                    roomy[feed] = np.broadcast_to(np.zeros((), feeds[feed].dtype), shape)
                self._compiler.bind(roomy)
                self._compiler.bind([*roomy, *(roomy[x.feed] for x in self._caches)], self._caches)

    def compiled(self) -> Compiled:
        in_place = self._compiler.programs(self._caches) if self._caches else ()
        return Compiled(self._kernel, self._compiler.programs(), self._caches, in_place)


def compile_kernels(
    compilation: Compilation, cpu: Cpu, inputs: Mapping[str, Value]
) -> list[Compiled]:
    """A kernel that no input reaches, or that reads only constants, is left out."""
    graph, threads = compilation.plan.executed.graph, compilation.registry.threads
    kernels = {
        step.kernel: _Kernel(step.kernel, cpu, threads)
        for block in compilation.lowered.root.blocks()
        for step in block.main
        if isinstance(step, steps.Launch) and step.kernel.engine.backend == "native"
        if step.kernel.feeds and step.kernel.outputs
    }
    must_run = not all(set(kernel.feeds) <= set(graph.inputs) for kernel in kernels)

    def observe(kernel: Kernel, feeds: Sequence[Value], *_: object) -> None:
        if kernel in kernels:
            kernels[kernel].admit(feeds)

    with closing(Executor(compilation.lowered, compilation.registry)) as executor:
        for feeds in varied(graph, inputs, _MOST_RUN if must_run else _MOST_TRACED):
            with suppress(GepassError):  # The model itself may not take these sizes.
                if must_run:
                    executor.run(feeds, observe)
                    continue
                values = dict(zip(graph.inputs, Inputs(graph.inputs).bind(feeds), strict=True))
                for kernel in kernels:
                    observe(kernel, [values[tensor] for tensor in kernel.feeds])
    return [each for each in map(_Kernel.compiled, kernels.values()) if each.programs]
