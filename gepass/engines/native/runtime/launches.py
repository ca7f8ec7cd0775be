"""Calls a compiled kernel on arrays."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from gepass.diagnostics import LaunchError
from gepass.engines.executable import Binding, Sizes
from gepass.engines.native.schedule.stages import Schedule, schedule
from gepass.engines.native.trace.primitives import Value
from gepass.engines.slices import spread

Arrays = Sequence[NDArray[Any]]

# About what it costs to wake another thread and wait for it.
_SECONDS_PER_THREAD = 150e-6


@frozen(eq=False)
class Specialisation:
    """A kernel, traced and scheduled for one set of shapes."""

    schedule: Schedule
    output_shapes: tuple[Sizes, ...]
    constants: tuple[NDArray[Any], ...] = ()
    faults: tuple[str, ...] = ()
    """A message for each flag that the kernel stores after its outputs."""


class NativeLaunch:
    def __init__(self, specialisation: Specialisation, threads: int) -> None:
        from gepass.engines.native.runtime.binaries import obtain  # Planning loads no LLVM.

        self._specialisation = specialisation
        self._threads = threads
        planned = specialisation.schedule
        self._binary = obtain(planned.program)  # Its code is unmapped with the last reference.
        stages = planned.stages
        # A stage needs all of the one before it, and a launch has no barrier.
        self.extent = stages[0].units if len(stages) == 1 else 1
        share = _SECONDS_PER_THREAD / max(stages[0].seconds, _SECONDS_PER_THREAD)
        self._grain = math.ceil(self.extent * share)
        self._offsets, self._workspace = _plan_scratch(planned)

    def binding(self) -> Binding:
        return Binding(self, self._specialisation.output_shapes, self._workspace)

    def __call__(self, feeds: Arrays, outputs: Arrays, workspace: Any, _: object) -> Arrays:
        if self._threads > 1 and self.extent >= 2 * self._grain:
            work = partial(self.compute, feeds, outputs, workspace)
            spread(work, self.extent, self._grain, self._threads)
        else:
            self.compute(feeds, outputs, workspace, 0, self.extent)
        return outputs

    def compute(self, feeds: Arrays, outputs: Arrays, workspace: Any, begin: int, end: int) -> None:
        """Compute units `begin:end` of `extent`."""
        planned, faults = self._specialisation.schedule, self._specialisation.faults
        buffers = (*feeds, *self._specialisation.constants, *outputs)
        if len(planned.stages) == 1 and not faults:
            self._binary.stages[0](buffers, planned.table, begin, end)
            return
        flags = [np.zeros(1, bool) for _ in faults]
        buffers += (*flags, *[workspace[offset:] for offset in self._offsets])
        for function, stage in zip(self._binary.stages, planned.stages, strict=True):
            units = (0, stage.units) if self.extent == 1 else (begin, end)
            function(buffers, planned.table, *units)
        for flag, message in zip(flags, faults, strict=True):
            if flag[0]:
                raise LaunchError(message)


def _plan_scratch(planned: Schedule) -> tuple[list[int], int]:
    """Each scratch buffer's offset, and the total. Dead buffers of equal size are reused."""
    places: dict[int, tuple[int, int]] = {}
    unused: defaultdict[int, list[int]] = defaultdict(list)
    total = 0
    for stage in planned.stages:
        for slot, elements, dtype in stage.fills:
            size = -(-elements * np.dtype(dtype).itemsize // 64) * 64 or 64
            if not unused[size]:
                unused[size].append(total)
                total += size
            places[slot] = unused[size].pop(), size
        for offset, size in map(places.__getitem__, stage.frees):
            unused[size].append(offset)
    return [places[slot][0] for slot in sorted(places)], total


def _allocate(elements: int, dtype: str) -> NDArray[Any]:
    try:
        return np.empty(elements, dtype)
    except MemoryError:
        raise LaunchError(f"there is no memory for {elements:,} values of {dtype}") from None


def evaluate(value: Value, inputs: Arrays) -> NDArray[Any]:
    """Compute a value here and now, for a shape that depends on it."""
    planned = schedule([(value, None)], len(inputs))
    launch, _, scratch = NativeLaunch(Specialisation(planned, (value.shape,)), 1).binding()
    result = _allocate(value.size, value.dtype)
    arrays = [np.require(array, None, ["C", "A"]) for array in inputs]
    launch(arrays, [result], _allocate(scratch, "uint8"), None)
    return result
