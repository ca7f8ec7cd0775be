"""The providers and devices that ONNX Runtime finds here."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from gepass.backends.ort import plug_ins
from gepass.backends.ort.providers import Provider, built_in_providers, start_provider
from gepass.backends.ort.settings import Settings
from gepass.ir import EngineSpec
from gepass.support.diagnostics import GepassError
from gepass.targets.onnx import provider_packages

_NO_DEVICE = {"AzureExecutionProvider"}
"""It calls remote services, and runs no node itself."""


def survey_devices(specs: Iterable[EngineSpec]) -> Iterator[tuple[str, str, str]]:
    """The provider, the `device` option that picks it, and what it is or why it is absent."""
    for name in built_in_providers():
        if name not in _NO_DEVICE:
            yield name, "", _state(start_provider(name, {}), "built in")
    for package, providers, problem in provider_packages.packages():
        try:
            if problem:
                raise plug_ins.UnavailableError(problem)
            plug_ins.register_package(package)
        except plug_ins.UnavailableError as error:
            yield ", ".join(providers) or package, "", f"absent: {error}"
        else:
            unseen = (name for name in providers if not plug_ins.plug_in_devices(name))
            yield from ((name, "", "absent: it finds no device") for name in unseen)
    for spec in specs:
        if spec.backend == "ort" and "provider_library" in spec.options:
            try:
                provider = Settings(spec).provider
            except GepassError:
                yield spec.options["provider_library"], "", "not loaded without --allow-libraries"
            else:
                if provider.absence:
                    yield provider.name, "", _state(provider, "")
    for name in dict.fromkeys(device.ep_name for device in plug_ins.plug_in_devices()):
        for number, device in enumerate(plug_ins.plug_in_devices(name)):
            started = start_provider(name, {}, device=number)
            yield name, str(number), _state(started, plug_ins.describe(device))


def _state(provider: Provider, description: str) -> str:
    if provider.absence:
        return f"absent: {provider.obstacle}"
    return description + (", with a memory of its own" if provider.address else "")
