"""What stock ONNX Runtime makes of one model and its inputs, and how firm that result is."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import cached_property, partial
from itertools import product

from onnx import ModelProto, TensorProto, numpy_helper

from gepass.backends.ort.stock import StockSession
from gepass.engines.executable import Value
from gepass.ir import Graph, Plan
from gepass.runtime.containers import map_arrays
from gepass.support.diagnostics import LaunchError
from gepass.targets.onnx.source import model_source
from gepass.targets.onnx.weights import stored_tensors
from gepass.verify.difference import Difference, compare, worst
from gepass.verify.perturbation import perturb_results, perturbed

Values = Mapping[str, Value]
Judge = Callable[[Value, Value], Difference]

_INTEGER_MATMULS = ("MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul")
_TOSSES = 24
_TRIALS = 3
_ABOUT = 4
"""Stock is about as sensitive as a plan if it moves by at least a quarter as much."""
_FLOATS = (TensorProto.DOUBLE, TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16)
_PERTURBED_ELEMENTS = 1 << 24
"""Of weights, the smallest first: each that is perturbed has to be held in the model itself."""


def sums_exactly(plan: Plan) -> bool:
    """Whether it takes an integer matmul away from ONNX Runtime, whose saturation is no value."""
    return any(
        node.op in _INTEGER_MATMULS and engine not in plan.stock_options
        for node, engine in plan.engine_of.items()
    )


class Baseline:
    """Each session is made when its result is first asked for, and most never are."""

    def __init__(
        self,
        graph: Graph,
        feeds: Values,
        threads: int | None,
        model: ModelProto | None = None,
        *,
        exact_sums: bool = False,
    ) -> None:
        """`model` stands in for `weightless_model(graph)`."""
        self._graph, self._feeds, self._model = graph, feeds, model
        self._session = partial(StockSession, graph, threads, exact_sums=exact_sums)
        self._repeats: list[Values] = []
        self._perturbed: dict[tuple[bool, int], Values | None] = {}

    def _open(self, *, optimise: bool) -> StockSession:
        return self._session(weightless=deepcopy(self._model), optimise=optimise)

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
        for repeat in range(1 + _TOSSES // max(getattr(first[name], "size", _TOSSES), 1)):
            if repeat == len(self._repeats):
                self._repeats.append(session.run(self._feeds))
            if judge(first[name], self._repeats[repeat][name]).fault:
                return True
        return False

    def sensitivity(
        self, name: str, gap: Difference, *others: Values, slight: bool = False
    ) -> float | None:
        """How far rounding alone moves stock's value, if that accounts for `gap`.

        `others` are further results of stock's that count as its own spread. A `slight` gap may
        also come from the rounding of any node, as in a value that is all cancellation.
        """
        if gap.gross:
            return None
        spread = Difference()
        for values in self._variations(others, slight):
            moved = compare(values[name], self.values[name], 0, 0)
            spread = spread if moved.gross else worst([spread, moved])
            if gap.error <= _ABOUT * spread.error and gap.rms <= _ABOUT * spread.rms:
                return spread.error
        return None

    def _variations(self, others: tuple[Values, ...], slight: bool) -> Iterator[Values]:
        yield from others
        for key in product((False, True) if slight else (False,), range(_TRIALS)):
            if key not in self._perturbed:
                self._perturbed[key] = self._run_perturbed(*key)
            if values := self._perturbed[key]:
                yield values

    def _run_perturbed(self, every_node: bool, trial: int) -> Values | None:
        source = model_source(self._graph)
        model, weights = deepcopy(self._model or source.model), source.weights
        perturb = partial(perturbed, trial=trial)
        floats = [tensor for tensor in stored_tensors(model) if tensor.data_type in _FLOATS]
        elements = 0
        for tensor in sorted(floats, key=lambda tensor: math.prod(tensor.dims)):
            elements += math.prod(tensor.dims)
            if elements <= _PERTURBED_ELEMENTS:
                moved = perturb(weights.array(tensor))
                tensor.CopyFrom(numpy_helper.from_array(moved, tensor.name))
        if every_node:
            perturb_results(model, self._graph, trial)
        feeds = {name: map_arrays(perturb, value) for name, value in self._feeds.items()}
        try:
            return self._session(weightless=model).run(feeds)
        except LaunchError:
            return None
