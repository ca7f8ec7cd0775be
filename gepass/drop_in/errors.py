"""gepass's errors, as instances of what stock ONNX Runtime raises for the same mistake too."""

from __future__ import annotations

from typing import Any

from onnxruntime.capi import _pybind_state as native

from gepass.support.diagnostics import Diagnostic, GepassError, InputError

CANNOT_HONOUR = "cannot-honour"
Kinds = tuple[type[Exception], ...]

_BY_CODE: dict[str, Kinds] = {
    "missing": (ValueError,),
    "no-array": (RuntimeError, native.InvalidArgument),
    "stopped": (native.Fail,),
}
_OF_A_KERNEL = native.InvalidArgument, native.Fail, native.RuntimeException
"""Which of them stock raises differs from op to op, so the other engines' errors are all three."""


_classes: dict[tuple[type[GepassError], Kinds], type[GepassError]] = {}


def cannot_honour(what: str, why: str) -> InputError:
    return InputError(f"gepass.InferenceSession cannot honour {what}", hint=why, code=CANNOT_HONOUR)


def is_unhonoured(error: BaseException) -> bool:
    return isinstance(error, GepassError) and any(
        each.code in (CANNOT_HONOUR, "unknown-op") for each in error.diagnostics
    )


def also(error: GepassError, *kinds: type[Exception]) -> GepassError:
    missing = tuple(kind for kind in kinds if not isinstance(error, kind))
    return _rebuilt(type(error), missing, error.diagnostics) if missing else error


def of_a_run(error: GepassError) -> GepassError:
    if kinds := _BY_CODE.get(error.diagnostics[0].code):
        return also(error, *kinds)
    if isinstance(error, InputError):
        return also(error, native.InvalidArgument)
    cause: BaseException | None = error
    while cause is not None and type(cause).__module__ != native.Fail.__module__:
        cause = cause.__cause__ or cause.__context__
    return also(error, *((type(cause),) if isinstance(cause, Exception) else _OF_A_KERNEL))


def _rebuilt(own: type[GepassError], kinds: Kinds, said: tuple[Diagnostic, ...]) -> GepassError:
    if (own, kinds) not in _classes:

        def reduce(error: GepassError) -> Any:
            return _rebuilt, (own, kinds, error.diagnostics)

        members = {"__module__": own.__module__, "__reduce__": reduce}
        _classes[own, kinds] = type(own.__name__, (own, *kinds), members)
    return _classes[own, kinds](said)
