"""The native libraries that an engine names by path. Loading one runs its code."""

from __future__ import annotations

import onnxruntime

from gepass.backends.ort import DEFAULT_PROVIDER
from gepass.backends.ort.messages import plain_message
from gepass.ir import EngineSpec
from gepass.support.diagnostics import InputError
from gepass.targets.onnx.provider_packages import plug_in_package

_LOADED_BY_PROVIDERS = (
    "trt_extra_plugin_lib_paths",
    "backend_path",
    "qnn_saver_path",
    "op_packages",
)
"""TensorRT's and QNN's options that name libraries. A bare name is one that is installed."""


def check_libraries(spec: EngineSpec) -> None:
    custom_ops = spec.options.get("custom_op_libraries", [])
    if not all(isinstance(path, str) for path in custom_ops):
        raise InputError(f"`custom_op_libraries` of engine {spec.name} must be a list of paths")
    paths = [*filter(None, [spec.options.get("provider_library")]), *custom_ops]
    paths += _loaded_by_provider(spec)
    if paths and not spec.allows_libraries:
        raise InputError(
            f"engine {spec.name} would load {', '.join(paths)}, which runs its code",
            hint="if you trust it, pass `--allow-libraries`, or `allow_libraries=True` in Python",
        )
    for path in custom_ops:
        try:
            onnxruntime.SessionOptions().register_custom_ops_library(path)
        except Exception as error:  # Its errors share no base class.
            cause = plain_message(str(error))
            raise InputError(f"engine {spec.name} cannot load its custom ops: {cause}") from None


def _loaded_by_provider(spec: EngineSpec) -> list[str]:
    # A plug-in also reads its options from the session's, as `ep.<provider>.<option>`.
    given = {**spec.options.get("session_options", {}), **spec.options.get("provider_options", {})}
    paths = [
        str(value)
        for key, value in given.items()
        if key.endswith(_LOADED_BY_PROVIDERS) and {"/", "\\"} & set(str(value))
    ]
    provider = spec.options.get("provider", DEFAULT_PROVIDER)
    if paths and (provider in onnxruntime.get_available_providers() or plug_in_package(provider)):
        return paths
    return []  # A plan for a provider that is absent loads nothing.
