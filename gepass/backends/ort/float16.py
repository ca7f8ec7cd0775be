"""Where stock ONNX Runtime computes a model's float16 values in float32."""

from __future__ import annotations

import tempfile
from pathlib import Path

import onnx

from gepass.backends.ort.session import RefusedError, Session, session_options
from gepass.ir import Graph, Node
from gepass.targets.onnx.pieces import feed_weights, weightless_model
from gepass.targets.onnx.protos import nested_nodes
from gepass.targets.onnx.source import model_source


def computed_in_float32(graph: Graph) -> set[Node]:
    """That depends on its version, the processor and each node's neighbours, so it is asked.

    It saves the graph that it would run, in which it has renamed or removed what it widened.
    """
    model, weights = weightless_model(graph), model_source(graph).weights
    feed_weights(model, weights, lambda weight, _: weight.data_type == onnx.TensorProto.FLOAT16)
    options = session_options(1, optimise=False)
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(saved := Path(folder, "model.onnx"))
        try:
            Session(model, weights, options, widen=False)
        except RefusedError:
            return set()
        run = onnx.load(saved, load_external_data=False)
    names = {node.name: {*node.input, *node.output} for node in nested_nodes(run.graph.node)}
    return {
        node
        for node in graph.compute_nodes()
        if not node.bodies
        and any(
            t.dtype == "float16" and t.name not in names.get(node.name, ()) for t in node.tensors
        )
    }
