"""The properties that an engine's options stand for."""

from __future__ import annotations

import json
from typing import Any

from gepass.ir import EngineSpec
from gepass.targets.onnx.providers import BUILT_IN

OPENVINO_HINTS = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}


def openvino_config(engine: EngineSpec) -> dict[str, str]:
    """The properties that decide what it computes."""
    hint = OPENVINO_HINTS[engine.options.get("precision", "float32")]
    # The NPU refuses every hint but f16 and i8.
    config = {"INFERENCE_PRECISION_HINT": "f16" if has_openvino_npu(engine) else hint}
    if _devices(engine) == ["CPU"]:
        config |= {"DYNAMIC_QUANTIZATION_GROUP_SIZE": "0", "KV_CACHE_PRECISION": hint}
    for key, value in engine.options.get("config", {}).items():
        config[key] = ("NO", "YES")[value] if isinstance(value, bool) else str(value)
    return config


def as_ort_options(engine: EngineSpec) -> dict[str, Any]:
    families = [name.partition(".")[0] for name in _devices(engine)]
    config = json.dumps(dict.fromkeys(families, openvino_config(engine)))
    options = {"device_type": engine.options.get("device", "CPU"), "load_config": config}
    return {"provider": "OpenVINOExecutionProvider", "provider_options": options, BUILT_IN: True}


def has_openvino_npu(engine: EngineSpec) -> bool:
    return any(name.startswith("NPU") for name in _devices(engine))


def _devices(engine: EngineSpec) -> list[str]:
    """`HETERO:NPU,CPU` names two."""
    return str(engine.options.get("device", "CPU")).rpartition(":")[2].split(",")
