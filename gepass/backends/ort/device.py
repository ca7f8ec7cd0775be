"""A provider's memory, and sessions that leave their values in it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from onnxruntime import OrtValue, RunOptions
from onnxruntime.capi import _pybind_state as native

from gepass.backends.ort.guard import Guard, guard_of
from gepass.backends.ort.providers import HOST_PORT, DeviceAddress, Provider
from gepass.backends.ort.session import RefusedError, Session
from gepass.engines.devices import Device
from gepass.engines.executable import Sizes, Value

_PLAIN_KINDS = "biuf"
"""NumPy's own numbers. Strings, and types such as bfloat16, stay on the host."""
_SHAPE_BYTES = 512


class DeviceTensor:
    shared_output: str | None = None

    def __init__(self, value: Any, guard: Guard, on_host: Value = None) -> None:
        self.shape: Sizes = tuple(value.shape())
        self.nbytes: int = value.tensor_size_in_bytes()
        self.value = value
        self.on_host = on_host
        """A copy of what may be a shape, which sessions read on the host."""
        guard.keep(self, value)


class OrtDevice(Device):
    """What a provider itself leaves on the host, such as a shape, stays a NumPy array."""

    def __init__(self, address: DeviceAddress, guard: Guard) -> None:
        self.address = address
        self._native = address.native()
        self._guard = guard

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OrtDevice) and self.address == other.address

    def __hash__(self) -> int:
        return hash(self.address)

    def allocate(self, shape: Sizes, dtype: np.dtype[Any]) -> Value:
        if not self._makes(dtype):
            return np.empty(shape, dtype)
        return self._guard.call(
            self._made, native.OrtValue.ortvalue_from_shape_and_type, shape, dtype
        )

    def upload(self, array: Value) -> Value:
        if not self._makes(array.dtype):
            return array
        array = np.require(array, array.dtype.newbyteorder("="), ["C", "A"])
        tensor = self._guard.call(self._made, native.OrtValue.ortvalue_from_numpy, array)
        if array.nbytes <= _SHAPE_BYTES:
            tensor.on_host = array.copy()
        return tensor

    def download(self, value: Value) -> Value:
        return self._guard.call(value.value.numpy) if type(value) is DeviceTensor else value

    def adopt(self, value: Any) -> DeviceTensor:
        """A value of the caller's that is on this device already."""
        return DeviceTensor(value, self._guard)

    def _made(self, make: Callable[..., Any], *arguments: Any) -> DeviceTensor:
        return DeviceTensor(make(*arguments, self._native), self._guard)

    def _makes(self, dtype: np.dtype[Any]) -> bool:
        """Other values stay on the host, and a session that needs them copies them itself."""
        plain = dtype.kind in _PLAIN_KINDS and dtype.type.__module__ == "numpy"
        return plain and self.address.allocates


class DeviceSession:
    """A session of a provider other than the CPU's. Each feed may be on the host or the device."""

    def __init__(
        self,
        open_session: Callable[[], Session],
        provider: Provider,
        device: OrtDevice | None,
        count: Callable[[int], None],
    ) -> None:
        """Outputs stay on `device`. `count` is told the bytes that a run itself transfers."""
        self._guard = guard_of(provider.name)
        self._count = count
        self._session = session = self._guard.call(open_session)
        self._guard.keep(self, session)
        ports = zip(session.native.inputs_meta, session.native.input_meminfos, strict=True)
        self._device_inputs = {port.name for port, memory in ports if memory.name != HOST_PORT}
        self._on_device = [memory.name != HOST_PORT for memory in session.native.output_meminfos]
        self._targets = None
        if device is not None and session.has_plain_ports:
            host = native.OrtDevice(native.OrtDevice.cpu(), native.OrtDevice.default_memory(), 0)
            self._targets = [device.address.native() if on else host for on in self._on_device]

    def run(self, feeds: dict[str, Value], options: RunOptions | None = None) -> list[Value]:
        return self._guard.call(self._run, feeds, options)

    def _run(self, feeds: dict[str, Value], options: RunOptions | None) -> list[Value]:
        for name, feed in feeds.items():
            on_device, wanted = type(feed) is DeviceTensor, name in self._device_inputs
            if on_device and not wanted and feed.on_host is not None:
                feeds[name] = feed.on_host
            elif on_device != wanted:
                self._count(getattr(feed, "nbytes", 0))
        if self._targets is not None:
            try:
                return self._run_bound(feeds, self._targets, options)
            except Exception as error:
                raise RefusedError(error) from None
        given = {k: OrtValue(v.value) if type(v) is DeviceTensor else v for k, v in feeds.items()}
        results = self._session.run(given, options)
        made = zip(results, self._on_device, strict=True)
        self._count(sum(getattr(value, "nbytes", 0) for value, on_device in made if on_device))
        return results

    def _run_bound(
        self, feeds: dict[str, Value], targets: list[Any], options: RunOptions | None
    ) -> list[Value]:
        binding = native.SessionIOBinding(self._session.native)
        borrowed = []  # The binding keeps no array alive.
        for name, feed in feeds.items():
            if type(feed) is DeviceTensor:
                binding.bind_ortvalue_input(name, feed.value)
            else:
                borrowed.append(OrtValue.ortvalue_from_numpy(np.require(feed, None, ["C", "A"])))
                binding.bind_ortvalue_input(name, borrowed[-1]._ortvalue)
        shared = {f.shared_output: f for f in feeds.values() if type(f) is DeviceTensor}
        for name, target in zip(self._session.outputs, targets, strict=True):
            if name in shared:
                binding.bind_ortvalue_output(name, shared[name].value)
            else:
                binding.bind_output(name, target)
        try:
            self._session.native.run_with_iobinding(binding, options)
            made = binding.get_outputs()
            return [
                shared.get(name)
                or (DeviceTensor(made[at], self._guard) if on else made[at].numpy().copy())
                for at, (name, on) in enumerate(
                    zip(self._session.outputs, self._on_device, strict=True)
                )
            ]
        finally:
            # Each output keeps the binding alive, and would keep all its other values with it.
            binding.clear_binding_inputs()
            binding.clear_binding_outputs()
