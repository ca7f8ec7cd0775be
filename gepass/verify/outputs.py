"""Compares a plan's values with stock ONNX Runtime's, and finds the kernel at fault."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

import numpy as np
from attrs import frozen

from gepass.diagnostics import PlanError, counted
from gepass.engines.executable import Value
from gepass.ir import Kernel, Plan, Tensor
from gepass.lowering.failures import describe_kernel
from gepass.runtime import Executor
from gepass.runtime.containers import map_arrays
from gepass.runtime.inputs import Inputs
from gepass.verify.difference import Difference, compare, worst

_TOSSES = 24
_Judge = Callable[[Value, Value], Difference]


@frozen
class Verdict:
    outputs: dict[str, Value]
    max_error: float
    """Over the outputs, or over each kernel's if they were compared kernel by kernel."""
    summary: str
    by_kernel: bool = False


def verify_values(
    plan: Plan,
    executor: Executor,
    feeds: Mapping[str, Value],
    rtol: float,
    atol: float,
    threads: int | None = None,
) -> Verdict:
    """Run the plan once. Raises a `PlanError` that names the first kernel whose values differ."""
    from gepass.engines.ort.stock import StockSession  # Planning alone never needs it.

    judge = partial(compare, rtol=rtol, atol=atol)
    seen: dict[Tensor, Value] = {}

    def record(kernel: Kernel, given: Sequence[Value], made: Sequence[Value], _: float) -> None:
        # What Init or control flow made is first seen as a feed.
        for tensor, value in zip((*kernel.feeds, *kernel.outputs), (*given, *made), strict=True):
            if tensor.graph is plan.graph and tensor.producer and tensor not in seen:
                seen[tensor] = map_arrays(np.ndarray.copy, value)

    outputs = executor.run(feeds, record)
    bound = zip(plan.graph.inputs, Inputs(plan.graph.inputs).bind(feeds), strict=True)
    feeds = {tensor.name: value for tensor, value in bound if feeds.get(tensor.name) is not None}
    expected = StockSession(plan.graph, threads).run(feeds)
    overall = worst(judge(value, expected[name]) for name, value in outputs.items())
    if overall.fault is None:
        summary = f"the values match stock ONNX Runtime's (largest error {overall.error:.1e})"
        return Verdict(outputs, overall.error, summary)

    from gepass.verify.replay import cut_open, fed_name

    replay = StockSession(plan.graph, threads, weightless=cut_open(plan, seen))
    cut_feeds = {**feeds, **{fed_name(tensor): value for tensor, value in seen.items()}}
    expected = replay.run(cut_feeds)
    repeat = cache(lambda _: replay.run(cut_feeds))
    position = {node: p for p, kernel in enumerate(plan.kernels) for node in kernel.members}
    claims = [*seen.items(), *((tensor, outputs[tensor.name]) for tensor in plan.graph.outputs)]
    claims.sort(key=lambda claim: position[claim[0].producer] if claim[0].producer else -1)
    error, random = 0.0, set()
    for tensor, value in claims:
        difference = judge(value, expected[tensor.name])
        if difference.fault is None:
            error = max(error, difference.error)
        elif tensor.producer and _is_random(tensor.name, expected[tensor.name], repeat):
            random.add(plan.kernel_of[tensor.producer])
        else:
            raise _blame(plan, tensor, difference, partial(executor.run, feeds), judge)
    return Verdict(outputs, error, _summary(overall, error, len(random)), by_kernel=True)


def _is_random(name: str, first: Value, repeat: Callable[[int], Mapping[str, Value]]) -> bool:
    """Whether stock ONNX Runtime disagrees with itself. A few coin tosses may agree by chance."""
    tries = 1 + _TOSSES // max(getattr(first, "size", _TOSSES), 1)
    return any(compare(first, repeat(turn)[name], 0, 0).fault for turn in range(tries))


def _summary(overall: Difference, error: float, random: int) -> str:
    matched = f"on the same feeds (largest error {error:.1e})"
    if random:
        return (
            f"the model draws random numbers, so it was compared kernel by kernel: "
            f"the random outputs of {counted(random, 'kernel')} could not be compared, and all "
            f"else matches stock ONNX Runtime {matched}"
        )
    gap = f"by up to {overall.error:.1e}" if overall.error else "in shape or in whole numbers"
    return (
        f"the model amplifies rounding (its outputs differ {gap}), so it was compared kernel by "
        f"kernel: each matches stock ONNX Runtime {matched}"
    )


def _blame(
    plan: Plan, tensor: Tensor, difference: Difference, rerun: Callable[..., object], judge: _Judge
) -> PlanError:
    from gepass.engines.ort.stock import run_kernel

    if tensor.producer is None:
        return PlanError(f'verification failed: output "{tensor.name}" {difference.fault}')
    kernel = plan.kernel_of[tensor.producer]
    if kernel.runs_bodies:
        inside = {plan.kernel_of[node] for node in tensor.producer.body}

        def check(inner: Kernel, given: Sequence[Value], made: Sequence[Value], _: float) -> None:
            if inner in inside and inner.outputs:
                expected = run_kernel(inner, given)
                for output, ours, theirs in zip(inner.outputs, made, expected, strict=True):
                    if fault := judge(ours, theirs).fault:
                        raise _differs(inner, output, fault)

        try:
            rerun(check)
        except PlanError as error:
            return error
    return _differs(kernel, tensor, difference.fault)


def _differs(kernel: Kernel, tensor: Tensor, fault: str | None) -> PlanError:
    return PlanError(
        f"verification failed: {describe_kernel(kernel)} is the first whose values differ from "
        "stock ONNX Runtime's",
        notes=[f'"{tensor.name}" {fault}'],
    )
