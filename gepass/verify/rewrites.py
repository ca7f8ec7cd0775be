"""Runs each distinct `replace` against what it replaces, on stock ONNX Runtime's own kernels."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto

from gepass.diagnostics import Diagnostic, PlanError, counted
from gepass.engines.ort.session import RefusedError, Session, session_options
from gepass.ir import Origin, Plan
from gepass.ir.record import Rewrite
from gepass.targets.onnx.rewriting.excerpts import Excerpt
from gepass.targets.onnx.source import ModelSource
from gepass.verify.edge_values import Sample, samples, shapes_to_try

_ROUNDING = {"float16": (1e-2, 1e-3), "bfloat16": (5e-2, 1e-2)}
_FINE_ROUNDING = 1e-4, 1e-6
"""The relative and the absolute difference that rounding may make."""
_LARGEST_USUAL = 1e6
_MOST_ELEMENTS = 1 << 26


class _Unchecked(Exception):
    """Why the two cannot be compared here."""


def check_replacements(plan: Plan) -> list[Diagnostic]:
    """Raises a `PlanError` for a difference. Returns the warnings and notes."""
    outcomes: dict[Hashable, float | str] = {}
    unchecked: dict[tuple[Origin, str], list[Rewrite]] = {}
    admitted: dict[tuple[Origin, float], list[float]] = {}
    for rewrite in plan.record.rewrites:
        if rewrite.function is None:
            continue
        excerpt = Excerpt(rewrite)
        key = excerpt.key()
        if key not in outcomes:
            try:
                outcomes[key] = _largest_error(rewrite, excerpt)
            except _Unchecked as obstacle:
                outcomes[key] = str(obstacle)
        if isinstance(outcome := outcomes[key], str):
            unchecked.setdefault((rewrite.origin, outcome), []).append(rewrite)
        else:
            rewrite.error = outcome
            if rewrite.tolerance:
                admitted.setdefault((rewrite.origin, rewrite.tolerance), []).append(outcome)

    said = []
    for (origin, reason), (first, *others) in unchecked.items():
        more = f" and {len(others):,} more" if others else ""
        message = f'the rule `{origin.rule}` is unchecked at "{first.last.name}"{more}: {reason}'
        said.append(Diagnostic("warning", message, tuple(filter(None, [origin.span]))))
    for (origin, tolerance), errors in admitted.items():
        message = (
            f"the rule `{origin.rule}` approximates in {counted(len(errors), 'place')}: it differs "
            f"by up to {max(errors):.1e} on samples, within its tolerance of {tolerance:g}"
        )
        said.append(Diagnostic("note", message, tuple(filter(None, [origin.span]))))
    return said


def _largest_error(rewrite: Rewrite, excerpt: Excerpt) -> float:
    if reason := excerpt.why_not_comparable():
        raise _Unchecked(reason)
    try:
        before = _session(excerpt.original(), excerpt.source)
    except RefusedError as refusal:
        raise _Unchecked(f"the original cannot run here: {refusal}") from None
    expectations = _expectations(before, excerpt)
    first = next(expectations)
    try:
        after = _session(excerpt.replacement(), excerpt.source)
    except RefusedError as refusal:
        if refusal.unimplemented or "is not a registered function/op" in str(refusal):
            raise _Unchecked(f"the replacement cannot run here: {refusal}") from None
        raise _differs(rewrite, f"it cannot be loaded: {refusal}") from None

    error = 0.0
    for sample, expected in chain([first], expectations):
        try:
            results = after.run(dict(sample.feeds))
        except RefusedError as refusal:
            raise _differs(rewrite, f"on {sample.about}, it fails: {refusal}") from None
        for tensor, ours, theirs in zip(excerpt.outputs, results, expected, strict=True):
            gap, fault = _compare(np.asarray(ours), np.asarray(theirs), rewrite.tolerance)
            if fault:
                hint = f"to admit that, add `with {{tolerance: {_round_up(gap):g}}}`"
                note = f'on {sample.about}, "{tensor.name}" {fault}'
                raise _differs(rewrite, note, hint if 0 < gap < 0.1 else None)
            error = max(error, gap)
    return error


def _session(model: ModelProto, source: ModelSource) -> Session:
    options = session_options(1, optimise=False, custom_ops=source.custom_op_libraries)
    return Session(model, source.weights, options)


def _expectations(original: Session, excerpt: Excerpt) -> Iterator[tuple[Sample, Sequence[Any]]]:
    """The samples that the original takes, at the first sizes at which it takes any."""
    reason = f"its inputs have more than {_MOST_ELEMENTS:,} elements"
    for shapes in shapes_to_try(excerpt.inputs, excerpt.constants):
        if sum(map(math.prod, shapes)) > _MOST_ELEMENTS:
            continue
        ran = partial = False
        for sample in samples(excerpt.inputs, shapes, divides=excerpt.divides):
            try:
                expected = original.run(dict(sample.feeds))
            except RefusedError as refusal:
                reason = f"the original cannot run on samples: {refusal}"
                continue
            ran = True
            # What makes NaN of an infinity, or even of plain numbers, promises nothing about it.
            gives_nan = any(np.any(value != value) for value in expected)
            partial |= gives_nan and sample.finite
            if sample.finite or not (gives_nan or partial):
                yield sample, expected
        if ran:
            return
    raise _Unchecked(reason)


def _compare(ours: NDArray[Any], expected: NDArray[Any], tolerance: float) -> tuple[float, str]:
    """The largest difference, relative where the value is above 1, and what is past the limit."""
    if ours.shape != expected.shape or ours.dtype != expected.dtype:
        ours_is, expected_is = (f"{array.dtype}{list(array.shape)}" for array in (ours, expected))
        return math.inf, f"is {ours_is}, not {expected_is}"
    if np.array_equal(ours, expected):
        return 0, ""
    gap, wrong = math.inf, np.asarray(ours != expected)
    if ours.dtype.kind != "O":
        relative, absolute = _ROUNDING.get(ours.dtype.name, _FINE_ROUNDING)
        with np.errstate(all="ignore"):
            a, b = ours.astype(np.float64), expected.astype(np.float64)
            finite = np.isfinite(b)
            sizes = np.where(finite, np.abs(b), 0)
            gaps = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.abs(a - b))
            gaps = np.nan_to_num(gaps, nan=np.inf, posinf=np.inf)
            limits = tolerance * np.maximum(sizes, 1)
            if "float" in ours.dtype.name:
                # A sum that cancels keeps the rounding of its terms, which are of the usual size.
                # The median, unlike a mean, is not swayed by a mask's huge numbers.
                some = sizes.ravel()[:: 1 + sizes.size // 4099]
                usual = np.median(some[some > 0]) if some.any() else 0
                limits = (
                    limits + absolute + relative * np.maximum(sizes, min(usual, _LARGEST_USUAL))
                )
            gap, wrong = float(np.max(gaps / np.maximum(sizes, 1))), np.asarray(gaps > limits)
    if not wrong.any():
        return gap, ""
    at = tuple(int(i) for i in np.unravel_index(np.argmax(wrong), wrong.shape))
    return gap, (
        f"differs in {np.count_nonzero(wrong):,} of {wrong.size:,} elements, first at "
        f"{list(at)}: {ours[at]!s}, not {expected[at]!s}"
    )


def _round_up(gap: float) -> float:
    return float(10.0 ** math.ceil(math.log10(gap))) if 0 < gap < math.inf else gap


def _differs(rewrite: Rewrite, note: str, hint: str | None = None) -> PlanError:
    assert rewrite.function is not None
    nodes = ", ".join(f'"{node.name}" ({node.op})' for node in rewrite.replaced[-4:])
    return PlanError(
        f"the rule `{rewrite.origin.rule}` changes the model: `{rewrite.function.name}` differs "
        f"from {nodes}",
        *filter(None, [rewrite.origin.span]),
        notes=[note],
        hint=hint,
    )
