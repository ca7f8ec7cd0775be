"""ONNX Runtime with its default settings: what a plan's values and speed are held against."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy

from onnx import ModelProto

from gepass.backends.ort import stands_in
from gepass.backends.ort.conversion import densified, is_foreign
from gepass.backends.ort.float16 import round_as_a_device
from gepass.backends.ort.session import RefusedError, Session, session_options
from gepass.backends.ort.task import culprit
from gepass.engines.executable import Value
from gepass.ir import Graph, Kernel, Node
from gepass.support.diagnostics import LaunchError
from gepass.targets.onnx.pieces import drop_unread_weights, weightless_kernel, weightless_model
from gepass.targets.onnx.providers import EXACT_SUMS
from gepass.targets.onnx.source import model_source
from gepass.targets.onnx.types import type_of, value_info


class StockSession:
    """The uncut model. Where the file still says the same as the graph, it is what gets loaded."""

    def __init__(
        self,
        graph: Graph,
        threads: int | None = None,
        *,
        weightless: ModelProto | None = None,
        optimise: bool = True,
        exact_sums: bool = False,
    ) -> None:
        """`weightless` is an edited `weightless_model(graph)`. Its outputs need only names."""
        self._graph = graph
        source = model_source(graph)
        file = source.faithful_file() if weightless is None else None
        weightless = weightless or weightless_model(graph)
        drop_unread_weights(weightless)
        self._outputs = [output.name for output in weightless.graph.output]
        made = {
            t.name: t for node in graph.nodes for t in node.outputs if t and is_foreign(t.dtype)
        }
        for output in weightless.graph.output:
            if output.name in made:
                output.CopyFrom(value_info(output.name, type_of(made[output.name])))
        options = session_options(threads, optimise=optimise, custom_ops=source.custom_op_libraries)
        if exact_sums or source.is_converted:
            options.add_session_config_entry(EXACT_SUMS, "1")
        try:
            self._session = Session(weightless, source.weights, options, file=file)
        except RefusedError as refusal:
            raise LaunchError(f"stock ONNX Runtime cannot load the model: {refusal}") from None

    @classmethod
    def as_read(cls, graph: Graph, threads: int | None) -> StockSession:
        """Of the model as it was read, whatever rules have made of it."""
        return cls(graph, threads, weightless=deepcopy(model_source(graph).as_read))

    def run(self, feeds: Mapping[str, Value]) -> dict[str, Value]:
        try:
            results = map(densified, self._session.run(dict(feeds)))
            return dict(zip(self._outputs, results, strict=True))
        except RefusedError as refusal:
            raise _failure(self._graph.compute_nodes(), refusal) from None


def run_kernel(kernel: Kernel, feeds: Sequence[Value]) -> Sequence[Value]:
    """The values of `kernel.outputs`, from those of `kernel.feeds`."""
    if not kernel.outputs:
        return []
    source = model_source(kernel.graph)
    weights = source.weights
    rounding = kernel.nodes if stands_in(kernel.engine) else ()

    def attempt(shapes: bool) -> Session:
        model = round_as_a_device(weightless_kernel(kernel, shapes=shapes), rounding)
        return Session(model, weights, session_options(None, custom_ops=source.custom_op_libraries))

    try:
        try:
            session = attempt(shapes=True)
        except RefusedError:
            session = attempt(shapes=False)
        return session.run(dict(zip(session.inputs, feeds, strict=True)))
    except RefusedError as refusal:
        raise _failure(kernel.nodes, refusal) from None


def _failure(nodes: Sequence[Node], refusal: RefusedError) -> LaunchError:
    node = culprit(nodes, refusal)
    place = f' at node "{node.name}" ({node.op})' if node else ""
    return LaunchError(f"stock ONNX Runtime fails{place}: {refusal}")
