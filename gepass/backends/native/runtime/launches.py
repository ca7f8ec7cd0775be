"""A schedule with its code linked, which only needs the numbers of a launch filled in."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from time import perf_counter
from typing import Any

import numpy as np
from attrs import evolve, frozen
from numpy.typing import NDArray

from gepass.backends.native.cpu import Cpu
from gepass.backends.native.guards import Guards
from gepass.backends.native.runtime.binaries import obtain
from gepass.backends.native.runtime.team import shared_team
from gepass.backends.native.schedule.buffers import LINE
from gepass.backends.native.schedule.nests import Code, Routine
from gepass.backends.native.schedule.records import Header
from gepass.backends.native.schedule.stages import Schedule
from gepass.backends.native.trace.tracer import Trace
from gepass.engines.executable import Binding, OnStop
from gepass.engines.workers import interruptibly
from gepass.ir import Node
from gepass.ir.sizes import Expr, Size
from gepass.support.diagnostics import LaunchError

Arrays = Sequence[NDArray[Any]]

# It releases the GIL.
_LAUNCH = ctypes.CFUNCTYPE(
    None, ctypes.c_void_p, ctypes.py_object, ctypes.py_object, ctypes.c_int64, ctypes.c_int64
)
_TEAM_COST = 1 << 20
"""About 15 µs of work, below which a second thread costs more than it saves."""
_LONG_COST = 1 << 31
"""About 30 ms of work, beside which it costs nothing to move a launch off the main thread."""
_NEVER_STOPPED = np.zeros(1, np.int64)
_NO_WORKSPACE = np.empty(0, np.uint8)
_HEADER = len(Header)


class Program:
    """It serves every launch that passes the guards of its trace."""

    def __init__(
        self,
        schedule: Schedule,
        trace: Trace,
        symbols: Guards,
        cpu: Cpu,
        threads: int,
    ) -> None:
        self.schedule = evolve(schedule, arrays=())  # Only `arrays` is to hold the weights.
        self.trace, self.cpu, self.threads = trace, cpu, threads
        self.faults = [message for _, message in trace.faults]
        self.arrays = tuple(schedule.arrays)
        self.team = shared_team(threads, cpu) if threads > 1 else None
        numbers: dict[Size, int] = {}

        def number(size: Size) -> int:
            return numbers.setdefault(size, len(numbers))

        entry = Routine("team", "launch")
        self.code: dict[Code, Any] = {entry: obtain(entry, cpu)}
        template, holes, fillers = [], [], []
        for position, item in enumerate(schedule.table):
            if isinstance(item, Expr):
                holes.append(position)
                fillers.append(number(item))
                item = 0
            elif not isinstance(item, int):
                if item not in self.code:
                    self.code[item] = obtain(item, cpu)
                item = self.code[item].address
            template.append(item)
        self.signature = hash(frozenset(self.code))
        """Equal for programs that need the same code."""
        self.function: Callable[..., None] = _LAUNCH(self.code[entry].address)
        self._template = np.array(template, np.int64)
        self._holes, self._fillers = np.array(holes, np.intp), np.array(fillers, np.intp)
        self._shapes: dict[tuple[int, ...], int] = {}
        self._shape_of = [
            self._shapes.setdefault(tuple(map(number, value.shape)), len(self._shapes))
            for value in trace.outputs
        ]
        self._workspace, self._cost = number(schedule.workspace), number(schedule.cost)
        self._evaluate = symbols.evaluator(numbers)

    def bind(self, feeds: Arrays) -> Binding | None:
        """None if these feeds break what the schedule assumed."""
        numbers = self._evaluate(feeds)
        if numbers is None:
            return None
        shared = self.threads > 1 and numbers[self._cost] >= _TEAM_COST
        numbers[self._cost] = min(numbers[self._cost], 2**63 - 1)
        table = self._template.copy()
        table[self._holes] = np.array(numbers, np.int64)[self._fillers]
        shapes = [tuple([numbers[at] for at in shape]) for shape in self._shapes]
        launch = Launch(self, table, shared, numbers[self._cost] >= _LONG_COST)
        outputs = [shapes[at] for at in self._shape_of]
        return Binding(launch, outputs, numbers[self._workspace], launch.is_long)

    def unload(self) -> None:
        """Let go of the weights and the threads, though a traceback may still hold this."""
        self.function = _unloaded
        self.arrays, self.team = (), None


def _unloaded(*_: object) -> None:
    raise LaunchError("the kernel is unloaded")


@frozen(eq=False)
class Launch:
    program: Program
    table: NDArray[np.int64]
    shared: bool
    is_long: bool

    def __call__(
        self,
        feeds: Arrays,
        outputs: Arrays,
        workspace: NDArray[Any] | None,
        on_stop: OnStop | None = None,
        stages: tuple[int, int] | None = None,
    ) -> Arrays:
        """`stages` limits it to those between two positions of the table."""
        program, table, stop, address = self.program, self.table, _NEVER_STOPPED, None
        if self.shared and (team := program.team):
            address = team.address or team.start()
        if on_stop is not None:
            stop = np.zeros(1, np.int64)
            on_stop(partial(stop.fill, 1))
        if workspace is None:
            workspace = _NO_WORKSPACE
        begin, end = stages or (_HEADER, len(table))
        # The tuple has no name, or a traceback would keep the weights after the plan is closed.
        program.function(
            address, (stop, workspace, *feeds, *outputs, *program.arrays), table, begin, end
        )
        if on_stop is not None and stop[0]:
            raise LaunchError("the launch was stopped")
        if program.faults and end == len(table):
            first = workspace[: len(program.faults)].tobytes().find(1)
            if first >= 0:
                raise LaunchError(program.faults[first])
        return outputs

    def timed(
        self, feeds: Arrays, outputs: Arrays, workspace: NDArray[Any] | None
    ) -> list[tuple[list[Node], float]]:
        """A launch, stage by stage: the nodes that each stage works on, and its seconds."""
        stages, node_of = self.program.schedule.stages, self.program.trace.node_of
        spans = pairwise([*[stage.position for stage in stages], len(self.table)])

        def run(on_stop: OnStop | None) -> list[float]:
            seconds = []
            for span in spans:
                start = perf_counter()
                self(feeds, outputs, workspace, on_stop, span)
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
