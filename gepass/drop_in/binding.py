"""I/O binding: inputs and outputs as `OrtValue`s, on the host or on a device."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from onnxruntime.capi import _pybind_state as native
from onnxruntime.capi import onnxruntime_inference_collection as stock

from gepass.api import CompiledPlan
from gepass.backends.ort.conversion import to_ort_value
from gepass.backends.ort.device import DeviceTensor, OrtDevice
from gepass.drop_in.errors import also, cannot_honour
from gepass.drop_in.options import idle_probe
from gepass.engines.executable import Value
from gepass.ir import Tensor
from gepass.runtime.appending import shared_with
from gepass.runtime.memories import Memory
from gepass.runtime.resident import DeviceArray
from gepass.support.diagnostics import InputError, LaunchError, did_you_mean
from gepass.targets.onnx.types import DTYPE_CODES

Run = Callable[[Mapping[str, Value], Collection[str]], Mapping[str, Value]]
"""From the feeds, and the outputs to keep, to all outputs."""
_HOST = "cpu"


def _mistake(message: str, hint: str | None = None) -> Exception:
    """Stock's binding raises a `RuntimeError` for every one."""
    return also(InputError(message, hint=hint), RuntimeError)


def on_host(value: stock.OrtValue) -> bool:
    return bool(value.device_name() == _HOST)


def host_array(value: stock.OrtValue) -> Value:
    """A view, where the value is an array of numbers on the host."""
    array = value.numpy()
    if not on_host(value) or not isinstance(array, np.ndarray) or array.dtype == object:
        return array
    if array.size == 0 or array.ctypes.data == value.data_ptr():
        return array
    memory: Any = (ctypes.c_char * array.nbytes).from_address(value.data_ptr())
    memory.owner = value
    return np.ndarray(array.shape, array.dtype, memory)


def _at_address(device: Any, element_type: Any, shape: Any, address: int) -> stock.OrtValue:
    """Only a binding of stock's can make a value of a raw pointer."""
    binding = native.SessionIOBinding(idle_probe())
    binding.bind_output("probe", device, element_type, shape, address)
    return stock.OrtValue(binding.get_outputs()[0])


def _device(kind: str, number: int) -> Any:
    return stock.OrtDevice.make(kind, number)._get_c_device()


class IOBinding(stock.IOBinding):  # type: ignore[misc]
    """What `io_binding()` gives. It is a subclass only so that `isinstance` checks pass."""

    def __new__(cls, session: Any) -> Any:
        is_ours = getattr(session, "_takes_own_binding", False)
        return super().__new__(cls) if is_ours else stock.IOBinding(session)

    def __init__(self, session: Any) -> None:
        self.session = session
        graph = session.plan._plan.graph
        self._ports = {tensor.name: tensor for tensor in graph.inputs}
        self._output_names = [tensor.name for tensor in graph.outputs]
        self._inputs: dict[str, Value] = {}
        self._targets: dict[str, stock.OrtValue | tuple[str, int]] = {}
        """A buffer to fill, or the device on which to make one."""
        self._outputs: dict[str, stock.OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[self._known(name, self._ports, "input")] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: stock.OrtValue) -> None:
        self._inputs[self._known(name, self._ports, "input")] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Any,
        buffer_ptr: int,
    ) -> None:
        value = _at_address(_device(device_type, device_id), element_type, shape, buffer_ptr)
        self.bind_ortvalue_input(name, value)

    def bind_output(
        self,
        name: str,
        device_type: str = _HOST,
        device_id: int = 0,
        element_type: Any = None,
        shape: Any = None,
        buffer_ptr: int | None = None,
    ) -> None:
        device = _device(device_type, device_id)
        if buffer_ptr is None:
            self._targets[self._known(name, self._output_names, "output")] = device_type, device_id
            self._outputs.pop(name, None)
        elif element_type is None or shape is None:
            message = "an output with a `buffer_ptr` needs its `element_type` and `shape`"
            raise also(InputError(message), ValueError)
        else:
            self.bind_ortvalue_output(name, _at_address(device, element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: stock.OrtValue) -> None:
        self._known(name, self._output_names, "output")
        self._targets[name] = self._outputs[name] = ortvalue

    def get_outputs(self) -> list[stock.OrtValue]:
        """In the order in which they were bound."""
        if missing := [name for name in self._targets if name not in self._outputs]:
            raise _mistake(f'the output "{missing[0]}" has no value before a run')
        return [self._outputs[name] for name in self._targets]

    def get_outputs_as_ortvaluevector(self) -> Any:
        vector = native.OrtValueVector()
        for value in self.get_outputs():
            vector.push_back(value._ortvalue)
        return vector

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [np.array(value.numpy()) for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs = {}

    def clear_binding_outputs(self) -> None:
        self._targets, self._outputs = {}, {}

    def synchronize_inputs(self) -> None:
        """Nothing is left to wait for: binding copies nothing."""

    def synchronize_outputs(self) -> None:
        """Nothing is left to wait for: each kernel's session ends its run by waiting."""

    def _known(self, name: str, names: Collection[str], kind: str) -> str:
        if name not in names:
            raise _mistake(f'the model has no {kind} "{name}"', did_you_mean(str(name), names))
        return name

    def _execute(self, run: Run, plan: CompiledPlan | None) -> None:
        """Without a `plan`, every value goes through the host."""
        if not self._targets:
            raise _mistake("no output is bound")
        memories = plan._executor.sessions.memories() if plan else []
        memory = next((m for m in memories if isinstance(m.device, OrtDevice)), None)
        buffers = {n: t for n, t in self._targets.items() if isinstance(t, stock.OrtValue)}
        shared = {_extent(value): name for name, value in buffers.items()} if plan else {}
        feeds = {
            name: _feed(value, self._ports[name], memory, shared.get(_extent(value)))
            for name, value in self._inputs.items()
        }
        keep = {shared.get(_extent(value), "") for value in self._inputs.values()} - {""}
        for name, target in self._targets.items():
            if (target[0].lower() if isinstance(target, tuple) else target.device_name()) != _HOST:
                keep.add(name)
        results = run(feeds, keep)
        for name, target in self._targets.items():
            if isinstance(target, tuple):
                self._outputs[name] = _made(results[name], target[0], target[1], memory)
            else:
                _fill(target, results[name], name)


def _extent(value: Value) -> object:
    """Equal for two values that are the same memory."""
    if isinstance(value, np.ndarray) and value.flags.c_contiguous and value.size:
        return _HOST, value.ctypes.data, value.shape
    if isinstance(value, stock.OrtValue) and value.is_tensor() and 0 not in value.shape():
        return value.device_name(), value.data_ptr(), tuple(value.shape())
    return id(value)


def _feed(value: Value, tensor: Tensor, memory: Memory | None, output: str | None) -> Value:
    if isinstance(value, stock.OrtValue) and not on_host(value) and memory is not None:
        assert isinstance(memory.device, OrtDevice)
        if _has_type(value, tensor.dtype):
            held = memory.device.adopt(value._ortvalue)
            held.shared_output = output
            return DeviceArray(held, tensor, memory)
    if isinstance(value, stock.OrtValue):
        value, output = host_array(value), output if on_host(value) else None
    return shared_with(value, output) if output else value


def _held(value: Value) -> Value:
    """A value of ONNX Runtime's, if it is on a device of its, and else an array."""
    if isinstance(value, DeviceArray):
        return value._value.value if type(value._value) is DeviceTensor else value.numpy()
    if not isinstance(value, np.ndarray) or value.dtype == object:
        raise cannot_honour("bound outputs that are strings, sequences or maps", "use `run`")
    return value


def _made(result: Value, kind: str, number: int, memory: Memory | None) -> stock.OrtValue:
    value = _held(result)
    if isinstance(value, np.ndarray) and kind.lower() != _HOST:
        if memory is None or memory.device is None:
            return stock.OrtValue.ortvalue_from_numpy(value, kind, number)
        uploaded = memory.device.upload(value)
        memory.traffic.bytes += value.nbytes
        value = getattr(uploaded, "value", value)
    if isinstance(value, np.ndarray):
        return to_ort_value(np.require(value, None, ["C", "A", "W"]))
    return stock.OrtValue(value)


def _fill(buffer: stock.OrtValue, result: Value, name: str) -> None:
    value = _held(result)
    if tuple(buffer.shape()) != result.shape or not _has_type(buffer, result.dtype):
        message = (
            f'the output "{name}" is {result.dtype}{list(result.shape)}, and the buffer that is '
            f"bound to it is {buffer.data_type()}{buffer.shape()}"
        )
        raise also(LaunchError(message), RuntimeError)
    is_array = isinstance(value, np.ndarray)
    if buffer.data_ptr() == (value.ctypes.data if is_array else value.data_ptr()):
        return
    if on_host(buffer):
        host_array(buffer)[...] = value if is_array else result.numpy()
    else:
        buffer._ortvalue.update_inplace(np.ascontiguousarray(value) if is_array else value)


def _has_type(value: stock.OrtValue, dtype: object) -> bool:
    return bool(value.element_type() == DTYPE_CODES.get(str(dtype)))
