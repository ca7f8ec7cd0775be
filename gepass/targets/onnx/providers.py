"""The provider of stock ONNX Runtime that stands for each engine, and how it is set up."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from attrs import frozen

from gepass.ir import EngineSpec, Plan
from gepass.targets.onnx.provider_packages import plug_in_package

CPU_PROVIDER = "CPUExecutionProvider"
_OPENVINO_PROVIDER = "OpenVINOExecutionProvider"
_EXACT_BY_DEFAULT = {"CUDAExecutionProvider": {"use_tf32": "0"}}
_REFUSE_DIGITS = {
    "DmlExecutionProvider",
    "MIGraphXExecutionProvider",
    "NvTensorRTRTXExecutionProvider",
    "TensorrtExecutionProvider",
    _OPENVINO_PROVIDER,
}
"""Their switches take `True` and `False`. Others, such as QNN's, ignore anything but `1`."""
_TENSORRT_SWITCHES = (
    "_enable",
    "_compatible",
    "_detailed_build_log",
    "_dump_ep_context_model",
    "_dump_subgraphs",
    "_force_sequential_engine_build",
    "_force_timing_cache",
    "_fp32_fallback",
    "_use_native_calibration_table",
)
"""The ends of their names. Other options take numbers, so a 1 is a switch only for these."""
SHAPE_PROFILE = re.compile(r"(trt|nv)_profile_(min|opt|max)_shapes")
"""TensorRT's options that give the ranges of a model's inputs."""
OPENVINO_HINTS = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}


@frozen
class ProviderSetup:
    """All that a stock session needs to run an engine's nodes as the engine does."""

    provider: str
    provider_options: Mapping[str, str]
    session_options: Mapping[str, str]
    provider_package: str | None
    """The module whose `get_library_path()` is to be registered."""
    provider_library: str | None
    device: int | None
    """For a plug-in, its position among the provider's devices."""
    custom_op_libraries: tuple[str, ...]


def provider_of(engine: EngineSpec) -> str:
    if engine.backend == "openvino":
        return _OPENVINO_PROVIDER
    return str(_ort_options(engine).get("provider", CPU_PROVIDER))


def provider_setup(engine: EngineSpec) -> ProviderSetup:
    provider, given, options = provider_of(engine), _ort_options(engine), provider_options(engine)
    library, device = given.get("provider_library"), given.get("device")
    may_plug_in = engine.backend == "ort" and provider != CPU_PROVIDER and not library
    package = plug_in_package(provider) if may_plug_in else None
    if library or package:
        device = device or 0
    elif device is not None:
        options, device = options | {"device_id": str(device)}, None
    custom = tuple(given.get("custom_op_libraries", ()))
    return ProviderSetup(
        provider, options, session_entries(engine), package, library, device, custom
    )


def provider_options(engine: EngineSpec) -> dict[str, str]:
    """As text, in the spelling that the provider takes."""
    if engine.backend == "openvino":
        device = engine.options.get("device", "CPU")
        families = [name.partition(".")[0] for name in _openvino_devices(engine)]
        config = json.dumps(dict.fromkeys(families, openvino_config(engine)))
        return {"device_type": device, "load_config": config}
    provider = provider_of(engine)
    given = _ort_options(engine).get("provider_options", {})
    spelled = {key: _text(v, _takes_words(provider, key, v)) for key, v in given.items()}
    return _EXACT_BY_DEFAULT.get(provider, {}) | spelled


def without_profiles(options: Mapping[str, str]) -> dict[str, str]:
    """For a part of a model: TensorRT fails on a dynamic input that they do not name."""
    return {key: value for key, value in options.items() if not SHAPE_PROFILE.fullmatch(key)}


def session_entries(engine: EngineSpec) -> dict[str, str]:
    return {key: _text(v) for key, v in _ort_options(engine).get("session_options", {}).items()}


def openvino_config(engine: EngineSpec) -> dict[str, str]:
    """The properties that decide what an `openvino` engine computes."""
    devices = _openvino_devices(engine)
    hint = OPENVINO_HINTS[engine.options.get("precision", "float32")]
    # The NPU refuses every hint but f16 and i8.
    config = {"INFERENCE_PRECISION_HINT": "f16" if has_openvino_npu(engine) else hint}
    if devices == ["CPU"]:
        config |= {"DYNAMIC_QUANTIZATION_GROUP_SIZE": "0", "KV_CACHE_PRECISION": hint}
    for key, value in engine.options.get("config", {}).items():
        config[key] = ("NO", "YES")[value] if isinstance(value, bool) else str(value)
    return config


def has_openvino_npu(engine: EngineSpec) -> bool:
    return any(name.startswith("NPU") for name in _openvino_devices(engine))


def used_engines(plan: Plan) -> list[EngineSpec]:
    """Cheapest first."""
    return sorted(set(plan.engine_of.values()), key=lambda engine: (engine.cost, engine.name))


def _ort_options(engine: EngineSpec) -> Mapping[str, Any]:
    return engine.options if engine.backend == "ort" else {}


def _openvino_devices(engine: EngineSpec) -> list[str]:
    """`HETERO:NPU,CPU` names two."""
    return str(engine.options.get("device", "CPU")).rpartition(":")[2].split(",")


def _takes_words(provider: str, key: str, value: object) -> bool:
    if provider.partition(".")[0] not in _REFUSE_DIGITS:
        return False
    return isinstance(value, bool) or (key.startswith("trt_") and key.endswith(_TENSORRT_SWITCHES))


def _text(value: object, words: bool = False) -> str:
    if isinstance(value, dict):
        return json.dumps(value)
    text = str(int(value) if isinstance(value, bool) else value)
    return {"1": "True", "0": "False"}.get(text, text) if words else text
