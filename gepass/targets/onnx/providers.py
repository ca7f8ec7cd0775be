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
EXACT_SUMS = "session.x64quantprecision"
"""Without it, integer matmuls saturate in 16 bits on x86 CPUs that lack VNNI."""
UNFUSED_UNITS = "session.disable_quant_qdq"
BUILT_IN = "built in"
"""A stock option that says not to look for the provider among the plug-in packages."""
_EXACT_BY_DEFAULT = {"CUDAExecutionProvider": {"use_tf32": "0"}}
_REFUSE_DIGITS = {
    "DmlExecutionProvider",
    "MIGraphXExecutionProvider",
    "NvTensorRTRTXExecutionProvider",
    "TensorrtExecutionProvider",
    "OpenVINOExecutionProvider",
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


def provider_of(plan: Plan, engine: EngineSpec) -> str:
    return str(plan.stock_options.get(engine, {}).get("provider", CPU_PROVIDER))


def provider_setup(plan: Plan, engine: EngineSpec) -> ProviderSetup:
    given = plan.stock_options.get(engine, {})
    provider, options = provider_of(plan, engine), provider_options(given)
    library, device = given.get("provider_library"), given.get("device")
    may_plug_in = provider != CPU_PROVIDER and not library and not given.get(BUILT_IN)
    package = plug_in_package(provider) if may_plug_in else None
    if library or package:
        device = device or 0
    elif device is not None:
        options, device = options | {"device_id": str(device)}, None
    custom = tuple(given.get("custom_op_libraries", ()))
    entries = (_exact_sums(plan) if provider == CPU_PROVIDER else {}) | session_entries(given)
    return ProviderSetup(provider, options, entries, package, library, device, custom)


def _exact_sums(plan: Plan) -> dict[str, str]:
    """Without VNNI, stock's matmul of int8 units saturates in 16 bits, unless it is told not to."""
    if all(each.precision != "int8" for each in plan.record.conversions):
        return {}
    weights = [
        (node.tensors[0], node.tensors[-1])
        for node in plan.graph.compute_nodes()
        if node.op == "DequantizeLinear" and node.tensors[0].dtype == "int8"
        if node.tensors[0].is_const
    ]
    # It then refuses a weight with two readers. Units that are not fused are exact too.
    is_shared = any(len(tensor.consumers) > 1 for pair in weights for tensor in pair)
    return {UNFUSED_UNITS if is_shared else EXACT_SUMS: "1"}


def provider_options(options: Mapping[str, Any]) -> dict[str, str]:
    """Those among an `ort` engine's options, as text, in the spelling that the provider takes."""
    provider, given = options.get("provider", CPU_PROVIDER), options.get("provider_options", {})
    spelled = {key: _text(v, _takes_words(provider, key, v)) for key, v in given.items()}
    return _EXACT_BY_DEFAULT.get(provider, {}) | spelled


def without_profiles(options: Mapping[str, str]) -> dict[str, str]:
    """For a part of a model: TensorRT fails on a dynamic input that they do not name."""
    return {key: value for key, value in options.items() if not SHAPE_PROFILE.fullmatch(key)}


def session_entries(options: Mapping[str, Any]) -> dict[str, str]:
    return {key: _text(value) for key, value in options.get("session_options", {}).items()}


def used_engines(plan: Plan) -> list[EngineSpec]:
    """Cheapest first."""
    return sorted(set(plan.engine_of.values()), key=lambda engine: (engine.cost, engine.name))


def _takes_words(provider: str, key: str, value: object) -> bool:
    if provider.partition(".")[0] not in _REFUSE_DIGITS:
        return False
    return isinstance(value, bool) or (key.startswith("trt_") and key.endswith(_TENSORRT_SWITCHES))


def _text(value: object, words: bool = False) -> str:
    if isinstance(value, dict):
        return json.dumps(value)
    text = str(int(value) if isinstance(value, bool) else value)
    return {"1": "True", "0": "False"}.get(text, text) if words else text
