"""Turns the steps of a block into closures, once, and runs them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import partial
from operator import methodcaller

import numpy as np

from gepass.diagnostics import LaunchError
from gepass.engines.tasks import Value
from gepass.lowering import steps
from gepass.lowering.failures import describe_kernel
from gepass.lowering.steps import Block, Step
from gepass.runtime import launches
from gepass.runtime.containers import Array, constant_value, lent, map_arrays, size_of
from gepass.runtime.control import Malformed, run_control
from gepass.runtime.frame import Action, Frame, Stopped
from gepass.runtime.pool import SMALLEST_POOLED
from gepass.runtime.sessions import Sessions
from gepass.runtime.streams import MAX_THREADS, run_lanes


class Routine:
    """A block that can be entered, from any number of runs at once."""

    def __init__(self, block: Block, sessions: Sessions) -> None:
        self._block = block
        self._sessions = sessions
        self._inputs = [buffer.slot for buffer in block.inputs]
        self._outputs = [buffer.slot for buffer in block.outputs]
        self._bodies: list[Routine] = []
        self._kept: dict[int, Value] | None = None
        self._initialising = threading.Lock()

    def __call__(self, frame: Frame, inputs: Sequence[Value]) -> list[Value]:
        if frame.failures:
            raise Stopped
        kept = self._kept
        if kept is None:
            kept = self._initialise(frame)
        values = frame.values
        for slot, value in kept.items():
            values[slot] = value
        for slot, value in zip(self._inputs, inputs, strict=True):
            values[slot] = value
        for action in self._start:
            action(frame)
        if len(self._lanes) > 1:
            run_lanes(self._lanes, frame)
        else:
            for action in self._lanes[0]:
                action(frame)
        outputs = [values[slot] for slot in self._outputs]
        for action in self._finish:
            action(frame)
        return outputs

    def deinitialise(self, frame: Frame) -> list[Exception]:
        """Run all of DeInit, whatever fails, and return the failures."""
        failures = [error for body in self._bodies for error in body.deinitialise(frame)]
        for slot, value in (self._kept or {}).items():
            frame.values[slot] = value
        self._kept = None
        for action in self._actions(self._block.deinit):
            try:
                action(frame)
            except Exception as error:
                failures.append(error)
        return failures

    def _initialise(self, frame: Frame) -> dict[int, Value]:
        block = self._block
        with self._initialising:
            if self._kept is not None:
                return self._kept
            for action in self._actions(block.init):
                action(frame)
            kept = {b.slot: map_arrays(lent, frame.values[b.slot]) for b in block.kept}
            for slot in kept:
                frame.free(slot)  # They now belong to the plan, and not to this run.
            self._start, self._finish = self._actions(block.start), self._actions(block.finish)
            self._lanes = [self._actions(lane) for lane in _lanes(block.main)]
            self._kept = kept
            return kept

    def _actions(self, part: Sequence[Step]) -> list[Action]:
        allocated = {step.kernel for step in part if isinstance(step, steps.Alloc)}
        sessions = self._sessions
        actions: list[Action] = []
        for step in part:
            match step:
                case steps.InferShape():
                    actions.append(launches.infer_shape(step, sessions.selector(step.kernel)))
                case steps.CalcTensorSize():
                    actions.append(launches.calculate_sizes(step))
                case steps.Alloc():
                    actions.append(launches.allocate(step))
                case steps.SelectBin() if step.kernel in allocated:
                    actions.append(launches.select_for_layout(sessions.selector(step.kernel)))
                case steps.SelectBin():
                    actions.append(launches.select_for_feeds(step, sessions.selector(step.kernel)))
                case steps.Launch():
                    into_buffers = step.kernel in allocated
                    launch = launches.launch_into_buffers if into_buffers else launches.launch_task
                    actions.append(launch(sessions.selector(step.kernel), sessions.threads))
                case steps.Adopt():
                    actions.append(launches.adopt(step))
                case steps.Control():
                    actions.append(self._control(step))
                case steps.Unload():
                    actions += [_ignoring_frame(partial(sessions.unload, k)) for k in step.kernels]
                case steps.CreateSession():
                    actions.append(_ignoring_frame(partial(sessions.create, step.engine)))
                case steps.DestroySession():
                    actions.append(_ignoring_frame(partial(sessions.destroy, step.engine)))
                case _:
                    actions.append(_frame_action(step))
        return actions

    def _control(self, step: steps.Control) -> Action:
        node = step.kernel.members[0]
        routines = {label: Routine(body, self._sessions) for label, body in step.bodies.items()}
        self._bodies += routines.values()

        def action(frame: Frame) -> None:
            operands = [None if b is None else frame.values[b.slot] for b in step.operands]
            bodies = {label: partial(routine, frame) for label, routine in routines.items()}
            try:
                results = run_control(node, bodies, operands)
            except Malformed as error:
                raise LaunchError(f"{describe_kernel(step.kernel)} failed: {error}") from None
            for buffer, value in zip(step.outputs, results, strict=False):
                if buffer is not None:
                    frame.hold(buffer.slot, value, size_of(value))

        return action


def _lanes(main: Sequence[Step]) -> list[list[Step]]:
    """The steps of each thread."""
    streams = sorted({step.stream for step in main})
    if len(streams) < 2:
        return [list(main)]
    lanes: list[list[Step]] = [[] for _ in streams[:MAX_THREADS]]
    lane_of = {stream: lanes[rank % MAX_THREADS] for rank, stream in enumerate(streams)}
    for step in main:
        lane_of[step.stream].append(step)
    return lanes


def _ignoring_frame(function: Callable[[], None]) -> Action:
    return lambda frame: function()


def _frame_action(step: Step) -> Action:
    match step:
        case steps.Free(buffer=buffer, holders=1):
            return methodcaller("free", buffer.slot)
        case steps.Free(buffer=buffer, holders=holders):
            return methodcaller("release", buffer.slot, holders)
        case steps.Const(buffer=buffer):
            return lambda frame: frame.hold(buffer.slot, constant_value(buffer.tensor), 0)
        case steps.Copy():
            return partial(_copy, step)
        case steps.Send(event=event):
            return lambda frame: frame.signals.send(event)
        case steps.Recv(event=event):
            return lambda frame: frame.signals.receive(event)
    raise AssertionError(step)


def _copy(step: steps.Copy, frame: Frame) -> None:
    def copy(array: Array) -> Array:
        if array.nbytes < SMALLEST_POOLED or array.dtype.hasobject:
            return array.copy()
        target = frame.pool.take(array.shape, array.dtype.name, array.nbytes)
        np.copyto(target, array)
        return target

    value = map_arrays(copy, frame.values[step.source.slot])
    frame.hold(step.target.slot, value, size_of(value))
