"""How far one value is from another."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gepass.engines.executable import Value
from gepass.runtime.containers import Array


class Difference(NamedTuple):
    error: float = 0.0
    """The largest absolute difference between finite numbers."""
    fault: str | None = None
    """What is past the tolerance, as a clause. None if nothing is."""


def compare(ours: Value, expected: Value, rtol: float, atol: float) -> Difference:
    """NaN equals NaN. Whatever is no floating-point number must be equal."""
    if isinstance(expected, list) and isinstance(ours, list):
        if len(ours) != len(expected):
            return Difference(fault=f"has {len(ours)} items, not {len(expected)}")
        return worst(compare(a, b, rtol, atol) for a, b in zip(ours, expected, strict=True))
    if isinstance(expected, dict) and isinstance(ours, dict):
        if ours.keys() != expected.keys():
            return Difference(fault="has other keys")
        return worst(compare(ours[key], expected[key], rtol, atol) for key in expected)
    if any(value is None or isinstance(value, list | dict) for value in (ours, expected)):
        same = ours is expected
        return Difference(fault=None if same else f"is {_kind(ours)}, not {_kind(expected)}")
    return _compare_arrays(np.asarray(ours), np.asarray(expected), rtol, atol)


def worst(differences: Iterable[Difference]) -> Difference:
    """The largest error, and the first fault."""
    error, fault = 0.0, None
    for difference in differences:
        error, fault = max(error, difference.error), fault or difference.fault
    return Difference(error, fault)


def _compare_arrays(ours: Array, expected: Array, rtol: float, atol: float) -> Difference:
    if ours.shape != expected.shape or (ours.dtype != expected.dtype and ours.dtype.kind != "U"):
        return Difference(fault=f"is {_kind(ours)}, not {_kind(expected)}")
    error = 0.0
    if "float" in ours.dtype.name or ours.dtype.kind == "c":
        wide = np.complex128 if ours.dtype.kind == "c" else np.float64
        with np.errstate(all="ignore"):
            a, b = ours.astype(wide), expected.astype(wide)
            wrong = ~np.isclose(a, b, rtol, atol, equal_nan=True)
            gaps = np.abs(a - b)
        error = float(np.max(gaps, where=np.isfinite(gaps), initial=0))
    else:
        wrong = np.asarray(ours != expected)
    if not wrong.any():
        return Difference(error)
    first = tuple(int(i) for i in np.unravel_index(np.argmax(wrong), wrong.shape))
    return Difference(
        error,
        f"differs in {np.count_nonzero(wrong):,} of {wrong.size:,} elements, first at "
        f"{list(first)}: {ours[first]!s}, not {expected[first]!s}",
    )


def _kind(value: Value) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    return "empty" if value is None else f"a {type(value).__name__}"
