"""The model that a plan's outputs are held against."""

from __future__ import annotations

from collections.abc import Collection
from copy import deepcopy

from onnx import ModelProto, helper

from gepass.backends.ort.float16 import round_as_a_device
from gepass.ir import Graph, Node, Plan
from gepass.runtime.inputs import Inputs
from gepass.support.diagnostics import InputError
from gepass.targets.onnx.protos import nested_nodes
from gepass.targets.onnx.source import model_source
from gepass.verify.baseline import Baseline, Values, sums_exactly

_SEEDED_OPS = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
_SEEDED_OPS |= {"Bernoulli", "Multinomial"}


class Reference:
    """The plan's model as it was read, or as `precision` has converted it, or another one."""

    def __init__(
        self,
        plan: Plan,
        other: Graph | None,
        feeds: Values,
        threads: int | None,
        rounding: Collection[Node] = (),
    ) -> None:
        """The nodes of `rounding` round their float16 results, as a device does."""
        self.graph = other or plan.graph
        source = model_source(self.graph)
        self._model = None if source.is_converted else source.as_read
        self._threads = threads
        self.is_planned = self.graph is plan.graph and self._model is None
        """False if the plan was made of another model, or rules have changed it."""
        self.title = str(other.path or "the reference") if other else "the model as it was read"
        if source.is_converted:
            self.title = "the converted model"
        theirs = {tensor.name for tensor in self.graph.outputs}
        self.shared = [tensor for tensor in plan.graph.outputs if tensor.name in theirs]
        """The plan's outputs that it has too."""
        if theirs and not self.shared:
            raise InputError(
                f"{self.title} has none of the model's outputs",
                notes=[f"it has {', '.join(sorted(theirs))}"],
                hint="outputs are compared by name",
            )
        try:
            self._feeds = bound_feeds(self.graph, feeds)
        except InputError as error:
            raise InputError(
                f"{self.title} does not take the model's inputs",
                notes=[diagnostic.message for diagnostic in error.diagnostics],
            ) from None
        model = self._model
        if rounding and not other:
            model = round_as_a_device(deepcopy(model or source.model), rounding)
        self.stock = Baseline(
            self.graph, self._feeds, threads, model, exact_sums=sums_exactly(plan)
        )

    def seeded(self) -> Baseline:
        return seeded_baseline(self.graph, self._feeds, self._threads, self._model)


def bound_feeds(graph: Graph, feeds: Values) -> Values:
    """Those of `feeds` that the graph takes, in the form that its kernels are given."""
    given = {t.name: feeds[t.name] for t in graph.inputs if feeds.get(t.name) is not None}
    bound = zip(graph.inputs, Inputs(graph.inputs).bind(given), strict=True)
    return {tensor.name: value for tensor, value in bound if tensor.name in given}


def seeded_baseline(
    graph: Graph, feeds: Values, threads: int | None, model: ModelProto | None = None
) -> Baseline:
    """With a seed on each random op, so that two models draw the same numbers in a first run."""
    seeded = deepcopy(model or model_source(graph).model)
    for holder in (seeded.graph, *seeded.functions):
        for node in nested_nodes(holder.node):  # type: ignore[attr-defined]
            trains = node.op_type == "Dropout" and any(node.input[2:])
            if (trains or node.op_type in _SEEDED_OPS) and all(
                a.name != "seed" for a in node.attribute
            ):
                node.attribute.append(helper.make_attribute("seed", 1.0))
    return Baseline(graph, feeds, threads, seeded)
