"""From the arguments of a session to a plan that is ready to run."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from attrs import evolve, frozen
from onnxruntime.capi import onnxruntime_inference_collection as stock

from gepass.api import CompiledPlan, checked_path
from gepass.backends import catalog
from gepass.backends.ort import CALLER_OPTIONS, DEFAULT_PROVIDER, PREFERRED, ort_provider
from gepass.backends.ort.builds import check_installation
from gepass.backends.ort.session import WEIGHTS_FOLDER, config_entry
from gepass.backends.ort.settings import Settings as ProviderSettings
from gepass.driver import Settings, compile_graph
from gepass.drop_in.errors import also, cannot_honour, is_unhonoured
from gepass.drop_in.options import CallerOptions
from gepass.drop_in.providers import (
    Providers,
    assign_engines,
    implied_engines,
    with_options,
)
from gepass.ir import EngineSpec, Graph
from gepass.lang.program import Program, load_program
from gepass.support.diagnostics import Diagnostic, InputError, LaunchError, PlanError
from gepass.targets.onnx.loading import load_bytes, load_file
from gepass.targets.onnx.providers import used_engines
from gepass.targets.onnx.reader import read_source
from gepass.targets.sizes import Sizes

UNREADABLE = "unreadable-model"
_ORT_FORMAT_MARK = b"ORTM"


@frozen
class SessionPlan:
    plan: CompiledPlan
    providers: Providers
    """Those that started."""
    warnings: list[Diagnostic]


@frozen
class SessionArguments:
    """All that a session was given but its providers, which it may change."""

    model: Path | bytes
    options: CallerOptions
    rules: list[Path]
    params: Mapping[str, object]
    dims: Mapping[str, int]
    allow_libraries: bool
    reads_config: bool
    param_texts: Mapping[str, str]

    def plan(self, named: Providers, *, loose: bool = False) -> SessionPlan:
        """The CPU comes last unless it is named."""
        providers = named | {DEFAULT_PROVIDER: named.get(DEFAULT_PROVIDER, {})}
        warnings = list(check_installation())
        implied = implied_engines(providers)
        program = self._program(implied)
        engines, serving = assign_engines(providers, program.engines, implied)
        listed = {name for names in serving.values() for name in names}
        for name, engine in engines.items():
            if ort_provider(engine) is not None:
                private = {CALLER_OPTIONS: self.options.copy, PREFERRED: name in listed}
                engines[name] = with_options(engine, private)
        absent = {name: why for name in sorted(listed) if (why := _absence(engines[name]))}
        started = {p: providers[p] for p, names in serving.items() if set(names) - set(absent)}
        if absent and not any(provider in named for provider in started):
            self._require_unnamed(absent, implied)
        warnings += map(_passed_over, dict.fromkeys(absent.values()))
        try:
            compilation = compile_graph(
                lambda: self._read(loose),
                evolve(program, engines=engines),
                Settings(excluded=absent, threads=self.options.threads),
            )
        except PlanError as error:
            raise PlanError(map(_with_custom_op_hint, error.diagnostics)) from None
        plan = CompiledPlan(compilation)
        try:
            compilation.raise_errors()
            plan._executor.initialise()
            plan.prepare().result()
        except BaseException:
            plan.close()
            raise
        warnings += [each for each in compilation.plan.diagnostics if each.severity == "warning"]
        in_use = filter(None, map(ort_provider, used_engines(compilation.plan)))
        by_rules: Providers = {provider: {} for provider in in_use if provider not in started}
        return SessionPlan(plan, by_rules | started, warnings)

    def stock_error(self) -> Exception | None:
        """What stock ONNX Runtime raises for the model, if it refuses it too."""
        model = self.model if isinstance(self.model, bytes) else str(self.model)
        try:
            stock.InferenceSession(model, self.options.quiet_copy(), [DEFAULT_PROVIDER])
        except Exception as error:  # Its errors share no base class.
            return error
        return None

    def _program(self, implied: Mapping[str, EngineSpec]) -> Program:
        return load_program(
            self.rules,
            self.params,
            param_texts=self.param_texts,
            implied=implied,
            allow_libraries=self.allow_libraries,
            catalog=catalog,
        )

    def _require_unnamed(
        self, absent: Mapping[str, Diagnostic], implied: Mapping[str, EngineSpec]
    ) -> None:
        """The CPU may take the place of a provider that the rules name only if it is listed."""
        try:
            declared = self._program({n: e for n, e in implied.items() if n not in absent}).engines
        except InputError:
            pass
        else:
            if not any(name in declared for name in absent):
                return
        hint = f'the rules name it; to go on without it, add "{DEFAULT_PROVIDER}" to `providers`'
        causes = dict.fromkeys(absent.values())
        raise LaunchError([evolve(cause, notes=(*cause.notes, hint)) for cause in causes])

    def _read(self, loose: bool) -> Graph:
        try:
            return self._read_model(loose)
        except InputError as error:
            code = error.diagnostics[0].code if is_unhonoured(error) else UNREADABLE
            raise InputError(evolve(each, code=code) for each in error.diagnostics) from None

    def _read_model(self, loose: bool) -> Graph:
        if isinstance(self.model, Path):
            source = load_file(self.model)
        else:
            folder = config_entry(self.options.copy(), WEIGHTS_FOLDER)
            source = load_bytes(self.model, Path(folder or ""))
        if self.reads_config and any(p.key == "ort_config" for p in source.model.metadata_props):
            raise cannot_honour("the options in the model's `ort_config`", "pass `sess_options`")
        self.options.apply_to(source)
        source.sizes = Sizes(self.dims, loose=loose)
        return read_source(source)


def read_model_argument(given: object) -> Path | bytes:
    if isinstance(given, str | os.PathLike):
        path = checked_path(given).absolute()
        if path.suffix.lower() != ".ort":
            return path
    elif not isinstance(given, bytes):
        raise also(InputError(f"a model is a path or bytes, not {type(given).__name__}"), TypeError)
    elif given[4:8] != _ORT_FORMAT_MARK:
        return given
    raise cannot_honour("a model in the ORT format", "pass the ONNX model that it was made from")


def _with_custom_op_hint(diagnostic: Diagnostic) -> Diagnostic:
    """A library that is registered in `sess_options` can be neither seen nor copied."""
    if diagnostic.code != "unknown-op":
        return diagnostic
    hint = (
        "gepass.InferenceSession cannot honour `register_custom_ops_library`: write `engine ort "
        '{ options = {custom_op_libraries: ["PATH"]} }`, and pass `allow_libraries=True`'
    )
    return evolve(diagnostic, hint=hint)


def _absence(engine: EngineSpec) -> Diagnostic | None:
    absence = ProviderSettings(engine).provider.absence
    return absence.diagnostics[0] if absence else None


def _passed_over(cause: Diagnostic) -> Diagnostic:
    message = f"a provider is passed over: {cause.message}"
    return Diagnostic("warning", message, hint=cause.hint, notes=cause.notes, code="provider")
