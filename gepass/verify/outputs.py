"""The verdict on a plan's outputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Protocol

import numpy as np
from attrs import frozen

from gepass.backends.ort import stands_in
from gepass.backends.ort.stock import StockSession
from gepass.engines.executable import Value
from gepass.ir import Graph, Kernel, Plan, Tensor
from gepass.runtime.containers import map_arrays
from gepass.runtime.frame import Observer
from gepass.support.diagnostics import PlanError, VerificationError, counted
from gepass.verify.baseline import Values
from gepass.verify.difference import Difference, worst
from gepass.verify.kernels import KernelComparison
from gepass.verify.loss import loss_of
from gepass.verify.reference import Reference, bound_feeds, seeded_baseline
from gepass.verify.tolerances import Tolerances


class Runner(Protocol):
    """A plan's executor, or the files that were written of the plan."""

    def run(self, feeds: Values, observe: Observer | None, /) -> dict[str, Value]: ...


@frozen
class Verdict:
    outputs: dict[str, Value]
    max_error: float
    """Over the outputs, or over each kernel's if they were compared kernel by kernel."""
    summary: str
    by_kernel: bool = False


def verify_values(
    plan: Plan,
    executor: Runner,
    feeds: Values,
    rtol: float | None = None,
    atol: float | None = None,
    threads: int | None = None,
    other: Graph | None = None,
    *,
    is_export: bool = False,
) -> Verdict:
    """Run the plan once, against its model or against `other`. Fails with `PlanError`.

    An export runs on the CPU as it is, where the plan's stand-ins round as a device does.
    """
    executed = plan.executed
    outputs, seen = _run(executed, executor, feeds)
    rounding = [
        node
        for node, engine in executed.engine_of.items()
        if stands_in(engine) and not is_export and any(t.dtype == "float16" for t in node.tensors)
    ]
    reference = Reference(plan, other, feeds, threads, rounding)
    tolerances = Tolerances(plan.graph, rtol, atol)
    faults, agreed, unoptimised = {}, [], []
    for tensor in reference.shared:
        judge = partial(tolerances.compare, tensor)
        difference, is_plain = reference.stock.nearest(tensor.name, outputs[tensor.name], judge)
        if difference.fault:
            faults[tensor] = difference
        else:
            agreed.append(difference)
            if is_plain:
                unoptimised.append(tensor)
    remarks = _remarks(plan, reference, unoptimised)
    if plan.record.conversions and not is_export:
        remarks.append(_loss(plan, outputs, feeds, threads))
    if not faults:
        error = worst(agreed).error
        mode = " without its optimiser" if unoptimised else ""
        model = (
            ""
            if reference.is_planned and not plan.record.conversions
            else f" for {reference.title}"
        )
        match = f"the values match stock ONNX Runtime's{model}{mode} (largest error {error:.1e})"
        return Verdict(outputs, error, "; ".join([match, *remarks]))

    bound = bound_feeds(plan.graph, feeds)
    if not reference.is_planned:
        _compare_models(plan, bound, reference, faults, tolerances, threads)
    kernels = KernelComparison(
        executed, bound, seen, Tolerances(executed.graph, rtol, atol), threads, rounding
    )
    kernels.compare(outputs, partial(executor.run, feeds))
    causes = _account_for(executed, faults, kernels, reference, tolerances)
    match = (
        "so it was compared kernel by kernel, and each matches stock ONNX Runtime on the same "
        f"feeds (largest error {kernels.error:.1e}){_exceptions(executed, kernels)}"
    )
    summary = "; ".join([f"the plan passes: {' and '.join(causes)}, {match}", *remarks])
    return Verdict(outputs, kernels.error, summary, by_kernel=True)


def _run(
    plan: Plan, executor: Runner, feeds: Values
) -> tuple[dict[str, Value], dict[Tensor, Value]]:
    """The outputs, and the values between the kernels of the outermost graph."""
    seen: dict[Tensor, Value] = {}

    def record(kernel: Kernel, given: Sequence[Value], made: Sequence[Value], _: float) -> None:
        # What Init or control flow made is first seen as a feed.
        for tensor, value in zip((*kernel.feeds, *kernel.outputs), (*given, *made), strict=True):
            if tensor.graph is plan.graph and tensor.producer and tensor not in seen:
                seen[tensor] = map_arrays(np.ndarray.copy, value)

    return executor.run(feeds, record), seen


def _loss(plan: Plan, outputs: Values, feeds: Values, threads: int | None) -> str:
    original = StockSession.as_read(plan.graph, threads).run(bound_feeds(plan.graph, feeds))
    losses = {name: loss_of(outputs[name], value) for name, value in original.items()}
    name, loss = max(losses.items(), key=lambda item: item[1].noise)
    if loss.overflows:
        raise VerificationError(
            f'"{name}" is not finite, where the model as it was read gives finite values',
            hint="`gepass accuracy` names the nodes that overflow",
        )
    return (
        f"against the model as it was read, the lowest SQNR is {loss.sqnr:.1f} dB, "
        f'with a cosine of {loss.cosine:.4f}, in "{name}"'
    )


def _remarks(plan: Plan, reference: Reference, unoptimised: Sequence[Tensor]) -> list[str]:
    remarks = []
    if unoptimised:
        remarks.append(f"stock differs from its own unoptimised run in {_names(unoptimised)}")
    ours, theirs = ({t.name: t for t in g.outputs} for g in (plan.graph, reference.graph))
    if lone := [t for name, t in (ours | theirs).items() if (name in ours) != (name in theirs)]:
        remarks.append(f"only one of the models has {_names(lone)}, which was not compared")
    return remarks


def _compare_models(
    plan: Plan,
    feeds: Values,
    reference: Reference,
    outputs: Iterable[Tensor],
    tolerances: Tolerances,
    threads: int | None,
) -> None:
    """No kernel can vouch for a change to the model, so stock must find the two models equal."""
    planned, expected = seeded_baseline(plan.graph, feeds, threads), reference.seeded()
    for tensor in outputs:
        name, judge = tensor.name, partial(tolerances.compare, tensor)
        gap = expected.nearest(name, planned.values[name], judge)[0]
        if not (gap.fault and expected.nearest(name, planned.unoptimised[name], judge)[0].fault):
            continue
        if not tolerances.is_slight(tensor, gap) or not any(
            side.sensitivity(name, gap, slight=True) for side in (expected, planned)
        ):
            raise VerificationError(
                f"the values differ from those of {reference.title}",
                notes=[
                    f'output "{name}" {gap.fault}',
                    "the two models differ on stock ONNX Runtime too, so no kernel is at fault",
                ],
                hint="if the change is meant to be inexact, say by how much with --rtol and --atol",
            )


def _account_for(
    plan: Plan,
    faults: Mapping[Tensor, Difference],
    kernels: KernelComparison,
    reference: Reference,
    tolerances: Tolerances,
) -> list[str]:
    """Why the outputs may differ though no kernel does. Fails if one of them may not."""
    stock = reference.stock
    random, left_open = (_downstream(plan, start) for start in (kernels.random, kernels.open))
    causes: dict[str, str] = {}
    gap = spread = 0.0
    for tensor, difference in faults.items():
        if tensor.name in left_open:
            node = next(iter(kernels.open.values()))
            causes["open"] = f'ONNX leaves the result of "{node.name}" ({node.op}) open'
        elif tensor.name in random or stock.is_random(
            tensor.name, partial(tolerances.compare, tensor)
        ):
            causes["random"] = "the model draws random numbers"
        elif tolerances.given:
            raise _unexplained(tensor, difference, "together they pass the given tolerance")
        elif difference.gross:
            raise _unexplained(tensor, difference, "rounding excuses no shape, NaN or infinity")
        elif moved := stock.sensitivity(
            tensor.name,
            difference,
            stock.unoptimised,
            slight=tolerances.is_slight(tensor, difference),
        ):
            gap, spread = max(gap, difference.error), max(spread, moved)
            causes["rounding"] = (
                f"the model amplifies rounding (its outputs differ by up to {gap:.1e}, and stock's "
                f"own by {spread:.1e} when it rounds otherwise)"
            )
        else:
            raise _unexplained(tensor, difference, "stock by itself is not that sensitive")
    return list(causes.values())


def _unexplained(tensor: Tensor, difference: Difference, but: str) -> PlanError:
    return VerificationError(
        "the outputs differ from stock ONNX Runtime's",
        notes=[
            f'"{tensor.name}" {difference.fault}',
            f"each kernel matches stock on the feeds that it was given, but {but}",
        ],
    )


def _downstream(plan: Plan, tensors: Iterable[Tensor]) -> set[str]:
    reached: set[Tensor | None] = set(tensors)
    for node in plan.graph.nodes:
        if not reached.isdisjoint(node.inputs):
            reached.update(filter(None, node.outputs))
    return {tensor.name for tensor in reached if tensor}


def _exceptions(plan: Plan, kernels: KernelComparison) -> str:
    def count(tensors: Iterable[Tensor]) -> str:
        return counted(len({plan.kernel_of[t.producer] for t in tensors if t.producer}), "kernel")

    kinds = [
        (kernels.random, "the random outputs of {} could not be compared"),
        (list(kernels.open), "what depends on open results in {} could not be compared"),
        (kernels.sensitive, "in {} the difference is as large as stock's own under rounding"),
    ]
    said = [text.format(count(tensors)) for tensors, text in kinds if tensors]
    return f", except that {' and '.join(said)}" if said else ""


def _names(tensors: Sequence[Tensor]) -> str:
    more = f" and {counted(len(tensors) - 1, 'other output')}" if len(tensors) > 1 else ""
    return f'"{tensors[0].name}"{more}'
