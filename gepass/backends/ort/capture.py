"""Graph capture, which gepass refuses.

A captured graph is replayed on the buffers of its first run. Each launch of a kernel has new ones,
so every later run would give the first one's values.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping

from gepass.backends.ort import DEFAULT_PROVIDER
from gepass.backends.ort.providers import family_of

_SWITCHES = (
    "enable_cuda_graph",
    "enable_graph_capture",
    "enable_hip_graph",
    "enableGraphCapture",
    "nv_cuda_graph_enable",
    "trt_cuda_graph_enable",
)
_TENSORRT_VARIABLE = "ORT_TENSORRT_CUDA_GRAPH_ENABLE"
_OFF_BY_DEFAULT = {"NvTensorRTRTX": {"enable_cuda_graph": "0"}}
"""Some of its releases capture unless they are told not to."""


def capture_switch(
    provider: str, options: Mapping[str, str], entry: Callable[[str], str | None]
) -> str | None:
    """The name of the option, session entry or environment variable that asks for capture."""
    if provider == DEFAULT_PROVIDER:
        return None
    family = family_of(provider)
    values: dict[str, str | None] = {key: options.get(key) for key in _SWITCHES}
    for owner in (family.lower(), provider.lower()):
        keys = (f"ep.{owner}.{switch}" for switch in _SWITCHES)
        values |= {key: entry(key) for key in keys}
    if family == "Tensorrt" and not options:  # It reads the environment only then.
        values[_TENSORRT_VARIABLE] = os.environ.get(_TENSORRT_VARIABLE)
    return next((key for key, value in values.items() if _is_on(value)), None)


def without_capture(provider: str, options: Mapping[str, str]) -> dict[str, str]:
    """For the sessions that a plan needs even if it is only to be exported."""
    kept = {key: value for key, value in options.items() if key not in _SWITCHES}
    return kept | _OFF_BY_DEFAULT.get(family_of(provider), {})


def _is_on(value: str | None) -> bool:
    return (value or "").strip().lower() not in ("", "0", "false")
