"""Where a provider computes float32 in less: because an option asks, or by its own default."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from contextlib import suppress

from attrs import frozen

from gepass.backends.ort.providers import family_of

Options = Mapping[str, str]
_MATMULS = frozenset(
    {"MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum", "FusedMatMul", "Attention"}
)


@frozen
class Loss:
    reason: str
    ops: frozenset[str] | None = None
    """None for all."""
    by_default: bool = True


_SWITCHES: dict[str, tuple[str, frozenset[str] | None]] = {
    "use_tf32": ("TF32", _MATMULS),
    "mlas.enable_gemm_fastmath_arm64_bfloat16": ("bfloat16", _MATMULS),
    "trt_fp16_enable": ("float16", None),
    "trt_bf16_enable": ("bfloat16", None),
    "trt_int8_enable": ("int8", None),
    "migraphx_fp16_enable": ("float16", None),
    "migraphx_bf16_enable": ("bfloat16", None),
    "migraphx_int8_enable": ("int8", None),
}


def losses(provider: str, options: Options) -> list[Loss]:
    """From the provider's and the session's options. Those that were asked for come first."""
    found = [
        Loss(f"with `{name}` it computes float32 in {precision}", ops, by_default=False)
        for name, (precision, ops) in _SWITCHES.items()
        if _is_on(options, name)
    ]
    own = _DEFAULTS.get(family_of(provider))
    return [*found, *filter(None, [own and own(options)])]


def _is_on(options: Options, name: str, default: str = "0") -> bool:
    return options.get(name, default).lower() in ("1", "true")


def _tensorrt(options: Options) -> Loss:
    # TensorRT allows TF32 unless its builder is told otherwise, and the provider never tells it.
    return Loss("TensorRT computes float32 in TF32", _MATMULS)


def qnn_backend(options: Options) -> str:
    """Its name, or that of its library's file, in lower case."""
    backend = options.get("backend_type") or options.get("backend_path") or "htp"
    return backend.replace("\\", "/").rpartition("/")[2].lower()


def _qnn(options: Options) -> Loss | None:
    if "htp" not in qnn_backend(options):
        return None
    if _is_on(options, "htp_bf16_enable"):
        return Loss("with `htp_bf16_enable` it computes float32 in bfloat16")
    if _is_on(options, "enable_htp_fp16_precision", "1"):
        return Loss("QNN's HTP back end computes float32 in float16")
    return None


def _coreml(options: Options) -> Loss | None:
    units = options.get("MLComputeUnits", "ALL")
    if units == "CPUOnly":
        return None
    # An ML Program is typed, and is computed in at least its types' precision.
    if options.get("ModelFormat") != "MLProgram":
        return Loss('CoreML computes float32 in float16, unless `ModelFormat` is "MLProgram"')
    if _is_on(options, "AllowLowPrecisionAccumulationOnGPU") and units != "CPUAndNeuralEngine":
        return Loss("with `AllowLowPrecisionAccumulationOnGPU` it sums float32 in float16")
    return None


def _cann(options: Options) -> Loss | None:
    # The provider passes no mode of its own, which leaves the choice to the graph compiler.
    if options.get("precision_mode") in ("force_fp32", "must_keep_origin_dtype"):
        return None
    return Loss('CANN may compute float32 in float16, unless `precision_mode` is "force_fp32"')


def _openvino(options: Options) -> Loss | None:
    device = options.get("device_type", "CPU")
    hints = {options.get("precision", "").upper()}
    with suppress(ValueError, AttributeError):  # It may also be the name of a file.
        config = json.loads(options.get("load_config", "{}"))
        hints |= {each.get("INFERENCE_PRECISION_HINT", "").upper() for each in config.values()}
    if "BF16" in hints:
        return Loss("with that `load_config` it computes float32 in bfloat16")
    exact = hints & {"FP32", "F32", "ACCURACY"}
    if "NPU" in device or hints & {"FP16", "F16"} or ("GPU" in device and not exact):
        return Loss(f"OpenVINO's {device} computes float32 in float16")
    return None


_DEFAULTS: dict[str, Callable[[Options], Loss | None]] = {
    "Tensorrt": _tensorrt,
    "NvTensorRTRTX": _tensorrt,
    "QNN": _qnn,
    "CoreML": _coreml,
    "CANN": _cann,
    "OpenVINO": _openvino,
}
