"""How far one value is from another."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from gepass.engines.executable import Value
from gepass.runtime.containers import Array


class Difference(NamedTuple):
    error: float = 0.0
    """The largest absolute difference between finite numbers."""
    fault: str | None = None
    """What is past the tolerance, as a clause. None if nothing is."""
    rms: float = 0.0
    """The root of the mean square of the differences."""
    gross: bool = False
    """Whether they differ in type, in shape, or in what is not finite. No rounding does that."""


def compare(
    ours: Value, expected: Value, rtol: float, atol: float | Callable[[Array], float]
) -> Difference:
    """NaN equals NaN. Whatever is no floating-point number must be equal.

    A function for `atol` is asked about each expected array, and about a map's values together.
    """
    if isinstance(expected, list) and isinstance(ours, list):
        if len(ours) != len(expected):
            return Difference(fault=f"has {len(ours)} items, not {len(expected)}", gross=True)
        return worst(compare(a, b, rtol, atol) for a, b in zip(ours, expected, strict=True))
    if isinstance(expected, dict) and isinstance(ours, dict):
        if ours.keys() != expected.keys():
            return Difference(fault="has other keys", gross=True)
        if callable(atol):
            atol = atol(np.array(list(expected.values())))
        return worst(compare(ours[key], expected[key], rtol, atol) for key in expected)
    if any(value is None or isinstance(value, list | dict) for value in (ours, expected)):
        return Difference() if ours is expected else unlike(ours, expected)
    expected = np.asarray(expected)
    atol = atol(expected) if callable(atol) else atol
    return _compare_arrays(np.asarray(ours), expected, rtol, atol)


def worst(differences: Iterable[Difference]) -> Difference:
    """The largest errors, and the first fault."""
    so_far = Difference()
    for error, fault, rms, gross in differences:
        so_far = Difference(
            max(so_far.error, error),
            so_far.fault or fault,
            max(so_far.rms, rms),
            so_far.gross or gross,
        )
    return so_far


def is_finite(value: Value) -> bool:
    """True for all but an array with a NaN or an infinity."""
    inexact = isinstance(value, np.ndarray) and _is_inexact(value)
    return not inexact or bool(np.isfinite(value).all())


def magnitude(array: Array) -> float:
    """That of its largest finite number. 0 if it holds no floating-point numbers."""
    if not _is_inexact(array):
        return 0.0
    with np.errstate(all="ignore"):
        sizes = np.abs(array if array.dtype.kind == "c" else array.astype(np.float64))
    return float(np.max(sizes, where=np.isfinite(sizes), initial=0))


def _is_inexact(array: Array) -> bool:
    return "float" in array.dtype.name or array.dtype.kind == "c"


def _compare_arrays(ours: Array, expected: Array, rtol: float, atol: float) -> Difference:
    if ours.shape != expected.shape or (ours.dtype != expected.dtype and ours.dtype.kind != "U"):
        return unlike(ours, expected)
    if ours.dtype.kind in "OSU":
        wrong = np.asarray(ours != expected)
        gaps = wrong.astype(np.float64)
    else:
        wide = np.complex128 if ours.dtype.kind == "c" else np.float64
        with np.errstate(all="ignore"):
            a, b = ours.astype(wide), expected.astype(wide)
            close = np.isclose(a, b, rtol, atol, equal_nan=True)
            gaps = np.abs(a - b)
            wrong = ~np.asarray(close if _is_inexact(ours) else ours == expected)
    finite = np.isfinite(gaps)
    error = float(np.max(gaps, where=finite, initial=0))
    rms = error and error * float(np.sqrt(np.mean(np.square(gaps / error), where=finite)))
    fault = first_wrong(ours, expected, wrong)
    return Difference(error, fault, rms, bool((wrong & ~finite).any()))


def first_wrong(ours: Array, expected: Array, wrong: Array) -> str | None:
    """The clause that says how many elements are `wrong`, and shows the first."""
    if not wrong.any():
        return None
    first = tuple(int(i) for i in np.unravel_index(np.argmax(wrong), wrong.shape))
    return (
        f"differs in {np.count_nonzero(wrong):,} of {wrong.size:,} elements, first at "
        f"{list(first)}: {ours[first]!s}, not {expected[first]!s}"
    )


def unlike(ours: Value, expected: Value) -> Difference:
    return Difference(fault=f"is {_kind(ours)}, not {_kind(expected)}", gross=True)


def _kind(value: Value) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    return "empty" if value is None else f"a {type(value).__name__}"
