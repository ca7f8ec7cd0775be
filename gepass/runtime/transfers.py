"""The steps that move values between memories, and what `keep` changes about them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from gepass.engines.executable import Value
from gepass.ir import Tensor
from gepass.lowering import steps
from gepass.lowering.failures import failure
from gepass.lowering.steps import Block, Buffer
from gepass.partition.copies import Use
from gepass.runtime.containers import size_of
from gepass.runtime.frame import Frame, Instruction
from gepass.runtime.memories import Memory, is_plain
from gepass.runtime.resident import DeviceArray


def copier(step: steps.Copy, source: Memory, target: Memory, *, once: bool) -> Instruction:
    """What is copied `once`, in Init, serves runs that keep it and runs that do not."""
    tensor, origin, slots = step.source.tensor, step.source.slot, [step.target.slot]
    returned, use = step.target.returned, step.target.use
    keepable = returned and not once and is_plain(tensor)

    def instruction(frame: Frame) -> None:
        value, given = frame.values[origin], frame.resident.get(tensor)
        if given is not None and tensor.is_input and given._is_in(target):
            frame.hold(slots, [given._value], [0])
            return
        kept = keepable and tensor.name in frame.keep
        if kept:
            frame.resident[tensor] = DeviceArray(value, tensor, source)
        try:
            # An observer compares the feeds' values, whether the kernel reads them or not.
            if use is Use.VALUES or (returned and not kept) or frame.observer:
                value = target.copy_from(source, value, tensor)
                frame.hold(slots, [value], [size_of(value)])
            elif use is Use.SHAPE:
                frame.hold(slots, [target.placeholder(value.shape, tensor)], [0])
        except Exception as error:
            what = f'"{tensor.name}" could not be copied from {source.name} to {target.name}'
            raise failure(what, error) from error

    def between_arrays(frame: Frame) -> None:
        """The same, with less Python: a decoder on a stand-in makes hundreds for each token."""
        value = frame.values[origin]
        if type(value) is not np.ndarray or frame.resident or frame.keep:
            instruction(frame)
            return
        try:
            frame.hold(slots, (copy(value),), (value.nbytes,))
            traffic.bytes += value.nbytes
        except MemoryError:
            instruction(frame)

    copy, traffic = target.pool.copy, target.traffic
    plain = source.device is target.device is None and is_plain(tensor)
    return between_arrays if plain and (use is Use.VALUES or returned) else instruction


class ResidentInputs:
    """Brings an input that is on a device to the host, as far as other memories read it."""

    def __init__(self, root: Block, memory: Callable[[str], Memory]) -> None:
        self._memory = memory
        self._ports = {buffer.tensor: (at, buffer) for at, buffer in enumerate(root.inputs)}
        self._copies: defaultdict[Tensor, list[Buffer]] = defaultdict(list)
        for step in root.start:
            if isinstance(step, steps.Copy):
                self._copies[step.target.tensor].append(step.target)

    def fetch(self, frame: Frame, inputs: list[Value]) -> None:
        for tensor, given in frame.resident.items():
            position, port = self._ports[tensor]
            host = self._memory(port.memory)
            others: Sequence[Buffer] = [
                port,
                *[b for b in self._copies[tensor] if not given._is_in(self._memory(b.memory))],
            ]
            use = max([buffer.use for buffer in others])
            if use is Use.VALUES or (port.returned and tensor.name not in frame.keep):
                inputs[position] = given._to_host(host)
            elif use is Use.SHAPE:
                inputs[position] = host.placeholder(given.shape, tensor)
