"""The module of the source model that made a node, from the traces that exporters leave."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache

MODULE_KEY = "gepass.module"
"""In a node's metadata, it says the module outright. A rewrite hands the module on with it."""

_TORCH_SCOPES = "pkg.torch.onnx.name_scopes"
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_OUTSIDE_ANY_MODULE = "_empty_nn_module_stack"


def module_path(name: str, meta: Mapping[str, str]) -> str:
    """Empty for a node of the outermost module, and where nothing tells."""
    if MODULE_KEY in meta:
        return meta[MODULE_KEY]
    if _TORCH_SCOPES in meta:
        # A Python list of the paths of the modules around the node, and then the op's own name.
        *paths, _ = ["", "", *map("".join, _QUOTED.findall(meta[_TORCH_SCOPES]))]
        return "" if paths[-1].startswith(_OUTSIDE_ANY_MODULE) else paths[-1]
    # TensorFlow Lite joins the names of the ops that it fused with semicolons.
    return _from_scopes(name.partition(";")[0].rpartition("/")[0])


@lru_cache(maxsize=1024)
def _from_scopes(scopes: str) -> str:
    parts: list[str] = []
    for scope in filter(None, scopes.split("/")):
        # torch's older exporter repeats a container's name for its items: `/layer1/layer1.0/`.
        if parts and re.fullmatch(r"(\.\d+)+", scope.removeprefix(parts[-1])):
            parts.pop()
        parts.append(scope)
    return ".".join(parts)
