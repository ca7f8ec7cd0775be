"""Which builds of ONNX Runtime are installed, found without importing any.

`onnxruntime`, `-gpu`, `-directml` and the rest all install one module, and pip lets the last one
overwrite the others.
"""

from __future__ import annotations

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from gepass.support.diagnostics import Diagnostic, InputError

OLDEST = (1, 24)
_MODULE = "onnxruntime"


def installed_builds(folder: Path) -> dict[str, str]:
    """The version of each distribution in a site-packages folder that claims the module."""
    builds = {}
    for record in sorted(folder.glob(f"{_MODULE}*.dist-info")):
        top_level = record / "top_level.txt"
        if top_level.is_file() and _MODULE.encode() in top_level.read_bytes().split():
            name, _, version = record.stem.partition("-")
            builds[name.replace("_", "-")] = version
    return builds


@cache
def check_installation() -> list[Diagnostic]:
    """Raises if there is no usable build, which an install without dependencies cannot check."""
    spec = find_spec(_MODULE)
    if spec is None or spec.origin is None:
        raise InputError(
            "ONNX Runtime is not installed, or removing one build took another's files with it",
            hint="pip install --force-reinstall --no-deps onnxruntime, or your device's build",
        )
    builds = installed_builds(Path(spec.origin).parents[1])
    listed = ", ".join(f"{name} {version}" for name, version in builds.items())
    if len(builds) > 1:
        wanted = next(name for name in builds if name != _MODULE)
        message = f"{len(builds)} builds of ONNX Runtime have overwritten each other: {listed}"
        hint = (
            f"remove them all, then install the one that you want: "
            f"pip uninstall -y {' '.join(builds)}; pip install {wanted}=={builds[wanted]}"
        )
        return [Diagnostic("warning", message, hint=hint, code="provider")]
    for name, version in builds.items():
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST:
            raise InputError(
                f"gepass needs ONNX Runtime {OLDEST[0]}.{OLDEST[1]} or later, not {listed}",
                hint=f"pip install --upgrade {name}",
            )
    return []
