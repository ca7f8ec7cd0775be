"""Finds an execution provider, tries whether it starts, and learns where it keeps its values."""

from __future__ import annotations

import os
from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
import onnx.parser
import onnxruntime
from attrs import evolve, field, frozen
from onnxruntime.capi import _pybind_state as native
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession

from gepass.backends.ort import DEFAULT_PROVIDER, plug_ins
from gepass.backends.ort.guard import guard_of
from gepass.backends.ort.messages import captured_log, plain_message
from gepass.backends.ort.plug_ins import UnavailableError
from gepass.support.diagnostics import LaunchError, counted, did_you_mean
from gepass.targets.onnx import provider_packages

HOST_PORT = "Cpu"
"""The name of the memory of a session's input or output that is on the host."""
_EXPORT = "export the plan with `-o` or `--split`"
_TRIAL = """<ir_version: 8, opset_import: ["" : 17]>
    trial (float[4] x) => (float[4] y) { y = Relu(x) }"""


@frozen
class DeviceAddress:
    """ONNX Runtime's name for one device's memory."""

    kind: int
    vendor: int
    number: int
    allocates: bool = True
    """False if only a session can make a value there, as in the builds for WebGPU."""

    def native(self) -> Any:
        return native.OrtDevice(
            self.kind, native.OrtDevice.default_memory(), self.vendor, self.number
        )


@frozen(eq=False)
class Provider:
    name: str
    options: Mapping[str, str] = field(factory=dict)
    plug_in_device: Any = None
    """Its `OrtEpDevice`. None for a provider that is built into ONNX Runtime."""
    address: DeviceAddress | None = None
    """Where its values can stay between sessions. None if only on the host."""
    absence: LaunchError | None = None
    """Why it cannot run here."""
    obstacle: str = ""
    """The same, in a clause that does not name the provider."""

    @property
    def family(self) -> str:
        return family_of(self.name)

    def with_options(self, options: Mapping[str, str]) -> Provider:
        """For one session."""
        return evolve(self, options={**self.options, **options})

    def open(self, model: bytes | os.PathLike[str], options: onnxruntime.SessionOptions) -> Any:
        """The C++ session. The Python one would keep the model's bytes, and check each call."""
        listed = None
        if self.plug_in_device is None:
            listed = [(self.name, dict(self.options))]
        else:
            options.add_provider_for_devices([self.plug_in_device], dict(self.options))
        session = InferenceSession(model, options, listed, enable_fallback=False)
        # A built-in provider that fails is only logged, and the CPU takes its place.
        if listed and self.name not in session.get_providers():
            raise UnavailableError(f"{self.name} failed to start")
        return session._sess


CPU = Provider(DEFAULT_PROVIDER)


def family_of(provider: str) -> str:
    """`OpenVINO` for OpenVINOExecutionProvider.AUTO."""
    return provider.partition(".")[0].removesuffix("ExecutionProvider")


def start_provider(
    name: str, options: Mapping[str, str], library: str | None = None, device: int | None = None
) -> Provider:
    """It raises nothing: a provider that cannot start has an `absence`."""
    provider = Provider(name, options)
    if name == DEFAULT_PROVIDER and not library and not device:
        return provider
    try:
        provider = _located(provider, library, device)
        return guard_of(name).call(_tried, provider)
    except UnavailableError as error:
        absence = LaunchError(f"{name} cannot start: {error}", hint=f"mend that, or {_EXPORT}")
        return evolve(provider, absence=absence, obstacle=str(error))
    except LaunchError as error:
        return evolve(provider, absence=error, obstacle=error.diagnostics[0].message)


def registered_kernels(provider: str) -> list[Any]:
    """A built-in provider's, each with a `domain`, an `op_name` and `type_constraints`."""
    return [kernel for kernel in native.get_all_opkernel_def() if kernel.provider == provider]


def built_in_providers() -> list[str]:
    plugged = {device.ep_name for device in plug_ins.plug_in_devices()}
    known = onnxruntime.get_all_providers()
    return [p for p in onnxruntime.get_available_providers() if p in known and p not in plugged]


def _located(provider: Provider, library: str | None, number: int | None) -> Provider:
    name = provider.name
    if library:
        plug_ins.register_library(library)
    elif name in built_in_providers():
        if number and name == DEFAULT_PROVIDER:
            raise UnavailableError(f"it has no device {number}")
        return provider.with_options({} if number is None else {"device_id": str(number)})
    elif not plug_ins.plug_in_devices(name):
        if package := provider_packages.plug_in_package(name):
            plug_ins.register_package(package)
        else:
            raise _unknown(name)
    devices = plug_ins.plug_in_devices(name)
    if library:
        devices = [d for d in devices if plug_ins.library_of(d) == os.path.realpath(library)]
    if not devices:
        whose = f"{library} offers no device under that name" if library else "it finds no device"
        raise UnavailableError(whose)
    if not 0 <= (number or 0) < len(devices):
        found = counted(len(devices), "device")
        raise UnavailableError(f"it has no device {number}, only {found}, counted from 0")
    return evolve(provider, plug_in_device=devices[number or 0])


def _unknown(name: str) -> LaunchError:
    packages = list(provider_packages.packages())
    present = [*built_in_providers(), *(p for _, providers, _ in packages for p in providers)]
    known = {*present, *onnxruntime.get_all_providers()}
    broken = [f"{package} could not be imported: {why}" for package, _, why in packages if why]
    return LaunchError(
        f"this ONNX Runtime has no {name}",
        notes=[f"it has {', '.join(dict.fromkeys(present))}", *broken],
        hint=(name not in known and did_you_mean(name, known))
        or f"install a build or an `onnxruntime-ep-*` package that has it, or {_EXPORT}",
    )


def _tried(provider: Provider) -> Provider:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    model = onnx.parser.parse_model(_TRIAL).SerializeToString()
    try:
        with captured_log() as logged:
            session = provider.open(model, options)
    except Exception as error:  # Its errors share no base class.
        raised = [] if isinstance(error, UnavailableError) else [plain_message(str(error))]
        said = dict.fromkeys(text.rstrip(".") for text in [*logged, *raised])
        raise UnavailableError(". ".join(said) or "ONNX Runtime gives no reason") from None
    [memory] = session.output_meminfos
    if memory.name == HOST_PORT:
        return provider
    guard_of(provider.name).owner_process = os.getpid()
    if provider.family == "Dml" and not _is_first_adapter(provider):
        return provider  # Python uploads to adapter 0, whichever one a session has.
    # Python is not told what kind of device a memory is on.
    kinds = (native.OrtDevice.gpu(), native.OrtDevice.npu(), native.OrtDevice.dml())
    for kind, allocates in product(kinds, (True, False)):
        address = DeviceAddress(kind, memory.device_vendor_id, memory.device_id, allocates)
        if _holds_values(session, address):
            return evolve(provider, address=address)
    return provider


def _is_first_adapter(provider: Provider) -> bool:
    defaults = {"device_id": "0", "performance_preference": "default", "device_filter": "gpu"}
    chosen = provider.plug_in_device
    return (chosen is None or chosen.ep_options.get("device_id", "0") == "0") and all(
        provider.options.get(key, default).lower() == default for key, default in defaults.items()
    )


def _holds_values(session: Any, address: DeviceAddress) -> bool:
    """Whether a value can be uploaded, left there by a run, and downloaded."""
    try:
        with captured_log():
            binding = native.SessionIOBinding(session)
            given = np.array([1, -2, 3, -4], np.float32)
            if address.allocates:
                x = native.OrtValue.ortvalue_from_numpy(given, address.native())
                binding.bind_ortvalue_input("x", x)
            else:
                binding.bind_input("x", given)
            binding.bind_output("y", address.native())
            session.run_with_iobinding(binding, None)
            return bool(binding.get_outputs()[0].numpy().tolist() == [1, 0, 3, 0])
    except Exception:
        return False
