"""The provider of stock ONNX Runtime that stands for each engine."""

from __future__ import annotations

from gepass.ir import EngineSpec, Plan

CPU_PROVIDER = "CPUExecutionProvider"


def provider_of(engine: EngineSpec) -> str:
    if engine.backend == "openvino":
        return "OpenVINOExecutionProvider"
    return (
        str(engine.options.get("provider", CPU_PROVIDER))
        if engine.backend == "ort"
        else CPU_PROVIDER
    )


def used_engines(plan: Plan) -> list[EngineSpec]:
    """Cheapest first."""
    return sorted(set(plan.engine_of.values()), key=lambda engine: (engine.cost, engine.name))
