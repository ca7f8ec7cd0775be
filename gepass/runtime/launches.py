"""A Launch step, as a closure. It runs for every launch, so it does little else."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from itertools import repeat
from operator import call
from time import perf_counter

import numpy as np

from gepass.engines.executable import LaunchFunction, OnStop, Value
from gepass.engines.workers import interruptibly
from gepass.ir import Tensor
from gepass.lowering import steps
from gepass.lowering.failures import kernel_failure
from gepass.runtime.containers import Array, numpy_dtype, size_of
from gepass.runtime.frame import Cancelled, Frame, Instruction
from gepass.runtime.memories import Memory
from gepass.runtime.selector import Selector
from gepass.support.diagnostics import LaunchError

_PLAIN = 0x101
"""NumPy's flags for C-contiguous and aligned."""


def launcher(
    step: steps.Launch, selector: Selector, memory: Memory, strided: Collection[Tensor] = ()
) -> Instruction:
    """The values of `strided` may be views of a room."""
    from gepass.targets.onnx.traits import may_never_end  # Planning a GE graph loads no ONNX.

    kernel, select, ndarray = step.kernel, selector.select, np.ndarray
    feed_slots = [buffer.slot for buffer in step.feeds]
    output_slots = [buffer.slot for buffer in step.outputs]
    allocators = step.allocation.allocators if step.allocation else ()
    # The model's own inputs were checked when the run began.
    unchecked = [
        (position, numpy_dtype(tensor.dtype), tensor)
        for position, tensor in enumerate(kernel.feeds)
        if tensor in strided
        or (step.allocation and not (tensor.is_input and tensor.graph.owner is None))
    ]
    pool = memory.pool
    pools, workspaces = repeat(pool), pool.workspaces
    endless = any(map(may_never_end, kernel.members))

    def instruction(frame: Frame) -> None:
        if frame.failures:
            raise Cancelled
        values, observer = frame.values, frame.observer
        feeds = [values[slot] for slot in feed_slots]
        for position, dtype, tensor in unchecked:
            feed = feeds[position]
            if (
                type(feed) is not ndarray
                or feed.dtype is not dtype
                or feed.flags.num & _PLAIN != _PLAIN
            ):
                feeds[position] = plain(feed, tensor, step)
        # While this holds the cache entry, the executable stays loaded.
        launch, shapes, sizes, scratch, long, _entry = select(feeds)
        outputs: Sequence[Value] = ()
        workspace = None
        if shapes is not None:
            try:
                outputs = list(map(call, allocators, pools, shapes, sizes))
                frame.hold(output_slots, outputs, sizes)
                if scratch:
                    workspace = pool.take_workspace(scratch)
            except Exception as error:
                raise kernel_failure(kernel, "cannot allocate its outputs", error) from error
        started = perf_counter() if observer else 0.0
        try:
            if long or endless:
                outputs = launch_stoppably(frame, launch, feeds, outputs, workspace)
            else:
                outputs = launch(feeds, outputs, workspace, None)
        except Exception as error:
            raise kernel_failure(kernel, "failed", error) from error
        if observer:
            seconds = perf_counter() - started
            given = list(map(memory.peek, feeds, kernel.feeds))
            observer(kernel, given, list(map(memory.peek, outputs, kernel.outputs)), seconds)
        if workspace is not None:
            workspaces.append(workspace)
        if shapes is None:
            sizes = []
            for value in outputs:
                if type(value) is not ndarray:
                    outputs = [np.asarray(v) if isinstance(v, np.generic) else v for v in outputs]
                    sizes = list(map(size_of, outputs))
                    break
                sizes.append(value.nbytes)
            frame.hold(output_slots, outputs, sizes)

    return instruction


def plain(value: Value, tensor: Tensor, step: steps.Launch) -> Array:
    """What machine code can safely read. A wrong type would take it out of bounds."""
    expected = numpy_dtype(tensor.dtype)
    if not isinstance(value, np.ndarray | np.generic):
        fault = f"a {type(value).__name__}, not an array"
    elif value.dtype.newbyteorder("=") != expected:
        fault = f"{value.dtype}, not {tensor.dtype}"
    else:
        return np.require(value, expected, ["C", "A", "E"])
    error = LaunchError(f'"{tensor.name}" arrived as {fault}')
    raise kernel_failure(step.kernel, "cannot take its inputs", error)


def launch_stoppably(
    frame: Frame,
    launch: LaunchFunction,
    feeds: Sequence[Value],
    outputs: Sequence[Value],
    workspace: Value,
) -> Sequence[Value]:
    """Ctrl-C stops it, and so does a failure on another stream."""

    def work(on_interrupt: OnStop) -> Sequence[Value]:
        with ExitStack() as registered:

            def on_stop(stop: Callable[[], None]) -> None:
                on_interrupt(stop)
                frame.stoppers.append(stop)
                registered.callback(frame.stoppers.remove, stop)
                if frame.failures:
                    stop()

            return launch(feeds, outputs, workspace, on_stop)

    return interruptibly(work)
