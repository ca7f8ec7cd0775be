"""Runs a rewrite's body against what it replaces, on stock ONNX Runtime's own kernels."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto

from gepass.backends.ort.session import RefusedError, Session, session_options
from gepass.targets.onnx.rewriting.excerpts import Excerpt
from gepass.targets.onnx.source import ModelSource
from gepass.verify.crashes import may_crash
from gepass.verify.difference import first_wrong, magnitude, unlike
from gepass.verify.edge_values import Feeds, Sample, Sampler, Sizes

_ROUNDING = {"float16": (1e-2, 1e-3), "bfloat16": (5e-2, 1e-2)}
_FINE_ROUNDING = 1e-4, 1e-6
"""The relative and the absolute difference that rounding may make."""
_LARGEST_USUAL = 1e6
_MOST_ELEMENTS = 1 << 26
_LAST_PLACE = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-23, "float64": 2.0**-52}
_PERTURBATIONS = 4
_BACKWARD_ERROR = 8
"""In units in the last place of the inputs."""


class Agrees(NamedTuple):
    error: float
    """The largest difference, relative where the value is above 1."""
    out_of_range: str | None = None
    """Where a rule with a tolerance has chosen float16: the first extreme sample that it fails."""


class Differs(NamedTuple):
    how: str
    error: float = math.inf


class Unchecked(NamedTuple):
    reason: str


Verdict = Agrees | Differs | Unchecked


def compare_forms(excerpt: Excerpt, tolerance: float) -> Verdict:
    if reason := excerpt.why_not_comparable():
        return Unchecked(reason)
    original, replacement = excerpt.original(), excerpt.replacement()
    sampler = Sampler(excerpt, original, replacement)
    try:
        before = _session(original, excerpt.source)
        sizes = _workable_sizes(before, sampler)
    except RefusedError as refusal:
        return Unchecked(f"the original cannot run here: {refusal}")
    if isinstance(sizes, Unchecked):
        return sizes
    try:
        after = _session(replacement, excerpt.source)
    except RefusedError as refusal:
        if refusal.unimplemented or refusal.unknown_op:
            return Unchecked(f"the replacement cannot run here: {refusal}")
        return Differs(f"it cannot be loaded: {refusal}")

    resized = list(sampler.resized(sizes))
    if _crash([before, after], resized):
        resized = [sample for sample in resized if not _crash([before], [sample])]
        if fatal := next((s for s in resized if _crash([before, after], [s])), None):
            return Differs(f"on {fatal.about}, it crashes ONNX Runtime")

    error, out_of_range = 0.0, None
    for sample, expected in _expectations(before, chain(sampler.samples(sizes), resized)):
        try:
            results = after.run(dict(sample.feeds))
        except RefusedError as refusal:
            return Differs(f"on {sample.about}, it fails: {refusal}")
        for at, tensor in enumerate(excerpt.outputs):
            ours, theirs = np.asarray(results[at]), np.asarray(expected[at])
            gap, fault = _compare(ours, theirs, tolerance)
            if fault and sample.ill_conditioned and "float" in theirs.dtype.name:
                slack = _BACKWARD_ERROR * _sensitivity(before, sample.feeds, at, theirs)
                gap, fault = _compare(ours, theirs, tolerance, slack)
            how = f'on {sample.about}, "{tensor.name}" {fault}'
            if not fault:
                error = max(error, gap)
            elif tolerance and sample.extreme and excerpt.narrows:
                out_of_range = out_of_range or how
            else:
                return Differs(how, gap)
    return Agrees(error, out_of_range)


def _session(model: ModelProto, source: ModelSource) -> Session:
    options = session_options(1, optimise=False, custom_ops=source.custom_op_libraries)
    return Session(model, source.weights, options)


def _workable_sizes(original: Session, sampler: Sampler) -> Sizes | Unchecked:
    """The first at which the original takes any sample."""
    reason = f"its inputs have more than {_MOST_ELEMENTS:,} elements"
    for sizes in sampler.usual_sizes():
        for sample in sampler.samples(sizes) if sampler.elements(sizes) <= _MOST_ELEMENTS else ():
            try:
                original.run(dict(sample.feeds))
                return sizes
            except RefusedError as refusal:
                reason = f"the original cannot run on samples: {refusal}"
    return Unchecked(reason)


def _expectations(
    original: Session, samples: Iterable[Sample]
) -> Iterator[tuple[Sample, Sequence[Any]]]:
    """The samples that the original takes."""
    partial = False
    for sample in samples:
        try:
            expected = original.run(dict(sample.feeds))
        except RefusedError:
            continue
        # What makes NaN of an infinity, or even of plain numbers, promises nothing about it.
        gives_nan = any(np.any(value != value) for value in expected)
        partial |= gives_nan and sample.finite and not sample.ill_conditioned
        if sample.finite or not (gives_nan or partial):
            yield sample, expected


def _crash(sessions: list[Session], samples: list[Sample]) -> bool:
    """Some of ONNX Runtime's kernels, such as Einsum's, divide by a size of 0."""

    def run_all() -> None:
        for sample in empty:
            with suppress(RefusedError):
                for session in sessions:
                    session.run(dict(sample.feeds))

    empty = [sample for sample in samples if any(a.size == 0 for a in sample.feeds.values())]
    return bool(empty) and may_crash(run_all)


def _sensitivity(original: Session, feeds: Feeds, output: int, expected: NDArray[Any]) -> float:
    """How far the original's own result moves when its inputs move in their last place."""
    random, most = np.random.default_rng(0), 0.0

    def perturbed(array: NDArray[Any]) -> NDArray[Any]:
        if array.dtype.name not in _LAST_PLACE:
            return array
        steps = random.integers(-1, 2, array.shape) * _LAST_PLACE[array.dtype.name]
        return np.asarray(array.astype(np.float64) * (1 + steps)).astype(array.dtype)

    with np.errstate(all="ignore"):
        for _ in range(_PERTURBATIONS):
            try:
                moved = original.run({name: perturbed(a) for name, a in feeds.items()})[output]
            except RefusedError:
                continue
            if moved.shape == expected.shape:
                gaps = moved.astype(np.float64) - expected.astype(np.float64)
                most = max(most, magnitude(np.asarray(gaps)))
    return most


def _compare(
    ours: NDArray[Any], expected: NDArray[Any], tolerance: float, slack: float | None = None
) -> tuple[float, str | None]:
    """The largest difference, relative where the value is above 1, and what is past the limit.

    With a `slack`, neither a difference within it counts, nor a result that the original has lost.
    """
    if ours.shape != expected.shape or ours.dtype != expected.dtype:
        return math.inf, unlike(ours, expected).fault
    gap, wrong = math.inf, np.asarray(ours != expected)
    if not wrong.any():
        return 0, None
    if ours.dtype.kind != "O":
        with np.errstate(all="ignore"):
            a, b = ours[wrong].astype(np.float64), expected[wrong].astype(np.float64)
            sizes = np.where(np.isfinite(b), np.abs(b), 0)
            gaps = np.abs(a - b)
            gaps[np.isnan(gaps)] = np.inf
            gaps[np.isnan(a) & np.isnan(b)] = 0
            if slack is not None:
                gaps[(gaps <= slack) | ~np.isfinite(b)] = 0
            limits = tolerance * np.maximum(sizes, 1)
            if "float" in ours.dtype.name:
                relative, absolute = _ROUNDING.get(ours.dtype.name, _FINE_ROUNDING)
                limits += absolute + relative * np.maximum(sizes, _usual_size(expected))
            else:
                gaps = np.maximum(gaps, 1)  # float64 cannot tell the largest integers apart.
            gap = float(np.max(gaps / np.maximum(sizes, 1)))
            wrong[wrong.copy()] = gaps > limits
    return gap, first_wrong(ours, expected, wrong)


def _usual_size(array: NDArray[Any]) -> float:
    """A sum that cancels keeps the rounding of its terms, which are of this size.

    The median, unlike a mean, is not swayed by a mask's huge numbers.
    """
    some = np.abs(array.ravel()[:: 1 + array.size // 4099].astype(np.float64))
    some = some[np.isfinite(some) & (some > 0)]
    return min(float(np.median(some)), _LARGEST_USUAL) if some.size else 0
