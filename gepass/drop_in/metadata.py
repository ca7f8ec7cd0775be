"""What stock ONNX Runtime says of a model's inputs, outputs and metadata, without its weights."""

from __future__ import annotations

from contextlib import suppress
from copy import deepcopy
from functools import cached_property
from typing import Any

import onnxruntime
from onnx import ModelProto

from gepass.drop_in.options import CallerOptions, initialise, load_only
from gepass.ir import Graph
from gepass.targets.onnx.pieces import feed_weights, with_weights
from gepass.targets.onnx.source import model_source
from gepass.targets.onnx.wire import LARGE

_BASIC = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC


class Metadata:
    """Stock is asked at the first question, as a caller may have none."""

    def __init__(self, graph: Graph, options: CallerOptions) -> None:
        self._options = options
        self._model = _with_weights_as_inputs(graph)
        self._required = [t.name for t in graph.inputs if t.constant is None]
        self._overridable = [t.name for t in graph.inputs if t.constant is not None]

    def inputs(self) -> list[Any]:
        return [self._arguments[name] for name in self._required]

    def overridable_initializers(self) -> list[Any]:
        return [self._arguments[name] for name in self._overridable]

    def outputs(self) -> list[Any]:
        return list(self._stock.outputs_meta)

    def model(self) -> Any:
        return self._stock.model_meta

    @cached_property
    def _arguments(self) -> dict[str, Any]:
        stock = self._stock
        return {each.name: each for each in (*stock.inputs_meta, *stock.overridable_initializers)}

    @cached_property
    def _stock(self) -> Any:
        options = self._options.quiet_copy()
        if int(options.graph_optimization_level) > int(_BASIC):
            options.graph_optimization_level = _BASIC
        try:
            session = load_only(self._model, options)
        except Exception:
            # It has ops that only an engine knows, so the declarations are all there is to go by.
            session = load_only(_declarations(self._model), options)
        # Folding constants makes more of the outputs' sizes known. The CPU may lack a kernel.
        with suppress(Exception):
            initialise(session)
        return session


def _with_weights_as_inputs(graph: Graph) -> ModelProto:
    """The model as it was before any rule changed it."""
    source = model_source(graph)
    model = deepcopy(source.as_read or source.model)
    feed_weights(model, source.weights, lambda _, extent: extent.length >= LARGE)
    return with_weights(model, graph)


def _declarations(whole: ModelProto) -> ModelProto:
    """The model without nodes: each output is an input too."""
    model = deepcopy(whole)
    graph = model.graph
    del model.functions[:], graph.node[:], graph.value_info[:], graph.initializer[:]
    del model.opset_import[:]
    model.opset_import.add(version=17)
    model.ir_version = min(model.ir_version, 10)
    inputs = {value.name for value in graph.input}
    graph.input.extend(value for value in graph.output if value.name not in inputs)
    return model
