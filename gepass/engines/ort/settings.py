"""An `ort` engine's options, and the sessions that follow from them."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import onnxruntime

from gepass.engines.ort import DEFAULT_PROVIDER
from gepass.engines.ort.arena import SHARING, ensure_arena
from gepass.engines.ort.libraries import check_libraries
from gepass.engines.ort.providers import CPU, Provider, start_provider
from gepass.engines.ort.session import session_options
from gepass.ir import EngineSpec

_EXACT_BY_DEFAULT = {"CUDAExecutionProvider": {"use_tf32": "0"}}
_ONE_OF_MANY = SHARING | {"session.force_spinning_stop": "1"}
"""Threads that spin after a run would slow whichever kernel comes next."""
_PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum", "FusedMatMul", "Attention")
_LOSSY_SWITCHES: dict[str, tuple[str, tuple[str, ...] | None]] = {
    "use_tf32": ("TF32", _PRODUCTS),
    "mlas.enable_gemm_fastmath_arm64_bfloat16": ("bfloat16", _PRODUCTS),
    "trt_fp16_enable": ("float16", None),
    "trt_bf16_enable": ("bfloat16", None),
    "trt_int8_enable": ("int8", None),
    "migraphx_fp16_enable": ("float16", None),
}
"""Each with the precision that float32 drops to, and the ops that it affects (None for all)."""


class Settings:
    def __init__(self, spec: EngineSpec) -> None:
        check_libraries(spec)
        self._spec = spec
        self.provider_name: str = spec.options.get("provider", DEFAULT_PROVIDER)
        self.custom_ops: list[str] = spec.options.get("custom_op_libraries", [])
        self._provider_options = _EXACT_BY_DEFAULT.get(self.provider_name, {}) | _as_text(
            spec.options.get("provider_options", {})
        )
        self._config = _as_text(spec.options.get("session_options", {}))
        switches = self._provider_options | self._config
        self._lossy = [
            (name, *effect)
            for name, effect in _LOSSY_SWITCHES.items()
            if switches.get(name, "0").lower() in ("1", "true")
        ]

    @cached_property
    def provider(self) -> Provider:
        library, device = map(self._spec.options.get, ("provider_library", "device"))
        return start_provider(self.provider_name, self._provider_options, library, device)

    @property
    def answering(self) -> Provider:
        """The CPU's provider answers for one that is absent."""
        return CPU if self.provider.absence else self.provider

    def options(
        self, threads: int, *, optimise: bool = True, alone: bool = False
    ) -> onnxruntime.SessionOptions:
        """A session that is `alone` in its plan keeps ONNX Runtime's defaults."""
        options = session_options(threads, optimise=optimise, custom_ops=self.custom_ops)
        if not alone:
            ensure_arena()
            options.enable_cpu_mem_arena = False
            options.enable_mem_pattern = False
        for key, value in (self._config if alone else _ONE_OF_MANY | self._config).items():
            options.add_session_config_entry(key, value)
        return options

    def loss(self, op: str) -> str | None:
        """Why the op's float32 work is done in less, if it is."""
        for name, precision, ops in self._lossy:
            if ops is None or op in ops:
                return f"with `{name}` it computes float32 in {precision}"
        return None


def _as_text(options: Mapping[str, Any]) -> dict[str, str]:
    return {key: str(int(v) if isinstance(v, bool) else v) for key, v in options.items()}
