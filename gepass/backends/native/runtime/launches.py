"""Python's side of the C ABI: a program is a linked kernel, and binds it to each set of shapes."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from time import perf_counter
from typing import Any

import numpy as np
from attrs import evolve, frozen
from numpy.typing import NDArray

from gepass.backends.native.abi import PARALLEL_COST, BindingField, KernelField, Status
from gepass.backends.native.cpu import Cpu, host_cpu
from gepass.backends.native.guards import Guards
from gepass.backends.native.handover import DOUBT
from gepass.backends.native.runtime.binaries import obtain
from gepass.backends.native.runtime.cpython import adapter
from gepass.backends.native.runtime.descriptor import describe
from gepass.backends.native.runtime.thread_pool import ThreadPool, shared_pool
from gepass.backends.native.schedule.buffers import LINE
from gepass.backends.native.schedule.stages import Schedule
from gepass.backends.native.trace.tracer import Trace
from gepass.engines.executable import Binding, OnStop
from gepass.engines.workers import interruptibly
from gepass.ir import Node
from gepass.support.diagnostics import LaunchError

Arrays = Sequence[NDArray[Any]]

_LONG_COST = 1 << 31
"""About 30 ms of work, beside which it costs nothing to move a launch off the main thread."""


class Program:
    """It serves every launch that passes the guards of its trace."""

    def __init__(
        self,
        schedule: Schedule,
        trace: Trace,
        guards: Guards,
        cpu: Cpu,
        threads: int,
        *,
        link: bool = True,
    ) -> None:
        """One that is not linked can only bind, and may be for any CPU."""
        self.schedule = evolve(schedule, arrays=())  # Only `arrays` is to hold the weights.
        self.trace, self.cpu, self.threads = trace, cpu, threads
        self.descriptor, self.units = describe(schedule, trace, guards, threads)
        self.code = {code: obtain(code, cpu) for code in self.units if link}
        self.functions = _pointers([binary.address for binary in self.code.values()], self.code)
        self.signature = hash(frozenset(self.code))
        """Equal for programs that need the same code."""
        self.pool: ThreadPool | None = None
        self.load(schedule.arrays)
        self._bind, self.launch = adapter(cpu if link else host_cpu())
        self._read_feeds = dict(guards.read_feeds)
        self._binding_words = int(self.descriptor[KernelField.BINDING_BYTES]) // 8
        self._public_words = len(BindingField)
        self._shapes: list[slice] = []
        for output in trace.outputs:
            start = self._public_words + 1
            self._public_words = start + len(output.shape)
            self._shapes.append(slice(start, self._public_words))

    def load(self, arrays: Arrays) -> None:
        self.arrays = tuple(arrays)
        self.constants = _pointers([array.ctypes.data for array in arrays], self.arrays)

    def unload(self) -> None:
        """Let go of the weights and the threads, though a traceback may still hold this."""
        self.launch, self.pool = _unloaded, None
        self.load(())

    def bind(self, feeds: Arrays) -> Binding | None:
        """None if these feeds break what the schedule assumed, or a size overflows."""
        if self._read_feeds:
            feeds = list(feeds)
            for position, dtype in self._read_feeds.items():
                feeds[position] = np.asarray(feeds[position], dtype, order="C")
        binding = np.empty(self._binding_words, np.int64)
        if self._bind(self.descriptor, binding, *feeds):
            return None
        words = tuple(binding[: self._public_words].tolist())
        workspace, cost = words[:2]
        parallel, is_long = self.threads > 1 and cost >= PARALLEL_COST, cost >= _LONG_COST
        if parallel and self.pool is None:
            self.pool = shared_pool(self.threads, self.cpu)
        bound = BoundProgram(self, binding, parallel, is_long)
        return Binding(bound, [words[shape] for shape in self._shapes], workspace, is_long)


def _pointers(addresses: Sequence[int], owner: object) -> object:
    """A C array, which keeps what it points to alive for as long as a launch reads it."""
    array: Any = (ctypes.c_void_p * len(addresses))(*addresses)
    array.owner = owner
    return array


def _unloaded(*_: object) -> int:
    raise LaunchError("the kernel is unloaded")


@frozen(eq=False)
class BoundProgram:
    program: Program
    binding: NDArray[np.int64]
    parallel: bool
    is_long: bool

    def __call__(
        self,
        feeds: Arrays,
        outputs: Arrays,
        workspace: NDArray[Any] | None,
        on_stop: OnStop | None = None,
    ) -> Arrays:
        program, threads, stop = self.program, None, None
        if self.parallel and (pool := program.pool):
            threads = pool.state or pool.start()
        if on_stop is not None:
            stop = np.zeros(1, np.int64)
            on_stop(partial(stop.fill, 1))
        # No local names the constants, or a traceback would keep them after the plan is closed.
        status = program.launch(
            program.constants,
            self.binding,
            program.functions,
            threads,
            stop,
            workspace,
            *feeds,
            *outputs,
        )
        if not status:
            return outputs
        if status == Status.STOPPED:
            raise LaunchError("the launch was stopped")
        _, message = program.trace.faults[status - 1]
        raise LaunchError(message, code=DOUBT if message in program.trace.doubts else None)

    def timed(
        self, feeds: Arrays, outputs: Arrays, workspace: NDArray[Any] | None
    ) -> list[tuple[list[Node], float]]:
        """A launch, stage by stage: the nodes that each stage works on, and its seconds."""
        stages, node_of = self.program.schedule.stages, self.program.trace.node_of
        positions = [*[stage.position for stage in stages], int(self.binding[BindingField.END])]

        def run(on_stop: OnStop | None) -> list[float]:
            seconds = []
            part = evolve(self, binding=self.binding.copy())
            part.binding[BindingField.FAULTS] = 0  # Their flags are not all written yet.
            for begin, end in pairwise(positions):
                part.binding[BindingField.BEGIN], part.binding[BindingField.END] = begin, end
                start = perf_counter()
                part(feeds, outputs, workspace, on_stop)
                seconds.append(perf_counter() - start)
            return seconds

        seconds = interruptibly(run) if self.is_long else run(None)
        nodes = [[node_of(x) for task in stage.tasks for x in task.values] for stage in stages]
        return [
            (list(dict.fromkeys(each)), taken) for each, taken in zip(nodes, seconds, strict=True)
        ]


def allocate(binding: Binding, dtypes: Sequence[str]) -> tuple[Arrays, NDArray[Any]]:
    """The outputs and workspace of a launch that the runtime does not see."""
    try:
        shapes = zip(binding.output_shapes or (), dtypes, strict=True)
        outputs = [np.empty(shape, dtype) for shape, dtype in shapes]
        workspace = np.empty(binding.workspace + LINE, np.uint8)
    except MemoryError:
        raise LaunchError("there is no memory for its values") from None
    return outputs, workspace[-workspace.ctypes.data % LINE :]
