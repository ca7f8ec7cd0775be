"""A session's `providers`, as engines in that order."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from attrs import evolve

from gepass.backends.catalog import built_in_engines
from gepass.backends.ort import DEFAULT_PROVIDER, ort_provider
from gepass.ir import EngineSpec
from gepass.ir.plan import HOST_MEMORY
from gepass.support.diagnostics import InputError

Providers = dict[str, dict[str, str]]
"""Each provider's options, in order of preference."""

_SUFFIX = "ExecutionProvider"
_ON_THE_HOST = {"acl", "azure", "coreml", "dnnl", "nnapi", "openvino", "qnn", "vitisai", "xnnpack"}
"""These take their inputs from the host's memory, wherever they compute."""
_IN_CUDA_MEMORY = [f"{name}{_SUFFIX}" for name in ("CUDA", "Tensorrt", "NvTensorRTRTX")]


def read_providers(providers: Any, provider_options: Any) -> Providers:
    """From either of stock's two spellings."""
    if providers is None:
        return {}
    if isinstance(providers, str) or not isinstance(providers, Sequence):
        raise InputError(f"`providers` must be a list, not {providers!r}")
    if provider_options is not None:
        if not isinstance(provider_options, Sequence) or len(provider_options) != len(providers):
            raise InputError("`provider_options` must be a list with one dict for each provider")
        providers = list(zip(providers, provider_options, strict=True))
    found: Providers = {}
    for entry in providers:
        match (entry, {}) if isinstance(entry, str) else entry:
            case (str(name), Mapping() as options):
                found.setdefault(name, {str(key): str(value) for key, value in options.items()})
            case _:
                raise InputError(f"a provider is a name, or a name and a dict, not {entry!r}")
    return found


def engine_name(provider: str) -> str:
    """`cuda` for CUDAExecutionProvider."""
    return "ort" if provider == DEFAULT_PROVIDER else provider.removesuffix(_SUFFIX).lower()


def implied_engines(providers: Providers) -> dict[str, EngineSpec]:
    """An engine for each provider but the CPU's, which rules may name without declaring it."""
    engines = {}
    for provider in providers:
        name = engine_name(provider)
        if name not in built_in_engines():
            memory = HOST_MEMORY if name in _ON_THE_HOST else name
            options = {"provider": provider}
            # Azure's is in every list of available providers, and runs no standard op.
            automatic = name != "azure"
            engine = EngineSpec(
                name, "ort", memory=memory, composite=True, options=options, automatic=automatic
            )
            engines[name] = evolve(engine, allows_libraries=True)  # Its options are the caller's.
    return engines


def assign_engines(
    providers: Providers, engines: Mapping[str, EngineSpec], implied: Mapping[str, EngineSpec]
) -> tuple[dict[str, EngineSpec], dict[str, list[str]]]:
    """The engines with the providers' options and order, and the names that serve each provider.

    Engines that the rules declare for a provider serve it in place of the implied one, unless they
    give one of its options another value.
    """
    engines = dict(engines)
    declared_names = {name for name, engine in engines.items() if engine is not implied.get(name)}
    serving: dict[str, list[str]] = {}
    for provider, options in providers.items():
        name = engine_name(provider)
        fitting = [
            engine
            for engine in ([engines[name]] if provider == DEFAULT_PROVIDER else engines.values())
            if ort_provider(engine) == provider and not _disagrees(engine, options)
        ]
        if not fitting:
            raise InputError(
                f"the rules' engine `{name}` does not match {provider} and its options",
                hint="make them agree, or give the engine another name",
            )
        declared = [engine for engine in fitting if engine.name in declared_names]
        for engine in fitting:
            merged = options | engine.options.get("provider_options", {})
            automatic = engine.automatic and (engine in declared or not declared)
            engines[engine.name] = evolve(
                with_options(engine, {"provider_options": merged}), automatic=automatic
            )
        serving[provider] = [engine.name for engine in fitting]
    _order_costs(engines, serving)
    _share_cuda_memories(engines, serving, declared_names)
    return engines, serving


def with_options(engine: EngineSpec, options: Mapping[str, Any]) -> EngineSpec:
    return evolve(engine, options={**engine.options, **options})


def _disagrees(engine: EngineSpec, options: Mapping[str, str]) -> bool:
    own = dict(engine.options.get("provider_options", {}))
    if "device" in engine.options:
        own["device_id"] = engine.options["device"]
    return any(key in own and _plain(own[key]) != _plain(options[key]) for key in options)


def _plain(value: object) -> str:
    text = str(value).lower()
    return {"true": "1", "false": "0"}.get(text, text)


def _share_cuda_memories(
    engines: dict[str, EngineSpec], serving: Mapping[str, list[str]], declared: Collection[str]
) -> None:
    """Implied engines take the memory of a declared one on their GPU, or else of the first."""
    names = [name for provider in _IN_CUDA_MEMORY for name in serving.get(provider, ())]
    memories: dict[str, str] = {}
    for name in sorted(names, key=lambda name: name not in declared):
        engine = engines[name]
        if engine.memory != HOST_MEMORY:
            gpu = engine.options.get("device", engine.options["provider_options"].get("device_id"))
            memory = memories.setdefault(str(gpu or 0), engine.memory)
            if name not in declared:
                engines[name] = evolve(engine, memory=memory)


def _order_costs(engines: dict[str, EngineSpec], serving: Mapping[str, list[str]]) -> None:
    """Outwards from the CPU, moves each cost that is out of order to just beyond its neighbour."""

    def spread(groups: Iterable[list[str]], sign: int) -> None:
        bound = sign * engines["ort"].cost
        for names in groups:
            for name in names:
                if sign * engines[name].cost <= bound:
                    engines[name] = evolve(engines[name], cost=sign * (bound + 1 / len(serving)))
            bound = max(sign * engines[name].cost for name in names)

    groups, cpu = list(serving.values()), list(serving).index(DEFAULT_PROVIDER)
    spread(reversed(groups[:cpu]), -1)
    spread(groups[cpu + 1 :], 1)
