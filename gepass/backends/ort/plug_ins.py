"""Providers that ONNX Runtime loads from libraries: an installed package's, or one by path."""

from __future__ import annotations

import importlib
import os
import threading
from typing import Any

import onnxruntime

from gepass.backends.ort.messages import captured_log, plain_message

_registered: set[str] = set()
_lock = threading.Lock()


class UnavailableError(Exception):
    """Why a provider cannot start here."""


def register_package(package: str) -> None:
    try:
        path = importlib.import_module(package).get_library_path()
    except Exception as error:
        raise UnavailableError(f"{package} has no library: {error}") from None
    register_library(str(path))


def register_library(path: str) -> None:
    """Once for each file, whether gepass or its caller was first."""
    path = os.path.realpath(path)
    with _lock:
        if path in _registered or any(library_of(d) == path for d in plug_in_devices()):
            return
        try:
            with captured_log():
                onnxruntime.register_execution_provider_library(f"gepass{len(_registered)}", path)
        except Exception as error:  # Its errors share no base class.
            raise UnavailableError(plain_message(str(error))) from None
        _registered.add(path)


def plug_in_devices(provider: str | None = None) -> list[Any]:
    """The `OrtEpDevice`s of the libraries that are registered, in ONNX Runtime's order."""
    devices = filter(library_of, onnxruntime.get_ep_devices())
    return [device for device in devices if provider in (None, device.ep_name)]


def library_of(device: Any) -> str | None:
    path = device.ep_metadata.get("library_path")
    return os.path.realpath(path) if path else None


def describe(device: Any) -> str:
    """Such as `GPU, NVIDIA`."""
    hardware = device.device
    name = hardware.metadata.get("Description") or hardware.vendor
    return ", ".join(filter(None, [hardware.type.name, name]))
