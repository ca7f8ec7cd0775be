"""The installed Python packages that hold a plug-in provider for ONNX Runtime."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Iterator

_PREFIX = "onnxruntime_ep_"
_NAMED_OTHERWISE = ("onnxruntime_qnn",)


def packages() -> Iterator[tuple[str, list[str], str | None]]:
    """Each installed package, its providers, and why it could not be imported, if so."""
    installed = {module.name for module in pkgutil.iter_modules()}
    for name in sorted(n for n in installed if n.startswith(_PREFIX) or n in _NAMED_OTHERWISE):
        try:
            module = importlib.import_module(name)
            several = getattr(module, "get_ep_names", None)
            providers = list(several()) if several else [module.get_ep_name()]
        except Exception as error:
            yield name, [], f"{type(error).__name__}: {error}"
        else:
            yield name, providers, None


def plug_in_package(provider: str) -> str | None:
    """The module of the installed package that has the provider."""
    family = provider.partition(".")[0]  # As in OpenVINOExecutionProvider.AUTO.
    return next((name for name, providers, _ in packages() if family in providers), None)
