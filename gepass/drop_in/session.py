"""The class that stands in for `onnxruntime.InferenceSession`."""

from __future__ import annotations

import inspect
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_inference_collection as stock

from gepass.api import CompiledPlan, rule_paths
from gepass.backends.ort import DEFAULT_PROVIDER
from gepass.backends.ort.arena import shrinking_arenas
from gepass.backends.ort.conversion import to_ort_value
from gepass.drop_in.binding import IOBinding, host_array
from gepass.drop_in.errors import also, cannot_honour, of_a_run
from gepass.drop_in.metadata import Metadata
from gepass.drop_in.options import (
    CallerOptions,
    asks_to_shrink,
    check_run_options,
    raise_if_terminated,
)
from gepass.drop_in.planning import UNREADABLE, SessionArguments, read_model_argument
from gepass.drop_in.providers import read_providers
from gepass.engines.executable import Value
from gepass.ir.graph import NOTHING
from gepass.runtime.inputs import BrokenHintError
from gepass.support.diagnostics import GepassError, InputError, did_you_mean

_PathLike = str | os.PathLike[str]
_STOCK_KEYWORDS = {"disabled_optimizers", "enable_fallback", "read_config_from_model"}


class InferenceSession(stock.InferenceSession):  # type: ignore[misc]
    """Takes what `onnxruntime.InferenceSession` takes, and runs the model under rule files.

    `providers` become engines in that order. `rules`, `params`, `dims` and `allow_libraries` are
    those of `gepass.compile`. It is a subclass only so that clients' `isinstance` checks pass.
    """

    _takes_own_binding = True
    _param_texts: Mapping[str, str] = NOTHING

    def __init__(
        self,
        path_or_bytes: _PathLike | bytes,
        sess_options: onnxruntime.SessionOptions | None = None,
        providers: Sequence[str | tuple[str, Mapping[Any, Any]]] | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        *,
        rules: Iterable[_PathLike] | _PathLike | None = None,
        params: Mapping[str, object] | None = None,
        dims: Mapping[str, int] | None = None,
        allow_libraries: bool = False,
        **kwargs: Any,
    ) -> None:
        if unknown := sorted(kwargs.keys() - _STOCK_KEYWORDS):
            hint = did_you_mean(unknown[0], inspect.signature(InferenceSession).parameters)
            ignored = f"InferenceSession ignores the keyword `{unknown[0]}`, as stock does"
            warnings.warn("; ".join(filter(None, [ignored, hint])), stacklevel=2)
        from_environment = os.environ.get("ORT_LOAD_CONFIG_FROM_MODEL") == "1"
        self._given = SessionArguments(
            read_model_argument(path_or_bytes),
            CallerOptions(sess_options, kwargs.get("disabled_optimizers") or ()),
            [path.absolute() for path in rule_paths(rules)],
            dict(params or {}),
            dict(dims or {}),
            allow_libraries,
            reads_config=int(kwargs.get("read_config_from_model", from_environment)) == 1,
            param_texts=self._param_texts,
        )
        # Stock's are private too, but published clients read them.
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._sess_options_initial = sess_options
        self._enable_fallback = bool(kwargs.get("enable_fallback", True))
        self._fallback_providers = [DEFAULT_PROVIDER]
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._replanning = threading.Lock()
        self._plans: list[CompiledPlan] = []
        weakref.finalize(self, _close, self._plans).atexit = False
        self.set_providers(providers, provider_options)

    @property
    def plan(self) -> CompiledPlan:
        """The plan behind the session, with its report and statistics."""
        return self._planned.plan

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """Plan the model again, on these providers."""
        try:
            named = read_providers(providers, provider_options)
        except InputError as error:
            raise also(error, ValueError) from None
        try:
            planned = self._given.plan(named)
        except GepassError as error:
            is_of_model = (
                not isinstance(error, InputError) or error.diagnostics[0].code == UNREADABLE
            )
            refusal = self._given.stock_error() if is_of_model else None
            raise (also(error, type(refusal)) if refusal else error) from None
        self._plans.append(planned.plan)
        graph = planned.plan._plan.graph
        self._metadata = Metadata(graph, self._given.options)
        self._output_names = [tensor.name for tensor in graph.outputs]
        self._named, self._planned = named, planned
        self._fallback: CompiledPlan | None = None
        _close(self._plans, but=planned.plan)
        for warning in planned.warnings:
            warnings.warn(warning.body(), stacklevel=3)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: onnxruntime.RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs in that order, or all of them."""
        try:
            names = self._checked(output_names) if output_names else self._output_names
            if isinstance(input_feed, Mapping):
                input_feed = {name: _unwrapped(value) for name, value in input_feed.items()}
            results = self._run(run_options, input_feed)
        except GepassError as error:
            raise of_a_run(error) from None
        return [results[name] for name in names]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: onnxruntime.RunOptions | None = None
    ) -> None:
        """Outputs that are bound to a device stay there."""
        if getattr(iobinding, "session", None) is not self:
            raise also(InputError("the binding belongs to another session"), ValueError)
        try:
            iobinding._execute(partial(self._run, run_options), self.plan)
        except GepassError as error:
            raise also(error, RuntimeError) from None

    def create_ortvalue_from_shape_and_type(self, *arguments: Any, **keywords: Any) -> Any:
        """Any session may use it, and not only this one."""
        return onnxruntime.OrtValue.ortvalue_from_shape_and_type(*arguments, **keywords)

    def _run(
        self,
        options: onnxruntime.RunOptions | None,
        feeds: Mapping[str, Value],
        keep: Collection[str] = (),
    ) -> dict[str, Value]:
        observer, shrink = None, False
        if options is not None:
            check_run_options(options)
            observer = lambda *launch: raise_if_terminated(options)  # noqa: E731
            shrink = asks_to_shrink(options)
        try:
            with shrinking_arenas() if shrink else nullcontext():
                try:
                    return self.plan._executor.run(feeds, observer, keep)
                except BrokenHintError:
                    return self._guard_fallback()._executor.run(feeds, observer, keep)
        finally:
            if shrink or not self._given.options.has_arena:
                for plan in self._plans:
                    plan._executor.sessions.pool.release()

    def _checked(self, names: Sequence[str]) -> list[str]:
        if isinstance(names, str) or not isinstance(names, Iterable):
            message = f"`output_names` must be a list or None, not {names!r}"
            raise also(InputError(message), TypeError)
        names = list(names)
        for name in names:
            if name not in self._output_names:
                hint = did_you_mean(str(name), self._output_names)
                raise InputError(f'the model has no output "{name}"', hint=hint)
        return names

    def _guard_fallback(self) -> CompiledPlan:
        with self._replanning:
            if self._fallback is None:
                self._fallback = self._given.plan(self._named, loose=True).plan
                self._plans.append(self._fallback)
            return self._fallback

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, onnxruntime.OrtValue],
        run_options: onnxruntime.RunOptions | None = None,
    ) -> list[onnxruntime.OrtValue]:
        """As `run`, with each output in an `OrtValue` on the host."""
        return [_wrapped(v) for v in self.run(output_names, input_dict_ort_values, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: onnxruntime.RunOptions | None = None,
    ) -> None:
        """Run on another thread, which calls `callback(outputs, user_data, error_text)`."""

        def work() -> None:
            try:
                outputs, error = self.run(output_names, input_feed, run_options), ""
            except GepassError as failure:
                outputs, error = [], str(failure)
            callback(outputs, user_data, error)

        threading.Thread(target=work, name="gepass-run").start()

    def get_inputs(self) -> list[onnxruntime.NodeArg]:
        return self._metadata.inputs()

    def get_outputs(self) -> list[onnxruntime.NodeArg]:
        return self._metadata.outputs()

    def get_overridable_initializers(self) -> list[onnxruntime.NodeArg]:
        return self._metadata.overridable_initializers()

    def get_modelmeta(self) -> onnxruntime.ModelMetadata:
        return self._metadata.model()

    def get_providers(self) -> list[str]:
        """Those that started, in order of preference."""
        return list(self._planned.providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: dict(options) for name, options in self._planned.providers.items()}

    def get_session_options(self) -> onnxruntime.SessionOptions:
        return self._given.options.copy()

    def disable_fallback(self) -> None:
        """Nothing to do: a run that fails is never repeated on another provider."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """Stock's answer when profiling is off."""
        return ""

    def get_profiling_start_time_ns(self) -> int:
        return 0

    def __getattr__(self, name: str) -> Any:
        """Each method that is left to stock's class comes here, for that class's state."""
        if name in _GETTERS and "_planned" in vars(self):
            return getattr(InferenceSession, _GETTERS[name])(self)
        if name in _STOCK_STATE:
            raise _UnsupportedError(
                cannot_honour("this call", "it needs the one session that stock has").diagnostics
            )
        raise AttributeError(f"'InferenceSession' object has no attribute {name!r}")

    def __getstate__(self) -> object:
        """A subclass may define its own."""
        self.plan.__reduce__()


class _UnsupportedError(InputError, AttributeError):
    """An AttributeError too, so that `hasattr` and debuggers go on."""


_GETTERS = {
    "_inputs_meta": "get_inputs",
    "_outputs_meta": "get_outputs",
    "_overridable_initializers": "get_overridable_initializers",
    "_model_meta": "get_modelmeta",
    "_providers": "get_providers",
    "_provider_options": "get_provider_options",
    "_sess_options": "get_session_options",
    "_profiling_start_time_ns": "get_profiling_start_time_ns",
}
_STOCK_STATE = ("_sess", "_input_meminfos", "_output_meminfos", "_input_epdevices")


def _close(plans: list[CompiledPlan], but: CompiledPlan | None = None) -> None:
    for plan in [plan for plan in plans if plan is not but]:
        plans.remove(plan)
        plan.close()


def _unwrapped(value: Any) -> Value:
    return host_array(value) if isinstance(value, onnxruntime.OrtValue) else value


def _wrapped(value: Value) -> onnxruntime.OrtValue:
    if not isinstance(value, np.ndarray) or value.dtype == object:
        raise cannot_honour("`run_with_ort_values` for strings, sequences or maps", "use `run`")
    return to_ort_value(value)
