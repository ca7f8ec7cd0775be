"""What `precision` does to an ONNX model. The result is ordinary ONNX, which stock runs."""

from __future__ import annotations

from collections.abc import Mapping

from gepass.ir import Graph, Node
from gepass.ir.precision import IN_BLOCKS, Precision, Ranges
from gepass.targets.onnx.precision import floats, units, weights
from gepass.targets.onnx.precision.editor import Editor, Emitter
from gepass.targets.onnx.source import node_source


def why_not(node: Node, precision: Precision, ranges: Ranges | None) -> str | None:
    if node.bodies:
        return "only the nodes in its bodies have a precision"
    if node_source(node).operation.function is not None:
        return "it calls a function, which must be expanded first"
    if any(tensor.containers for tensor in node.tensors):
        return "it works on sequences, maps or optionals"
    if precision.name == "int8":
        assert ranges is not None
        return units.why_not(node, ranges)
    if precision.name in ("float16", "float32"):
        return floats.why_not(node, precision.name)
    return weights.why_not(node, precision)


def convert(
    graph: Graph, wanted: Mapping[Node, Precision], ranges: Ranges | None
) -> tuple[Graph, dict[Node, tuple[str, list[str]]]]:
    emitters: dict[Node, tuple[str, Emitter]] = {}
    static = units.StaticUnits(ranges)
    for node, precision in weights.tied(wanted).items():
        if precision.name == "int8":
            emitters[node] = "int8", static.quantise
        elif precision.name == "int8_dynamic":
            emitters[node] = precision.name, weights.dynamic
        elif precision.name in IN_BLOCKS:
            emitters[node] = precision.name, weights.in_blocks(precision)
        elif floats.differs(node, precision.name):
            emitters[node] = precision.name, floats.retyping(precision.name)
        elif precision.name == "float32" and units.is_unit(node):
            emitters[node] = "float32", units.undo
    if not emitters:
        return graph, {}
    editor = Editor(graph)
    converted = editor.run({node: emit for node, (_, emit) in emitters.items()})
    return converted, {node: (name, editor.made[node]) for node, (name, _) in emitters.items()}
