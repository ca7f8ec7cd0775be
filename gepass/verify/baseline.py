"""What stock ONNX Runtime makes of one model and its inputs, and how firm that result is."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial

import ml_dtypes
import numpy as np
from onnx import ModelProto, TensorProto, numpy_helper

from gepass.diagnostics import LaunchError
from gepass.engines.executable import Value
from gepass.engines.ort.stock import StockSession
from gepass.ir import Graph
from gepass.runtime.containers import Array, map_arrays
from gepass.targets.onnx.pieces import weightless_model
from gepass.targets.onnx.source import model_source
from gepass.targets.onnx.weights import stored_tensors
from gepass.verify.difference import Difference, compare, worst

Values = Mapping[str, Value]
Judge = Callable[[Value, Value], Difference]

_TOSSES = 24
_TRIALS = 3
_ABOUT = 4
"""Stock is about as sensitive as a plan if it moves by at least a quarter as much."""
_NUDGE_STEPS = {"float64": 8, "float32": 8, "float16": 1, "bfloat16": 1}
"""A kernel's usual rounding error, in steps of the type. The short types are summed in float32."""
_FLOATS = (TensorProto.DOUBLE, TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16)
_NUDGED_ELEMENTS = 1 << 24
"""Of weights, the smallest first: each that is nudged has to be held in the model itself."""


class Baseline:
    """Each session is made when its result is first asked for, and most never are."""

    def __init__(
        self, graph: Graph, feeds: Values, threads: int | None, model: ModelProto | None = None
    ) -> None:
        """`model` stands in for `weightless_model(graph)`."""
        self._graph, self._feeds, self._threads, self._model = graph, feeds, threads, model
        self._repeats: list[Values] = []
        self._nudged: dict[int, Values | None] = {}

    def _copy(self) -> ModelProto:
        if self._model is None:
            return weightless_model(self._graph)
        copy = ModelProto()
        copy.CopyFrom(self._model)
        return copy

    def _open(self, *, optimise: bool) -> StockSession:
        model = None if self._model is None else self._copy()
        return StockSession(self._graph, self._threads, weightless=model, optimise=optimise)

    @cached_property
    def _first(self) -> tuple[StockSession, Values]:
        try:
            return (session := self._open(optimise=True)), session.run(self._feeds)
        except LaunchError as failure:
            with suppress(LaunchError):  # The fault may be its optimiser's.
                return (session := self._open(optimise=False)), session.run(self._feeds)
            raise failure

    @property
    def values(self) -> Values:
        return self._first[1]

    @cached_property
    def unoptimised(self) -> Values:
        try:
            return self._open(optimise=False).run(self._feeds)
        except LaunchError:
            return self.values

    def nearest(self, name: str, ours: Value, judge: Judge) -> tuple[Difference, bool]:
        """The difference from stock's value, or from its unoptimised one if only that agrees."""
        difference = judge(ours, self.values[name])
        if difference.fault and not (plain := judge(ours, self.unoptimised[name])).fault:
            return plain, True
        return difference, False

    def is_random(self, name: str, judge: Judge) -> bool:
        """Whether stock disagrees with itself. A few coin tosses may agree by chance."""
        session, first = self._first
        for turn in range(1 + _TOSSES // max(getattr(first[name], "size", _TOSSES), 1)):
            if turn == len(self._repeats):
                self._repeats.append(session.run(self._feeds))
            if judge(first[name], self._repeats[turn][name]).fault:
                return True
        return False

    def sensitivity(self, name: str, gap: Difference, *others: Values) -> float | None:
        """How far rounding alone moves stock's value, if that accounts for `gap`.

        `others` are further results of stock's that count as its own spread.
        """
        if gap.gross:
            return None
        spread = Difference()
        for values in self._variations(others):
            moved = compare(values[name], self.values[name], 0, 0)
            spread = spread if moved.gross else worst([spread, moved])
            if gap.error <= _ABOUT * spread.error and gap.rms <= _ABOUT * spread.rms:
                return spread.error
        return None

    def _variations(self, others: tuple[Values, ...]) -> Iterator[Values]:
        yield from others
        for trial in range(_TRIALS):
            if trial not in self._nudged:
                self._nudged[trial] = self._run_nudged(partial(_nudge, trial=trial))
            if values := self._nudged[trial]:
                yield values

    def _run_nudged(self, nudge: Callable[[Array], Array]) -> Values | None:
        model, weights = self._copy(), model_source(self._graph).weights
        floats = [tensor for tensor in stored_tensors(model) if tensor.data_type in _FLOATS]
        elements = 0
        for tensor in sorted(floats, key=lambda tensor: math.prod(tensor.dims)):
            elements += math.prod(tensor.dims)
            if elements <= _NUDGED_ELEMENTS:
                tensor.CopyFrom(numpy_helper.from_array(nudge(weights.array(tensor)), tensor.name))
        feeds = {name: map_arrays(nudge, value) for name, value in self._feeds.items()}
        try:
            return StockSession(self._graph, self._threads, weightless=model).run(feeds)
        except LaunchError:
            return None


def _nudge(array: Array, trial: int) -> Array:
    """Each number a rounding error up or down. Equal ones stay equal, and round ones exact."""
    steps = _NUDGE_STEPS.get(array.dtype.name)
    if steps is None:
        return array
    with np.errstate(all="ignore"):
        exact = array.astype(np.float64).ravel()
        hashed = exact.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        up = (hashed >> np.uint64(63 - trial)) & np.uint64(1)
        size = steps * float(ml_dtypes.finfo(array.dtype).eps)  # type: ignore[no-untyped-call]
        nudged = np.where(exact * 16 % 1 > 0, exact * np.where(up, 1 + size, 1 - size), exact)
        return nudged.astype(array.dtype).reshape(array.shape)
