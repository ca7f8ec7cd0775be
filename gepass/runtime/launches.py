"""The steps of one kernel, as closures. They run for every launch, so they do little else."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from functools import partial
from time import perf_counter
from typing import cast

import numpy as np

from gepass.diagnostics import LaunchError, counted
from gepass.engines.tasks import BufferTask, ShapeFunction, Task, Value
from gepass.ir import Tensor
from gepass.lowering import steps
from gepass.lowering.failures import kernel_failure
from gepass.runtime.bins import Shapes
from gepass.runtime.containers import Array, numpy_dtype, size_of
from gepass.runtime.frame import Action, Frame, Stopped
from gepass.runtime.selector import Fit, Selector
from gepass.runtime.slices import launch_in_slices, spread
from gepass.runtime.streams import off_the_main_thread

_PLAIN = 0x101
"""NumPy's flags for C-contiguous and aligned."""


def infer_shape(step: steps.InferShape, selector: Selector) -> Action:
    function, kernel, known = step.function, step.kernel, selector.fits
    assert function is not None, "only GE graphs have none"
    ports = [(b.slot, numpy_dtype(b.tensor.dtype), b.tensor) for b in step.feeds]
    value_feeds = function.value_feeds
    ndarray = np.ndarray

    def action(frame: Frame) -> None:
        values = frame.values
        feeds = []
        key: list[Hashable] = []
        try:
            for slot, dtype, tensor in ports:
                feed = values[slot]
                if (
                    type(feed) is not ndarray
                    or feed.dtype is not dtype
                    or feed.flags.num & _PLAIN != _PLAIN
                ):
                    feed = _plain(feed, tensor)
                feeds.append(feed)
                key.append(feed.shape)
            for position in value_feeds:
                key.append(feeds[position].tobytes())
            fit = known.get(tuple(key)) or selector.remember(tuple(key), lay_out(function, feeds))
        except Exception as error:
            raise kernel_failure(kernel, "cannot take its inputs", error) from error
        frame.feeds = feeds
        frame.fit = fit

    return action


def _plain(value: Value, tensor: Tensor) -> Array:
    """What machine code can safely read. A wrong type would take it out of bounds."""
    expected = numpy_dtype(tensor.dtype)
    if not isinstance(value, np.ndarray | np.generic):
        raise LaunchError(f'"{tensor.name}" arrived as a {type(value).__name__}, not an array')
    if value.dtype.newbyteorder("=") != expected:
        raise LaunchError(f'"{tensor.name}" arrived as {value.dtype}, not {tensor.dtype}')
    return np.require(value, expected, ["C", "A", "E"])


def lay_out(function: ShapeFunction, feeds: Sequence[Array]) -> Fit:
    layout = function(feeds)
    logical = tuple(feed.shape for feed in feeds)
    return Fit(Shapes(logical, layout.storage_shapes, layout.variant), layout)


def calculate_sizes(step: steps.CalcTensorSize) -> Action:
    def action(frame: Frame) -> None:
        fit = frame.fit
        if fit.sizes is None:
            assert fit.layout is not None
            try:
                pairs = zip(step.functions, fit.layout.output_shapes, strict=True)
                fit.sizes = [size_for(shape) or 0 for size_for, shape in pairs]
            except Exception as error:
                raise kernel_failure(step.kernel, "cannot size its outputs", error) from error

    return action


def allocate(step: steps.Alloc) -> Action:
    ports = [
        (position, buffer.slot, numpy_dtype(buffer.tensor.dtype), allocator)
        for position, (buffer, allocator) in enumerate(
            zip(step.outputs, step.functions, strict=True)
        )
    ]

    def action(frame: Frame) -> None:
        fit = frame.fit
        assert fit.layout is not None and fit.sizes is not None
        shapes, sizes = fit.layout.output_shapes, fit.sizes
        outputs = []
        try:
            for position, slot, dtype, allocator in ports:
                shape, size = shapes[position], sizes[position]
                array = allocator(frame.pool, shape, size)
                if array.shape != shape or array.dtype != dtype or not array.flags.carray:
                    raise LaunchError(f"the allocator gave no plain {dtype} array of shape {shape}")
                frame.hold(slot, array, size)
                outputs.append(array)
        except Exception as error:
            raise kernel_failure(step.kernel, "cannot allocate its outputs", error) from error
        frame.outputs = outputs

    return action


def select_for_layout(selector: Selector) -> Action:
    acquire = selector.acquire

    def action(frame: Frame) -> None:
        if frame.failures:
            raise Stopped
        frame.binary = acquire(frame.fit)

    return action


def select_for_feeds(step: steps.SelectBin, selector: Selector) -> Action:
    slots = [buffer.slot for buffer in step.feeds]
    acquire, known = selector.acquire, selector.fits
    only = Fit(Shapes(())) if selector.policy is None else None

    def action(frame: Frame) -> None:
        if frame.failures:
            raise Stopped
        values = frame.values
        frame.feeds = feeds = [values[slot] for slot in slots]
        fit = only
        if fit is None:
            key = tuple([getattr(feed, "shape", None) for feed in feeds])
            fit = known.get(key) or selector.remember(key, Fit(Shapes(key)))
        frame.binary = acquire(fit)

    return action


def launch_into_buffers(selector: Selector, threads: int) -> Action:
    kernel, release = selector.kernel, selector.release

    def action(frame: Frame) -> None:
        binary, fit, observer = frame.binary, frame.fit, frame.observer
        feeds, outputs = frame.feeds, frame.outputs
        frame.feeds = frame.outputs = ()
        try:
            bound = fit.bound
            if bound is None or bound[0] is not binary:
                assert fit.layout is not None
                bound = fit.bound = binary, cast("BufferTask", binary.task).bind(fit.layout)
            launch = bound[1]
            started = perf_counter() if observer else 0.0
            extent = launch.extent
            if threads > 1 and extent >= 2 * launch.grain and binary.slice_axes:
                spread(partial(launch, feeds, outputs), extent, launch.grain, threads)
            else:
                launch(feeds, outputs, 0, extent)
        except Exception as error:
            raise kernel_failure(kernel, "failed", error) from error
        finally:
            release(binary)
        if observer:
            observer(kernel, feeds, outputs, perf_counter() - started)

    return action


def launch_task(selector: Selector, threads: int) -> Action:
    from gepass.targets.onnx.traits import may_never_end  # Planning a GE graph loads no ONNX.

    kernel, release = selector.kernel, selector.release
    count = len(kernel.outputs)
    loops = any(map(may_never_end, kernel.members))

    def action(frame: Frame) -> None:
        binary, feeds, observer = frame.binary, frame.feeds, frame.observer
        frame.feeds = ()
        task = cast("Task", binary.task)
        started = perf_counter() if observer else 0.0
        try:
            if loops:
                outputs = _launch_stoppably(task, feeds, frame)
            elif binary.slice_axes and threads > 1:
                outputs = launch_in_slices(task, feeds, binary.slice_axes, threads)
            else:
                outputs = task.launch(feeds)
            if not isinstance(outputs, (list, tuple)) or len(outputs) != count:
                raise LaunchError(f"its task gave no list of {counted(count, 'value')}")
        except Exception as error:
            raise kernel_failure(kernel, "failed", error) from error
        finally:
            release(binary)
        frame.outputs = outputs
        if observer:
            observer(kernel, feeds, outputs, perf_counter() - started)

    return off_the_main_thread(action) if loops else action


def _launch_stoppably(task: Task, feeds: Sequence[Value], frame: Frame) -> Sequence[Value]:
    with ExitStack() as registered:

        def on_stop(stop: Callable[[], None]) -> None:
            frame.stoppers.append(stop)
            registered.callback(frame.stoppers.remove, stop)
            if frame.failures:
                stop()

        return task.launch_stoppably(feeds, on_stop)


def adopt(step: steps.Adopt) -> Action:
    ports = list(enumerate(buffer.slot for buffer in step.outputs))
    ndarray = np.ndarray

    def action(frame: Frame) -> None:
        outputs, frame.outputs = frame.outputs, ()
        for position, slot in ports:
            value = outputs[position]
            if type(value) is ndarray:
                frame.hold(slot, value, value.nbytes)
            else:
                value = np.asarray(value) if isinstance(value, np.generic) else value
                frame.hold(slot, value, size_of(value))

    return action
