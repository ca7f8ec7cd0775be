"""The backends and built-in engines, known without importing any runtime."""

from __future__ import annotations

import pkgutil
from collections.abc import Collection, Iterable
from functools import cache
from importlib.util import find_spec

from gepass.backends import host, native, openvino, ort
from gepass.engines.interface import Engine
from gepass.engines.registry import Backend
from gepass.ir import EngineSpec, Graph
from gepass.support.diagnostics import InputError
from gepass.targets import TARGETS, target_of

ENTRY_POINT_GROUP = "gepass.engines"


_BUILT_IN = {
    "ort": Backend("gepass.backends.ort.engine:OrtEngine", ort.OPTIONS, composite=True),
    "host": Backend("gepass.backends.host.engine:HostEngine", host.OPTIONS),
    "native": Backend("gepass.backends.native.engine:NativeEngine", native.OPTIONS),
    "openvino": Backend(
        "gepass.backends.openvino.engine:OpenVinoEngine", openvino.OPTIONS, composite=True
    ),
}
# A target's own backend keeps the options of the built-in one that it stands in for.
_KNOWN = {name: b for t in TARGETS.values() for name, b in t.backends.items()} | _BUILT_IN


def built_in_engines() -> dict[str, EngineSpec]:
    return {spec.name: spec for target in TARGETS.values() for spec in target.engines}


def backend_names() -> list[str]:
    return sorted({*_KNOWN, *_plug_ins()})


def executes(spec: EngineSpec) -> bool:
    """False for an engine of a target's own backend, which gepass only plans for."""
    return spec.backend in _BUILT_IN or spec.backend not in _KNOWN


def backends_for(specs: Iterable[EngineSpec], graph: Graph) -> dict[EngineSpec, Backend]:
    """The engines that take the graph's format, each with the backend that answers for it."""
    target = target_of(graph)
    found = {
        spec: target.backends.get(spec.backend)
        or (target.executable and executes(spec) and find_backend(spec.backend))
        for spec in specs
    }
    return {spec: backend for spec, backend in found.items() if isinstance(backend, Backend)}


def find_backend(name: str) -> Backend | None:
    if name in _KNOWN:
        return _KNOWN[name]
    reference = _plug_ins().get(name)
    if reference is None:
        return None
    try:
        engine = pkgutil.resolve_name(reference)
    except Exception as error:
        raise InputError(f'the plug-in "{name}" ({reference}) failed to load: {error}') from error
    if not (isinstance(engine, type) and issubclass(engine, Engine)):
        raise InputError(f'the plug-in "{name}" ({reference}) is no subclass of gepass.Engine')
    return Backend(reference, engine.options, engine.composite)


def cpu_has(feature: str) -> bool:
    from gepass.backends.native.cpu import host_cpu  # It loads LLVM.

    return f"+{feature.lower()}" in host_cpu().features


def worth_tuning(spec: EngineSpec) -> bool:
    """`host` is for the sizes and the odd ops: it would use up the time."""
    return spec.name != "host"


def extra_engines(declared: Collection[EngineSpec]) -> dict[str, str]:
    """A declaration of each optional backend that is installed, and that no engine uses."""
    if find_spec("openvino") and not any("openvino" in (s.name, s.backend) for s in declared):
        return {"openvino": 'engine openvino { backend = "openvino", cost = 100 }'}
    return {}


@cache
def _plug_ins() -> dict[str, str]:
    from importlib.metadata import entry_points  # Slow, and few runs name a plug-in.

    return {entry.name: entry.value for entry in entry_points(group=ENTRY_POINT_GROUP)}
