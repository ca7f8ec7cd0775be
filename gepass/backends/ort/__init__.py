"""The `ort` backend: ONNX Runtime, with any execution provider."""

from attrs import evolve

from gepass.ir import EngineSpec

OPTIONS: dict[str, type] = {
    "provider": str,
    "provider_options": dict,
    "session_options": dict,
    "provider_library": str,
    "device": int,
    "custom_op_libraries": list,
}
LIBRARIES_ALLOWED = "libraries allowed"
"""An option that only the command line or the caller can set, since it is not in `OPTIONS`."""
CALLER_OPTIONS = "caller's options"
"""Another such: a function that gives a copy of the `SessionOptions` of an `InferenceSession`."""
PREFERRED = "preferred"
"""Another: the caller listed its provider, so it keeps its nodes at whatever precision."""
DEFAULT_PROVIDER = "CPUExecutionProvider"


def with_libraries_allowed(spec: EngineSpec) -> EngineSpec:
    if spec.backend != "ort":
        return spec
    return evolve(spec, options={**spec.options, LIBRARIES_ALLOWED: True})
