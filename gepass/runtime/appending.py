"""Under `keep`, an output that only extends an input is appended to it, and not copied.

A kept array is a read-only view of the start of a `Room`. Only the first run that is fed the
longest view may write after it, so no view ever changes. Any other run copies it to a new room.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np

from gepass.engines.executable import Binding, Executable, Extensions, Sizes, Value
from gepass.lowering import steps
from gepass.runtime.containers import Array
from gepass.runtime.frame import Frame, Instruction
from gepass.runtime.launches import launch_stoppably, plain
from gepass.runtime.pool import Pool
from gepass.runtime.selector import Selector
from gepass.support.diagnostics import LaunchError

_LEAST_SPARE = 64


class Room(np.ndarray[Any, Any]):
    __slots__ = ("declined", "shared_output", "tip")
    shared_output: str | None
    """Set if it is the caller's own buffer, which that output is to overwrite."""
    tip: dict[Sizes, bool]
    """The shape of the longest view, until a run pops it. No two threads can pop it both."""
    declined: bool
    """Whether its kernel could not append, as in a ragged batch. It is then not tried again."""


def is_kept(value: Value) -> TypeGuard[Array]:
    return type(value) is np.ndarray and type(value.base) is Room


def shared_with(array: Array, output: str) -> Array:
    """A feed whose memory a kernel may write that output into."""
    room = _room(array)
    room.shared_output, room.tip[array.shape] = output, True
    return _view(room, array.shape)


def _room(array: Array, *, declined: bool = False) -> Room:
    # NumPy would point a view's `base` past a room that lay on a plain array.
    room = array.view(Room).view(Room)
    room.tip, room.declined, room.shared_output = {}, declined, None
    room.setflags(write=False)
    return room


def _view(room: Room, shape: Sizes) -> Array:
    return np.ndarray(shape, room.dtype, room, 0, room.strides)


def _with_length(shape: Sizes, axis: int, length: int) -> Sizes:
    return (*shape[:axis], length, *shape[axis + 1 :])


class Appender:
    """The instruction of a Launch that has extensions. `copy` is its ordinary one."""

    def __init__(
        self, step: steps.Launch, selector: Selector, pool: Pool, copy: Instruction
    ) -> None:
        self._step, self._selector, self._pool, self._copy = step, selector, pool, copy
        self._feed_slots = [buffer.slot for buffer in step.feeds]
        self._output_slots = [buffer.slot for buffer in step.outputs]
        self._names = [tensor.name for tensor in step.kernel.outputs]

    def __call__(self, frame: Frame) -> None:
        names, keep, values = self._names, frame.keep, frame.values
        extended = tuple([each for each in self._step.extensions if names[each.output] in keep])
        if not extended or not self._append(frame, extended):
            self._copy(frame)
            for _, output, _ in extended:
                array = np.ascontiguousarray(values[self._output_slots[output]])
                frame.extended[names[output]] = _view(_room(array, declined=True), array.shape)

    def _append(self, frame: Frame, extended: Extensions) -> bool:
        feeds = [frame.values[slot] for slot in self._feed_slots]
        rooms: list[Value] = []
        for feed, _, _ in extended:
            room = feeds[feed].base
            if type(room) is Room and room.declined:
                return False
            is_tip = type(room) is Room and room.tip.pop(feeds[feed].shape, False)
            rooms.append(room if is_tip else None)
        for at in set(range(len(feeds))).difference([feed for feed, _, _ in extended]):
            feeds[at] = plain(feeds[at], self._step.kernel.feeds[at], self._step)
        entry = self._selector.entry(feeds)
        try:
            binding = self._bind(entry.executable, feeds, rooms, extended)
            self._launch(frame, binding, feeds, rooms, extended)
        except LaunchError:  # If the inputs are at fault, the ordinary launch says how.
            return False
        return True

    def _bind(
        self, executable: Executable, feeds: list[Value], rooms: list[Value], extended: Extensions
    ) -> Binding:
        """Replaces the rooms that are missing or full. Only a binding can tell which are full."""
        given = rooms.copy()
        for at, (feed, _, axis) in enumerate(extended):
            if given[at] is None:
                shape = _with_length(feeds[feed].shape, axis, feeds[feed].shape[axis] + 1)
                given[at] = np.ndarray(shape, np.uint8, b"\0", 0, (0,) * len(shape))
        binding = executable.bind_in_place(feeds + given, extended)
        shapes, moved = binding.output_shapes or (), False
        for at, (feed, output, axis) in enumerate(extended):
            length = shapes[output][axis]
            is_shared = rooms[at] is not None and rooms[at].shared_output == self._names[output]
            if length <= feeds[feed].shape[axis] and not is_shared:
                raise LaunchError("it would write within a kept array")
            if rooms[at] is None or rooms[at].shape[axis] < length:
                past, moved = feeds[feed], True
                shape = _with_length(past.shape, axis, length + max(length // 2, _LEAST_SPARE))
                array = self._pool.take(shape, past.dtype.name, math.prod(shape) * past.itemsize)
                array[tuple(map(slice, past.shape))] = past
                rooms[at] = _room(array)
        return executable.bind_in_place(feeds + rooms, extended) if moved else binding

    def _launch(
        self,
        frame: Frame,
        binding: Binding,
        feeds: list[Value],
        rooms: Sequence[Room],
        extended: Extensions,
    ) -> None:
        allocation, shapes = self._step.allocation, binding.output_shapes
        assert allocation is not None and shapes is not None
        outputs: list[Value] = [None] * len(shapes)
        sizes = [0] * len(shapes)
        for room, (_, output, _) in zip(rooms, extended, strict=True):
            outputs[output], sizes[output] = _view(room, shapes[output]), room.nbytes
        for at, shape in enumerate(shapes):
            if outputs[at] is None:
                sizes[at] = allocation.sizes[at](shape) or 0
                outputs[at] = allocation.allocators[at](self._pool, shape, sizes[at])
        frame.hold(self._output_slots, outputs, sizes)
        workspace = self._pool.take_workspace(binding.workspace)
        arguments = [*feeds, *rooms], outputs, workspace
        if binding.is_long:
            launch_stoppably(frame, binding.launch, *arguments)
        else:
            binding.launch(*arguments, None)
        self._pool.workspaces.append(workspace)
        self._selector.selections += 1
        for room, (_, output, _) in zip(rooms, extended, strict=True):
            room.tip[shapes[output]] = True
            frame.extended[self._names[output]] = outputs[output]
