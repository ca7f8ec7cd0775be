"""From a kernel and a launch's feeds to a program: trace, fuse, schedule, generate and link."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from gepass.backends.native.cpu import Cpu, host_cpu
from gepass.backends.native.fusion.groups import fuse
from gepass.backends.native.guards import Guards
from gepass.backends.native.runtime.binaries import compile_lock
from gepass.backends.native.runtime.launches import Arrays, Program, allocate
from gepass.backends.native.schedule.constants import Constants
from gepass.backends.native.schedule.stages import schedule
from gepass.backends.native.trace.primitives import Value
from gepass.backends.native.trace.tracer import Trace, Tracer
from gepass.engines.executable import Binding, Extensions
from gepass.engines.workers import interruptibly
from gepass.ir import Kernel
from gepass.support.collector import collector_paused
from gepass.support.diagnostics import LaunchError

_MAX_PROGRAMS = 32


class Compiler:
    """A kernel's bins share one, and so its programs and packed weights."""

    def __init__(
        self, kernel: Kernel, threads: int, *, exact: bool = False, target: Cpu | None = None
    ) -> None:
        """With a `target`, its programs are for a bundle, and are not linked here."""
        self._kernel, self._exact = kernel, exact
        self._cpu = target or host_cpu()
        self._here = Compiler(kernel, threads) if target else None
        self._threads = threads
        self._constants: Constants | None = None
        self._programs: dict[Extensions, Sequence[Program]] = {}
        self._linked: WeakSet[Program] = WeakSet()
        """Also those that have left `_programs`, but that a binding still holds."""
        self._users: set[int] = set()

    def retain(self, user: object) -> None:
        self._users.add(id(user))

    def release(self, user: object) -> None:
        """The last user's release frees the weights at once, without the cycle collector."""
        self._users.discard(id(user))
        if not self._users:
            for program in self._linked:
                program.unload()
            self._constants, self._programs = None, {}

    def bind(self, feeds: Arrays, extended: Extensions = ()) -> tuple[Program, Binding]:
        """It traces only if no program's guards admit the feeds."""
        found = _first_fit(self._programs.get(extended, ()), feeds)
        if found is None:
            with compile_lock(), collector_paused():
                programs = self._programs.get(extended, ())
                found = _first_fit(programs, feeds)
                if found is None:
                    programs = (self._compile(feeds, extended), *programs[: _MAX_PROGRAMS - 1])
                    self._programs[extended] = programs
                    found = _first_fit(programs, feeds)
        if found is None:  # A trace's guards hold for the launch that was traced.
            raise LaunchError("a size does not fit 64 bits")
        return found

    def programs(self, extended: Extensions = ()) -> Sequence[Program]:
        """In the order in which their guards are tried."""
        return self._programs.get(extended, ())

    def _compile(self, feeds: Arrays, extended: Extensions) -> Program:
        symbols = Guards()
        compute = partial(self._compute, symbols, feeds)
        tracer = Tracer(self._kernel, feeds, symbols, compute, self._cpu)
        trace = tracer.trace(extended, exact=self._exact)
        return self._program(trace, symbols, len(feeds), fold=True)

    def _program(self, trace: Trace, symbols: Guards, feeds: int, *, fold: bool) -> Program:
        if self._constants is None:
            weights = sum(tensor.bytes or 0 for tensor in self._kernel.inputs if tensor.is_const)
            compute = partial(self._compute, Guards(), ())
            self._constants = Constants(weights, self._cpu, compute)
        fusion = fuse(trace, self._cpu, fold=fold)
        planned = schedule(fusion, feeds, len(trace.outputs), self._constants, self._threads)
        program = Program(planned, trace, symbols, self._cpu, self._threads, link=not self._here)
        self._linked.add(program)
        return program

    def _compute(self, symbols: Guards, feeds: Arrays, value: Value) -> NDArray[Any]:
        """Here and now: a value that is the same in every launch, or one that decides a shape."""
        if self._here:
            return self._here._compute(symbols, feeds, value)
        binding = self._program(Trace([value]), symbols, len(feeds), fold=False).bind(feeds)
        assert binding is not None
        dense = [np.require(array, None, ["C", "A"]) for array in feeds]
        outputs, workspace = allocate(binding, [value.dtype])
        launch = partial(binding.launch, dense, outputs, workspace)
        if binding.is_long:
            interruptibly(launch)
        else:
            launch(None)
        return outputs[0]


def _first_fit(programs: Sequence[Program], feeds: Arrays) -> tuple[Program, Binding] | None:
    for program in programs:
        binding = program.bind(feeds)
        if binding is not None:
            return program, binding
    return None
