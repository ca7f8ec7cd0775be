"""Compares each kernel with stock ONNX Runtime on the feeds that the plan really gave it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from gepass.backends.ort.float16 import round_as_a_device
from gepass.backends.ort.stock import run_kernel
from gepass.engines.executable import Value
from gepass.ir import Kernel, Node, Plan, Tensor
from gepass.lowering.failures import describe_kernel
from gepass.runtime.containers import constant_value
from gepass.support.diagnostics import PlanError, VerificationError
from gepass.verify.baseline import Baseline, Judge, Values, sums_exactly
from gepass.verify.difference import Difference, is_finite
from gepass.verify.replay import cut_open, fed_name
from gepass.verify.tolerances import Tolerances
from gepass.verify.unspecified import is_unsorted, may_be_open, settling


class KernelComparison:
    def __init__(
        self,
        plan: Plan,
        feeds: Values,
        seen: Mapping[Tensor, Value],
        tolerances: Tolerances,
        threads: int | None,
        rounding: Collection[Node] = (),
    ) -> None:
        """`seen` holds the values that passed between the kernels of the outermost graph."""
        self._plan, self._seen, self._tolerances, self._threads = plan, seen, tolerances, threads
        self._feeds = {**feeds, **{fed_name(tensor): value for tensor, value in seen.items()}}
        model = round_as_a_device(cut_open(plan, seen), rounding)
        self._stock = Baseline(
            plan.graph, self._feeds, threads, model, exact_sums=sums_exactly(plan)
        )
        self.error = 0.0
        """The largest among the values that are within their tolerance."""
        self.random: list[Tensor] = []
        self.open: dict[Tensor, Node] = {}
        """Values that differ as ONNX allows, each with the node whose result it leaves open."""
        self.sensitive: list[Tensor] = []
        """Values that differ by about as much as rounding moves stock's."""

    def compare(self, outputs: Values, rerun: Callable[..., object]) -> None:
        """Raises a `PlanError` that names the first kernel whose values differ."""
        plan = self._plan
        position = {kernel: place for place, kernel in enumerate(plan.kernels)}
        claims = [*self._seen.items(), *((t, outputs[t.name]) for t in plan.graph.outputs)]
        claims.sort(key=lambda c: position[plan.kernel_of[p]] if (p := c[0].producer) else -1)
        for tensor, value in claims:
            judge = partial(self._tolerances.compare, tensor)
            difference, _ = self._stock.nearest(tensor.name, value, judge)
            if difference.fault is None:
                self.error = max(self.error, difference.error)
            elif tensor.producer is None:
                raise VerificationError(f'output "{tensor.name}" {difference.fault}')
            elif not self._excuse(tensor, value, difference, judge):
                kernel = plan.kernel_of[tensor.producer]
                if kernel.runs_bodies:
                    self._compare_bodies(tensor.producer, rerun)
                raise _differs(kernel, tensor, difference.fault)

    def _excuse(self, tensor: Tensor, value: Value, difference: Difference, judge: Judge) -> bool:
        stock = self._stock
        if stock.is_random(tensor.name, judge):
            self.random.append(tensor)
            return is_finite(value) or not is_finite(stock.values[tensor.name])
        if node := self._open_cause(tensor, value, judge):
            self.open[tensor] = node
        elif not self._tolerances.given and stock.sensitivity(
            tensor.name, difference, slight=self._tolerances.is_slight(tensor, difference)
        ):
            self.sensitive.append(tensor)
        else:
            return False
        return True

    def _open_cause(self, tensor: Tensor, value: Value, judge: Judge) -> Node | None:
        """What follows an open result inside its kernel cannot be compared at all."""
        expected = self._stock.values[tensor.name]
        for node in self._upstream_in_kernel(tensor):
            if unsorted := next(filter(is_unsorted, node.body), None):
                return unsorted
            if may_be_open(node) and (settle := settling(node, self._operands(node))):
                if node is not tensor.producer:
                    return node
                if np.shape(value) == expected.shape:
                    return None if judge(settle(value), settle(expected)).fault else node
        return None

    def _upstream_in_kernel(self, tensor: Tensor) -> list[Node]:
        assert tensor.producer is not None
        members, reached = self._plan.kernel_of[tensor.producer].members, {tensor.producer}
        for node in reversed(members):
            if node in reached:
                reached.update(node.producers)
        return [node for node in members if node in reached]

    def _operands(self, node: Node) -> list[Value]:
        def value(tensor: Tensor) -> Value:
            if tensor.producer:
                return self._inner_values[tensor.name]
            return (
                self._feeds[tensor.name] if tensor.name in self._feeds else constant_value(tensor)
            )

        return [value(tensor) for tensor in node.inputs if tensor]

    @cached_property
    def _inner_values(self) -> Values:
        graph = self._plan.graph
        read = [t for node in graph.nodes if may_be_open(node) for t in node.inputs]
        model = cut_open(self._plan, self._seen, [t for t in read if t and t.producer])
        return Baseline(graph, self._feeds, self._threads, model).values

    def _compare_bodies(self, owner: Node, rerun: Callable[..., object]) -> None:
        inside = {self._plan.kernel_of[node] for node in owner.body}
        faults: list[PlanError] = []

        def check(kernel: Kernel, given: Sequence[Value], made: Sequence[Value], _: float) -> None:
            if kernel in inside and kernel.outputs and not faults:
                expected = run_kernel(kernel, given)
                for output, ours, theirs in zip(kernel.outputs, made, expected, strict=True):
                    if fault := self._tolerances.compare(output, ours, theirs).fault:
                        faults.append(_differs(kernel, output, fault))

        rerun(check)
        if faults:
            raise faults[0]


def _differs(kernel: Kernel, tensor: Tensor, fault: str) -> PlanError:
    return VerificationError(
        f"{describe_kernel(kernel)} is the first whose values differ from stock ONNX Runtime's",
        notes=[f'"{tensor.name}" {fault}'],
    )
