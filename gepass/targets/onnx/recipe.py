"""The Python that opens a labelled model in one stock session, set up as the plan's engines are."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gepass.ir import EngineSpec, Plan
from gepass.support.collections import grouped
from gepass.support.diagnostics import InputError
from gepass.targets.onnx.loading import TEXT_FORMS
from gepass.targets.onnx.providers import (
    CPU_PROVIDER,
    ProviderSetup,
    provider_of,
    provider_setup,
    used_engines,
)

_SPLIT = "`--split` gives each kernel a session of its own, and carries both"


def engines_by_provider(plan: Plan) -> dict[str, list[EngineSpec]]:
    """The CPU comes last, as the one that takes whatever is left."""
    engines = sorted(used_engines(plan), key=lambda e: provider_of(plan, e) == CPU_PROVIDER)
    return grouped((provider_of(plan, engine), engine) for engine in engines)


def session_recipe(plan: Plan, path: Path, entries: Mapping[str, str]) -> list[str]:
    """`entries` are session options besides the engines'. Refuses what one session cannot hold."""
    setups = {engine: provider_setup(plan, engine) for engine in used_engines(plan)}
    providers = [_shared(plan, engines, setups) for engines in engines_by_provider(plan).values()]
    libraries = dict.fromkeys(p for setup in setups.values() for p in setup.custom_op_libraries)
    modules = [
        "onnxruntime",
        *dict.fromkeys(p.provider_package for p in providers if p.provider_package),
    ]
    model = repr(str(path))
    if path.suffix.lower() in TEXT_FORMS:
        modules.insert(0, "onnx")
        model = f"onnx.load({model}, 'textproto').SerializeToString()"
    lines = [f"import {', '.join(modules)}", "options = onnxruntime.SessionOptions()"]
    for key, value in {**_merged_entries(setups), **entries}.items():
        lines.append(f"options.add_session_config_entry({key!r}, {value!r})")
    lines += [f"options.register_custom_ops_library({library!r})" for library in libraries]
    if all(setup.device is None for setup in providers):
        listed = [
            (p.provider, p.provider_options) if p.provider_options else p.provider
            for p in providers
        ]
        return [*lines, f"session = onnxruntime.InferenceSession({model}, options, {listed!r})"]
    # A list of providers would take the place of those in the options, so all of them go there.
    lines += [line for setup in providers for line in _adding(setup)]
    return [*lines, f"session = onnxruntime.InferenceSession({model}, options)"]


def _adding(setup: ProviderSetup) -> Iterator[str]:
    name, options = setup.provider, setup.provider_options
    if setup.device is None:
        if name != CPU_PROVIDER:
            yield f"options.add_provider({name!r}, {options!r})"
        return
    library = (
        f"{setup.provider_package}.get_library_path()"
        if setup.provider_package
        else repr(setup.provider_library)
    )
    yield f"onnxruntime.register_execution_provider_library({name!r}, {library})"
    yield f"devices = [d for d in onnxruntime.get_ep_devices() if d.ep_name == {name!r}]"
    yield f"options.add_provider_for_devices([devices[{setup.device}]], {options!r})"


def _shared(
    plan: Plan, engines: Sequence[EngineSpec], setups: Mapping[EngineSpec, ProviderSetup]
) -> ProviderSetup:
    """A session has each provider once, so its engines must set it up alike."""

    def facts(engine: EngineSpec) -> dict[str, object]:
        setup = setups[engine]
        place = {
            "device": setup.device,
            "provider_library": setup.provider_library or setup.provider_package,
        }
        return {"device_id": "0", **setup.provider_options, **place}

    first, *others = [e for e in engines if e in plan.stock_options] or engines
    for other in others:
        ours, theirs = facts(first), facts(other)
        if keys := [key for key in ours | theirs if ours.get(key) != theirs.get(key)]:
            raise InputError(
                f"the engines {first.name} and {other.name} differ in `{keys[0]}`, and the one "
                f"session of a labelled model has {setups[first].provider} only once",
                hint=_SPLIT,
            )
    return setups[first]


def _merged_entries(setups: Mapping[EngineSpec, ProviderSetup]) -> dict[str, str]:
    merged: dict[str, tuple[str, EngineSpec]] = {}
    for engine, setup in setups.items():
        for key, value in setup.session_options.items():
            taken, first = merged.setdefault(key, (value, engine))
            if taken != value:
                raise InputError(
                    f"the engines {first.name} and {engine.name} differ in `{key}`, and a "
                    "labelled model has one session",
                    hint=_SPLIT,
                )
    return {key: value for key, (value, _) in merged.items()}
