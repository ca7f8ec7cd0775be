"""How far a plan's outputs are from a reference model's, and which nodes are to blame."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from copy import deepcopy
from functools import reduce
from typing import Any

import numpy as np
from attrs import define, frozen

from gepass.backends.ort.session import RefusedError, Session, session_options
from gepass.backends.ort.stock import StockSession
from gepass.driver import Compilation
from gepass.engines.executable import Value
from gepass.ir import Graph, Node, Plan, Tensor
from gepass.ir.graph import file_order
from gepass.measure.profiling.work import flops
from gepass.runtime import Executor
from gepass.support.collections import grouped
from gepass.support.diagnostics import InputError
from gepass.targets.onnx.pieces import extract_model
from gepass.targets.onnx.source import model_source
from gepass.verify.loss import Loss, decibels, loss_of
from gepass.verify.reference import bound_feeds

FORMAT = 1
Cases = Sequence[Mapping[str, Value]]

_RETYPED = re.compile(r":float(16|32)$")
_CONVERSIONS = ("Cast", "DequantizeLinear", "DynamicQuantizeLinear", "QuantizeLinear")
_NEGLIGIBLE = 1e-12
"""The noise of float32's own rounding."""


@frozen
class Outputs:
    """The reference's outputs for each case, against which any number of plans can be held."""

    cases: Cases
    expected: Sequence[Mapping[str, Value]]

    @classmethod
    def of(cls, reference: Graph, cases: Cases, threads: int | None) -> Outputs:
        session = StockSession.as_read(reference, threads)
        return cls(cases, [session.run(bound_feeds(reference, feeds)) for feeds in cases])

    def pairs(self, executor: Executor) -> Iterator[tuple[str, Value, Value]]:
        for feeds, expected in zip(self.cases, self.expected, strict=True):
            results = executor.run(feeds)
            if results.keys().isdisjoint(expected):
                hint = "outputs are compared by name"
                raise InputError("the reference has none of the model's outputs", hint=hint)
            yield from (
                (name, results[name], expected[name]) for name in results if name in expected
            )

    def sqnr(self, executor: Executor) -> float:
        """The lowest over outputs and cases."""
        return min(loss_of(ours, theirs).sqnr for _, ours, theirs in self.pairs(executor))


@define
class _Segment:
    """The nodes from values that both models have, to one more such value."""

    blamed: Node
    result: Tensor
    inputs: list[Tensor]
    session: Session


def local_losses(
    plan: Plan, other: Graph | None, cases: Cases, threads: int | None
) -> dict[Node, Loss]:
    """What each node adds by itself: it is given the reference's own values, matched by name."""
    reference = other or plan.graph
    source = model_source(reference)
    model = deepcopy(source.as_read or source.model)
    known = {name for node in model.graph.node for name in node.output}
    known.update(value.name for value in model.graph.input)

    def counterpart(tensor: Tensor) -> str | None:
        names = (tensor.name, _RETYPED.sub("", tensor.name))
        return next((name for name in names if name in known and not tensor.containers), None)

    segments = list(_segments(plan, counterpart, threads, everywhere=other is not None))
    if not segments:
        return {}
    wanted = {counterpart(t) for segment in segments for t in (segment.result, *segment.inputs)}
    del model.graph.output[:]
    for name in sorted(filter(None, wanted)):
        model.graph.output.add(name=name)
    session = StockSession(reference, threads, weightless=model, optimise=False)
    losses: dict[Node, Loss] = {}
    for feeds in cases:
        values = session.run(bound_feeds(reference, feeds))
        for segment in segments:
            given = {t.name: _as_type(values[str(counterpart(t))], t) for t in segment.inputs}
            if all(value is not None for value in given.values()):
                with suppress(
                    RefusedError
                ):  # In another model, a name may stand for another shape.
                    [result] = segment.session.run(given)
                    loss = loss_of(result, values[str(counterpart(segment.result))])
                    losses[segment.blamed] = loss.worst(losses.get(segment.blamed, loss))
        del values
    return {node: loss for node, loss in losses.items() if loss.noise > _NEGLIGIBLE}


def _as_type(value: Value, tensor: Tensor) -> Value:
    """None if it overflows, for which the node that makes it is blamed."""
    if tensor.dtype != "float16" or value.dtype == np.float16:
        return value.astype(tensor.dtype, copy=False) if "float" in str(tensor.dtype) else value
    with np.errstate(over="ignore"):
        half = np.where(value < -1e30, np.finfo(np.float16).min, value).astype(np.float16)
    return None if loss_of(half, value).overflows else half


def _segments(
    plan: Plan,
    counterpart: Callable[[Tensor], str | None],
    threads: int | None,
    *,
    everywhere: bool,
) -> Iterator[_Segment]:
    record, weights = plan.record, model_source(plan.graph).weights
    main = {node.name: node for node in plan.graph.nodes}
    converted = {node: main.get(x.node.name) for x in record.conversions for node in x.nodes}
    for last in plan.graph.nodes:
        for result in (t for t in last.outputs if t and "float" in str(t.dtype) and counterpart(t)):
            nodes = [last]
            inputs: dict[Tensor, None] = {}
            for node in nodes:
                for tensor in (t for t in node.inputs if t and not t.is_const):
                    if tensor.producer is None or counterpart(tensor):
                        inputs[tensor] = None
                    elif tensor.producer not in nodes:
                        nodes.append(tensor.producer)
            if everywhere or any(node in converted or node in record.rewrite_of for node in nodes):
                blamed = converted.get(last) or max(nodes, key=_weight_of_blame)
                model = extract_model(
                    sorted(nodes, key=file_order), [*inputs], [result], shapes=False
                )
                options = session_options(1, optimise=False)
                options.enable_cpu_mem_arena = False
                options.intra_op_num_threads = threads or 0 if flops(blamed, 1) else 1
                options.add_session_config_entry("session.intra_op.allow_spinning", "0")
                with suppress(RefusedError):
                    yield _Segment(blamed, result, [*inputs], Session(model, weights, options))


def _weight_of_blame(node: Node) -> tuple[bool, bool]:
    return flops(node, 1) is not None, node.op not in _CONVERSIONS


def accuracy(compilation: Compilation, other: Graph | None, cases: Cases) -> dict[str, Any]:
    """What `gepass accuracy --json` prints. Each figure is the worst over the cases."""
    plan, threads = compilation.plan, compilation.registry.threads
    with closing(Executor(compilation.lowered, compilation.registry)) as executor:
        pairs = Outputs.of(other or plan.graph, cases, threads).pairs(executor)
        judged = grouped((name, (loss_of(x, y), _agreements(x, y))) for name, x, y in pairs)
    logits = {tensor.name for tensor in plan.graph.outputs if _holds_logits(tensor)}
    outputs: list[dict[str, Any]] = []
    for name, each in judged.items():
        loss = reduce(Loss.worst, (loss for loss, _ in each))
        agreed = np.concatenate([agreed for _, agreed in each])
        outputs.append(
            {
                "name": name,
                "sqnr": loss.sqnr,
                "cosine": loss.cosine,
                "max_error": loss.max_error if np.isfinite(loss.max_error) else None,
                "top1_agreement": float(agreed.mean()) if name in logits and agreed.size else None,
                "overflows": loss.overflows,
            }
        )
    losses = local_losses(plan, other, cases, threads)
    originals = {each.node.name: each.node.op for each in plan.record.conversions}
    return {
        "format": FORMAT,
        "sqnr": min(output["sqnr"] for output in outputs),
        "outputs": outputs,
        "modules": _ranked(losses, lambda node: node.module or node.name),
        "ops": _ranked(losses, lambda node: originals.get(node.name, node.op)),
        "nodes": _ranked(losses, lambda node: node.name),
    }


def _holds_logits(tensor: Tensor) -> bool:
    maker = tensor.producer
    is_named = re.search("logit|prob|score", tensor.name, re.IGNORECASE) is not None
    return is_named or bool(maker and maker.op.endswith("Softmax")) or tensor.rank == 2


def _agreements(ours: Value, theirs: Value) -> Value:
    """For each row, whether both choose the same column."""
    shape = getattr(theirs, "shape", ())
    if not shape or shape[-1] < 2 or np.shape(ours) != shape or theirs.dtype.kind != "f":
        return np.empty(0, bool)
    return np.ravel(ours.argmax(-1) == theirs.argmax(-1))


def _ranked(losses: Mapping[Node, Loss], key: Callable[[Node], str]) -> list[dict[str, Any]]:
    entries: list[dict[str, Any]] = [
        {
            "name": name,
            "sqnr": decibels(sum(losses[node].noise for node in nodes)),
            "nodes": len(nodes),
            "overflows": [node.name for node in nodes if losses[node].overflows],
        }
        for name, nodes in grouped((key(node), node) for node in losses).items()
    ]
    return sorted(entries, key=lambda entry: entry["sqnr"])
