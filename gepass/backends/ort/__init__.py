"""The `ort` backend: ONNX Runtime, with any execution provider."""

from gepass.ir import EngineSpec
from gepass.ir.plan import HOST_MEMORY

OPTIONS: dict[str, type] = {
    "provider": str,
    "provider_options": dict,
    "session_options": dict,
    "provider_library": str,
    "device": int,
    "custom_op_libraries": list,
}
CALLER_OPTIONS = "caller's options"
"""Gives a copy of an `InferenceSession`'s options. No rule can set it: it is not in `OPTIONS`."""
PREFERRED = "preferred"
"""Another: the caller listed its provider, so it keeps its nodes at whatever precision."""
DEFAULT_PROVIDER = "CPUExecutionProvider"


def ort_provider(spec: EngineSpec) -> str | None:
    """None for an engine of another backend."""
    return spec.options.get("provider", DEFAULT_PROVIDER) if spec.backend == "ort" else None


def stands_in(spec: EngineSpec) -> bool:
    """Whether the CPU plays a device: it has a memory of its own, or an op table."""
    is_device = spec.memory != HOST_MEMORY or spec.has_op_table
    return is_device and ort_provider(spec) == DEFAULT_PROVIDER
