"""Rule files that decide where a neural network's ops run, and what is fused.

The names in `__all__`, and `gepass.backend`, are the public API. Everything else is private.
"""

import importlib as _importlib
import os as _os
import typing as _typing

# ONNX Runtime reads this when it is imported.
_os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "CompiledPlan",
    "Device",
    "DeviceArray",
    "Engine",
    "Generators",
    "GepassError",
    "Graph",
    "InferenceSession",
    "Kernel",
    "Node",
    "OpInfo",
    "Plan",
    "ReassignPass",
    "Support",
    "Task",
    "Tensor",
    "compile",
    "install",
]

if _typing.TYPE_CHECKING:
    from gepass.api import CompiledPlan, compile
    from gepass.drop_in.installing import install
    from gepass.drop_in.session import InferenceSession
    from gepass.engines.devices import Device
    from gepass.engines.interface import Engine, OpInfo, Support
    from gepass.engines.tasks import Task
    from gepass.ir import Graph, Kernel, Node, Plan, Tensor
    from gepass.lowering import Generators
    from gepass.planner.custom import ReassignPass
    from gepass.runtime.resident import DeviceArray
    from gepass.support.diagnostics import GepassError
else:
    # Imported at first use, so that `gepass check` and `--help` start at once.
    _HOMES = {
        "api": ("CompiledPlan", "compile"),
        "support.diagnostics": ("GepassError",),
        "drop_in.installing": ("install",),
        "drop_in.session": ("InferenceSession",),
        "engines.devices": ("Device",),
        "runtime.resident": ("DeviceArray",),
        "engines.interface": ("Engine", "OpInfo", "Support"),
        "engines.tasks": ("Task",),
        "ir": ("Graph", "Kernel", "Node", "Plan", "Tensor"),
        "lowering": ("Generators",),
        "planner.custom": ("ReassignPass",),
    }

    def __getattr__(name):
        if name == "backend":
            return _importlib.import_module("gepass.backend")
        for home, names in _HOMES.items():
            if name in names:
                with _importlib.import_module("gepass.support.collector").collector_paused():
                    return getattr(_importlib.import_module(f"gepass.{home}"), name)
        raise AttributeError(f"module 'gepass' has no attribute {name!r}")

    def __dir__():
        return __all__
