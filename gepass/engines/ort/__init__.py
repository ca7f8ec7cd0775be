"""The `ort` backend: ONNX Runtime, with any execution provider."""

OPTIONS: dict[str, type] = {"provider": str, "provider_options": dict, "session_options": dict}
DEFAULT_PROVIDER = "CPUExecutionProvider"
