"""Where stock ONNX Runtime computes a model's float16 values in float32, and how to stop that."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable
from pathlib import Path

import onnx
from onnx import ModelProto, NodeProto, helper

from gepass.backends.ort.session import RefusedError, Session, session_options
from gepass.ir import Graph, Node
from gepass.targets.onnx.editing import graphs_in
from gepass.targets.onnx.pieces import feed_weights, weightless_model
from gepass.targets.onnx.protos import nested_nodes, set_nodes
from gepass.targets.onnx.source import model_source, plain_domain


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


def round_as_a_device(model: ModelProto, nodes: Iterable[Node]) -> ModelProto:
    """Makes the CPU round, and overflow, each float16 result of these nodes.

    It drops any pair of Casts. So each result goes through two ops that really take float16.
    """
    names = {
        t.name for n in nodes for t in n.outputs if t and t.dtype == "float16" and not t.containers
    }
    opset = max(o.version if not plain_domain(o.domain) else 0 for o in model.opset_import)
    for graph in reversed(graphs_in(model.graph) if names else ()):
        rounded = []
        for node in graph.node:
            rounded.append(node)
            for at, name in enumerate(node.output):
                if name in names:
                    node.output[at] = f"gepass.unrounded/{name}"
                    rounded += _through_float16(node.output[at], name, opset)
        set_nodes(graph, rounded)
    return model


def _through_float16(source: str, target: str, opset: int) -> list[NodeProto]:
    axes, taller = f"gepass.axes/{target}", f"gepass.rounded/{target}"
    steps = ("Unsqueeze", source, taller), ("Squeeze", taller, target)
    if opset < 13:
        return [helper.make_node(op, [x], [y], axes=[0]) for op, x, y in steps]
    first = helper.make_node("Constant", [], [axes], value_ints=[0])
    return [first, *[helper.make_node(op, [x, axes], [y]) for op, x, y in steps]]
