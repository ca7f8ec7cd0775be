"""`gepass.install`: gepass in the place of stock's session, for code that makes its own."""

from __future__ import annotations

import itertools
import json
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, Self

import onnxruntime
from attrs import frozen
from onnxruntime.capi import onnxruntime_inference_collection as stock

from gepass.api import checked_path, rule_paths
from gepass.backends import catalog
from gepass.drop_in import session
from gepass.drop_in.binding import IOBinding
from gepass.drop_in.errors import also, is_unhonoured
from gepass.drop_in.planning import UNREADABLE
from gepass.drop_in.providers import implied_engines
from gepass.ir.graph import NOTHING
from gepass.lang.program import load_program
from gepass.support.diagnostics import GepassError, InputError
from gepass.support.files import writing

_PathLike = str | os.PathLike[str]
_session_numbers = itertools.count(1)


@frozen
class Policy:
    """What every session of an installation is given."""

    rules: list[Path]
    params: Mapping[str, object] = NOTHING
    param_texts: Mapping[str, str] = NOTHING
    allow_libraries: bool = False
    report: Path | None = None

    def check(self) -> None:
        """So that a mistake shows now, and not in a library that may swallow it."""
        providers = {*onnxruntime.get_all_providers(), "WebGpuExecutionProvider"}
        load_program(
            self.rules,
            self.params,
            param_texts=self.param_texts,
            allow_libraries=self.allow_libraries,
            implied=implied_engines({name: {} for name in providers}),
            catalog=catalog,
        )
        try:
            if self.report:
                self.report.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot make the folder {self.report}: {error.strerror}") from None


class InferenceSession(session.InferenceSession):
    """Where gepass cannot honour what it is asked, it hands every call to a session of stock's."""

    _policy: ClassVar[Policy]
    _stock: Any = None

    def __init__(self, path_or_bytes: Any, *arguments: Any, **keywords: Any) -> None:
        policy, self._param_texts = self._policy, self._policy.param_texts
        self._open_stock = partial(stock.InferenceSession, path_or_bytes, *arguments, **keywords)
        own = {name: getattr(policy, name) for name in ("rules", "params", "allow_libraries")}
        self._starting = True
        try:
            super().__init__(path_or_bytes, *arguments, **own | keywords)
        except GepassError as error:
            if not (is_unhonoured(error) or error.diagnostics[0].code == UNREADABLE):
                raise
            self._give_way(error)
        finally:
            self._starting = False
        if policy.report and self._stock is None:
            _write_report(self, policy.report)

    def _give_way(self, error: GepassError) -> None:
        try:
            self._stock = self._open_stock()
        except Exception as refusal:  # Its errors share no base class.
            raise also(error, type(refusal)) from refusal
        self._takes_own_binding = False
        said = error.diagnostics[0].message
        warnings.warn(
            f"this session runs on stock ONNX Runtime, without rules: {said}", stacklevel=3
        )

    def run_with_iobinding(self, iobinding: Any, run_options: Any = None) -> None:
        def on_stock(feeds: Mapping[str, Any], _: object) -> dict[str, Any]:
            values = self._stock.run(None, feeds, run_options)
            return dict(zip(self._output_names, values, strict=True))

        if self._stock is None:
            try:
                return super().run_with_iobinding(iobinding, run_options)
            except GepassError as error:
                if not is_unhonoured(error):
                    raise
                self._give_way(error)
        if isinstance(iobinding, IOBinding):  # It was made before the session gave way.
            return iobinding._execute(on_stock, None)
        self._stock.run_with_iobinding(iobinding, run_options)
        return None

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__(name) if self._stock is None else getattr(self._stock, name)


def _forwarding(name: str) -> Callable[..., Any]:
    ours = getattr(session.InferenceSession, name)

    def method(self: InferenceSession, *arguments: Any, **keywords: Any) -> Any:
        if self._stock is None:
            try:
                return ours(self, *arguments, **keywords)
            except GepassError as error:
                if self._starting or not is_unhonoured(error):
                    raise
                self._give_way(error)
        return getattr(self._stock, name)(*arguments, **keywords)

    method.__name__, method.__doc__ = name, ours.__doc__
    return method


for _name in dir(stock.InferenceSession):
    if not _name.startswith("_") and _name not in vars(InferenceSession):
        setattr(InferenceSession, _name, _forwarding(_name))


def _write_report(made: InferenceSession, folder: Path) -> None:
    """The process and a count are in the names, since most models are called `model.onnx`."""
    from gepass.report.page import render_page

    plan, model = made.plan, Path(made._model_path or "model")
    stem = re.sub(r"[^\w-]", "_", model.stem)[:80]
    name = f"{stem}-{os.getpid()}-{next(_session_numbers)}"
    report = json.dumps({**plan.report(), "model": made._model_path}, indent=1)
    page = render_page(plan._plan, plan._registry, model.name, plan._lowered.peak_bytes, NOTHING)
    for suffix, text in ((".json", report), (".html", page)):
        with writing(folder / f"{name}{suffix}") as file:
            file.write(text.encode())


class Installation:
    """What `install` returns. Call `undo`, or use it as a context manager."""

    def __init__(self, policy: Policy) -> None:
        own = type("InferenceSession", (InferenceSession,), {"_policy": policy})
        classes = {"InferenceSession": own, "IOBinding": IOBinding}
        before = {name: vars(onnxruntime).get(name, getattr(stock, name)) for name in classes}
        self._swaps = [(before[name], classes[name]) for name in classes]
        vars(onnxruntime).update(before)
        _rebind(self._swaps)

    def undo(self) -> None:
        """Sessions that exist keep their rules."""
        _rebind([(new, old) for old, new in self._swaps])
        self._swaps = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()


def _rebind(swaps: list[tuple[type, type]]) -> None:
    """Also in the modules that have run `from onnxruntime import InferenceSession` already."""
    replacements = {id(old): new for old, new in swaps}
    for name, module in list(sys.modules.items()):
        if not name.startswith(("gepass.", "onnxruntime.capi")) and isinstance(module, ModuleType):
            names = ModuleType.__getattribute__(module, "__dict__")  # A lazy module stays unloaded.
            names.update(
                {k: replacements[id(v)] for k, v in list(names.items()) if id(v) in replacements}
            )


def install(
    rules: Iterable[_PathLike] | _PathLike | None = None,
    params: Mapping[str, object] | None = None,
    *,
    allow_libraries: bool = False,
    report: _PathLike | None = None,
) -> Installation:
    """From now on, `onnxruntime.InferenceSession` runs models under these rules.

    `report` is a folder, which gets each session's report and page.
    """
    policy = Policy(
        [path.absolute() for path in rule_paths(rules)],
        dict(params or {}),
        allow_libraries=allow_libraries,
        report=None if report is None else checked_path(report).absolute(),
    )
    policy.check()
    return Installation(policy)


def install_for_exec(settings: str) -> None:
    """`settings` is what `gepass exec` has put in the environment."""
    given = json.loads(settings)
    rules, report = map(Path, given.pop("rules")), given.pop("report")
    Installation(Policy([*rules], report=report and Path(report), **given))
