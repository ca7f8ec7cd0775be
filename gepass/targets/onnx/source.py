"""What the IR keeps of an ONNX file, in the `source` of its graphs and nodes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple, cast

from attrs import define, field, frozen
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto
from onnx.defs import OpSchema

from gepass.ir import Graph, Node
from gepass.targets.onnx.weights import Weights, stamp
from gepass.targets.sizes import Sizes


@frozen(eq=False)
class Operation:
    """An op with its attributes. Nodes that agree in both share one, so it keys caches cheaply."""

    op: str
    domain: str
    version: int
    attrs: Mapping[str, Any]
    schema: OpSchema | None
    function: FunctionProto | None
    """The model's own definition of the op, if it has one."""


@define(eq=False)
class ModelSource:
    model: ModelProto
    """A private copy, with unique node names, sorted nodes, and large weights as references."""
    weights: Weights
    path: Path | None = None
    stamp: tuple[int, ...] | None = None
    """The state of the binary file at `path`, for as long as it says the same as `model`."""
    sizes: Sizes = field(factory=Sizes)
    operations: dict[Hashable, Operation] = field(factory=dict)
    as_read: ModelProto | None = None
    """What `model` was before rules changed it. None if none has."""
    is_converted: bool = False
    """Whether `precision` has changed it, so that it is not meant to give `as_read`'s values."""
    bodies: dict[Hashable, object] = field(factory=dict)
    """What rewriting has made of functions, by the types that they were called with."""
    custom_op_libraries: set[str] = field(factory=set)
    """Those with which an engine took one of its nodes. Stock ONNX Runtime needs them too."""
    idle_loops: dict[Node, list[tuple[int, ...] | None]] = field(factory=dict)
    """The shapes of each Loop's outputs after zero iterations, once a run has needed them."""
    opsets: dict[str, int] = field(init=False)
    functions: dict[tuple[str, str, str], FunctionProto] = field(init=False)

    def __attrs_post_init__(self) -> None:
        self.opsets = {plain_domain(o.domain): o.version for o in self.model.opset_import}
        self.functions = {
            (plain_domain(f.domain), f.name, f.overload): f for f in self.model.functions
        }

    def before_edit(self) -> None:
        """Call this before a change to what `model` computes."""
        self.stamp = None
        if self.as_read is None:
            self.as_read = deepcopy(self.model)

    def faithful_file(self) -> Path | None:
        """The binary file, if it is still there and says the same as `model`."""
        try:
            return self.path if self.path and stamp(self.path.stat()) == self.stamp else None
        except OSError:
            return None

    def function_of(self, node: NodeProto) -> FunctionProto | None:
        return self.functions.get((plain_domain(node.domain), node.op_type, node.overload))


class GraphSource(NamedTuple):
    proto: GraphProto
    model: ModelSource


class NodeSource(NamedTuple):
    proto: NodeProto
    operation: Operation


def plain_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def graph_source(graph: Graph) -> GraphSource:
    return cast(GraphSource, graph.source)


def model_source(graph: Graph) -> ModelSource:
    return graph_source(graph).model


def node_source(node: Node) -> NodeSource:
    return cast(NodeSource, node.source)


def signature(node: Node) -> Hashable:
    """Equal for nodes of one model that have the same op, attributes and types."""
    return (
        node_source(node).operation,
        len(node.inputs),
        *[tensor and (tensor.dtype, tensor.containers) for tensor in node.inputs + node.outputs],
    )


def input_files(graph: Graph) -> list[Path]:
    """The model's file and its weight files."""
    source = model_source(graph)
    return [*([source.path] if source.path else []), *source.weights.files]
