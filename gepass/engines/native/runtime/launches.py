"""Calls a compiled kernel on arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from gepass.diagnostics import LaunchError
from gepass.engines.native.schedule.nests import Program
from gepass.engines.native.schedule.stages import Schedule, schedule
from gepass.engines.native.trace.primitives import Value
from gepass.engines.tasks import BufferTask, Launch, Layout

if TYPE_CHECKING:
    from gepass.engines.native.runtime.binaries import Binary

Arrays = Sequence[NDArray[Any]]

# About what it costs to wake another thread and wait for it.
_SECONDS_PER_THREAD = 150e-6


@frozen(eq=False)
class Binding:
    """What a launch needs besides its binary and its arrays."""

    schedule: Schedule
    constants: tuple[NDArray[Any], ...] = ()
    faults: tuple[str, ...] = ()
    """A message for each flag that the kernel stores after its outputs."""


class NativeTask(BufferTask):
    def __init__(self, program: Program) -> None:
        from gepass.engines.native.runtime.binaries import obtain  # Planning alone loads no LLVM.

        self._binary = obtain(program)

    def bind(self, layout: Layout) -> Launch:
        binding: Binding = layout.detail
        plain = len(binding.schedule.stages) == 1 and not binding.faults
        return (_PlainLaunch if plain else _StagedLaunch)(self._binary, binding)


class _PlainLaunch:
    def __init__(self, binary: Binary, binding: Binding) -> None:
        self._binary = binary  # Its code is unmapped with the last reference to it.
        self._binding = binding
        self._function = binary.stages[0]
        self._constants = binding.constants
        self._table = binding.schedule.table
        stages = binding.schedule.stages
        # A stage needs all of the one before it, and a launch has no barrier.
        self.extent = stages[0].units if len(stages) == 1 else 1
        share = _SECONDS_PER_THREAD / max(stages[0].seconds, _SECONDS_PER_THREAD)
        self.grain = math.ceil(self.extent * share)

    def __call__(self, feeds: Arrays, outputs: Arrays, begin: int, end: int) -> None:
        self._function((*feeds, *self._constants, *outputs), self._table, begin, end)


class _StagedLaunch(_PlainLaunch):
    """For a kernel that needs scratch memory, or that can fail."""

    def __call__(self, feeds: Arrays, outputs: Arrays, begin: int, end: int) -> None:
        if begin >= end:
            return
        planned, faults = self._binding.schedule, self._binding.faults
        flags = [np.zeros(1, bool) for _ in faults]
        buffers: list[NDArray[Any] | None] = [*feeds, *self._constants, *outputs, *flags]
        buffers += [None] * planned.scratch_slots
        for function, stage in zip(self._binary.stages, planned.stages, strict=True):
            for slot, elements, dtype in stage.fills:
                buffers[slot] = _allocate(elements, dtype)
            units = (0, stage.units) if self.extent == 1 else (begin, end)
            function(tuple(buffers), self._table, *units)
            for slot in stage.frees:
                buffers[slot] = None
        for flag, message in zip(flags, faults, strict=True):
            if flag[0]:
                raise LaunchError(message)


def _allocate(elements: int, dtype: str) -> NDArray[Any]:
    try:
        return np.empty(elements, dtype)
    except MemoryError:
        raise LaunchError(f"there is no memory for {elements:,} values of {dtype}") from None


def evaluate(value: Value, inputs: Arrays) -> NDArray[Any]:
    """Compute a value here and now, for a shape that depends on it."""
    planned = schedule([(value, None)], len(inputs))
    launch = NativeTask(planned.program).bind(Layout((value.shape,), detail=Binding(planned)))
    result = _allocate(value.size, value.dtype)
    launch([np.require(array, None, ["C", "A"]) for array in inputs], [result], 0, launch.extent)
    return result
