"""Where each memory's values really are, and the count of what crosses between memories."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from attrs import define, frozen

from gepass.engines.devices import Device
from gepass.engines.executable import LaunchFunction, OnStop, Sizes, Value
from gepass.ir import Kernel, Tensor
from gepass.runtime.containers import map_arrays, numpy_dtype, size_of
from gepass.runtime.pool import Pool


@define
class Traffic:
    bytes: int = 0


def is_plain(tensor: Tensor) -> bool:
    """Only these go onto devices. Strings and containers are on the host in every memory."""
    return not tensor.containers and tensor.dtype not in (None, "string")


@frozen(eq=False)
class Memory:
    name: str
    device: Device | None
    """None if its values are NumPy arrays: the host's, or a stand-in for absent hardware."""
    pool: Pool
    traffic: Traffic

    def copy_from(self, source: Memory, value: Value, tensor: Tensor) -> Value:
        if not is_plain(tensor) or (source.device is None and self.device is None):
            self.traffic.bytes += size_of(value)
            return map_arrays(self.pool.copy, value)
        array = source.peek(value, tensor)
        copy = array if self.device is None else self.device.upload(array)
        if copy is not value:  # A device may leave a value on the host.
            self.traffic.bytes += array.nbytes
        return copy

    def placeholder(self, shape: Sizes, tensor: Tensor) -> Value:
        """A value of which only the shape is read. Its pages are never touched."""
        allocate = np.empty if self.device is None else self.device.allocate
        return allocate(tuple(shape), numpy_dtype(tensor.dtype))

    def upload(self, array: Value, tensor: Tensor) -> Value:
        if self.device is None or not is_plain(tensor):
            return array
        value = self.device.upload(np.asarray(array))
        self.traffic.bytes += 0 if value is array else array.nbytes
        return value

    def download(self, value: Value, tensor: Tensor) -> Value:
        array = self.peek(value, tensor)
        self.traffic.bytes += 0 if array is value else array.nbytes
        return array

    def peek(self, value: Value, tensor: Tensor) -> Value:
        """`download`, uncounted."""
        if self.device is None or not is_plain(tensor):
            return value
        return self.device.download(value)

    def staged(self, kernel: Kernel, launch: LaunchFunction) -> LaunchFunction:
        """A launch on this memory's device, that takes and gives NumPy arrays."""
        tensors = kernel.feeds

        def staged(
            feeds: Sequence[Value], outputs: Sequence[Value], workspace: Value, stop: OnStop | None
        ) -> Sequence[Value]:
            made = launch(list(map(self.upload, feeds, tensors)), outputs, workspace, stop)
            return list(map(self.download, made, kernel.outputs))

        return staged
