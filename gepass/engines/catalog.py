"""The backends and built-in engines, known without importing any runtime."""

from __future__ import annotations

import pkgutil
from collections.abc import Mapping
from functools import cache

from attrs import frozen

from gepass.diagnostics import InputError
from gepass.engines import host, native, openvino, ort
from gepass.engines.interface import Engine
from gepass.ir import EngineSpec
from gepass.targets.ge import engines as ascend

ENTRY_POINT_GROUP = "gepass.engines"


@frozen
class Backend:
    target: str
    """The `Engine` class, as `module:name`."""
    options: Mapping[str, type]
    composite: bool = False

    def load(self) -> type[Engine]:
        engine: type[Engine] = pkgutil.resolve_name(self.target)
        return engine


_BUILT_IN = {
    "ort": Backend("gepass.engines.ort.engine:OrtEngine", ort.OPTIONS, composite=True),
    "host": Backend("gepass.engines.host.engine:HostEngine", host.OPTIONS),
    "native": Backend("gepass.engines.native.engine:NativeEngine", native.OPTIONS),
    "openvino": Backend(
        "gepass.engines.openvino.engine:OpenVinoEngine", openvino.OPTIONS, composite=True
    ),
    "ascend": Backend("gepass.targets.ge.engines.engine:AscendEngine", ascend.OPTIONS),
}


def built_in_engines() -> dict[str, EngineSpec]:
    specs = [
        EngineSpec("ort", "ort", cost=5, composite=True),
        EngineSpec("native", "native", cost=8),
        EngineSpec("host", "host", cost=10),
        *ascend.ENGINES,
    ]
    return {spec.name: spec for spec in specs}


def backend_names() -> list[str]:
    return sorted({*_BUILT_IN, *_plug_ins()})


def find_backend(name: str) -> Backend | None:
    if name in _BUILT_IN:
        return _BUILT_IN[name]
    target = _plug_ins().get(name)
    if target is None:
        return None
    try:
        engine = pkgutil.resolve_name(target)
    except Exception as error:
        raise InputError(f'the plug-in "{name}" ({target}) failed to load: {error}') from error
    if not (isinstance(engine, type) and issubclass(engine, Engine)):
        raise InputError(f'the plug-in "{name}" ({target}) is no subclass of gepass.Engine')
    return Backend(target, engine.options, engine.composite)


@cache
def _plug_ins() -> dict[str, str]:
    from importlib.metadata import entry_points  # Slow, and few runs name a plug-in.

    return {entry.name: entry.value for entry in entry_points(group=ENTRY_POINT_GROUP)}
