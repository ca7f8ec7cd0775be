"""Tensors, nodes and graphs, each of which refers to the other two."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, Protocol

from attrs import define, field

from gepass.ir.modules import module_path
from gepass.ir.shapes import Shape, byte_size, element_count
from gepass.support.diagnostics import Diagnostic

if TYPE_CHECKING:
    import networkx
    from numpy.typing import NDArray

file_order = attrgetter("index")
NOTHING: Mapping[str, Any] = MappingProxyType({})


class Constant(Protocol):
    """A value stored with the graph. It is read only when asked for."""

    def array(self) -> NDArray[Any] | None:
        """The value, not to be written to, or None if the file came without it."""


@define(eq=False, repr=False, weakref_slot=False)
class Tensor:
    """One value. Tensors compare by identity: sibling bodies may use one name twice."""

    name: str
    graph: Graph
    """The graph that defines it. Bodies read outer tensors directly."""
    dtype: str | None = None
    """NumPy's spelling, and `"string"`. For a container, the type of the innermost tensors."""
    shape: Shape | None = None
    """None where the rank is unknown, and for containers."""
    containers: tuple[str, ...] = ()
    """Outermost first: `"sequence"`, `"optional"`, `"sparse"` or `"map:<key dtype>"`."""
    producer: Node | None = None
    consumers: list[Node] = field(factory=list)
    """Each reader once, at any depth, the owners of bodies that read it included."""
    constant: Constant | None = None
    """On a graph input this is a default, which the caller may override."""
    is_input: bool = False
    is_output: bool = False
    outer: Tensor | None = None
    """For a body's input, the owner's input that feeds it."""
    typical_shape: Shape | None = None
    """The shape under the sizes that the user called typical."""
    ranges: tuple[tuple[int, int | None], ...] | None = None
    """The least and greatest size of each dimension, where the file gives them."""
    format: str = "ND"
    attrs: Mapping[str, Any] = NOTHING

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, {self.dtype}, {self.shape})"

    @property
    def is_const(self) -> bool:
        return self.constant is not None and not self.is_input

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def elements(self) -> int | None:
        return element_count(self.shape)

    @property
    def static(self) -> bool:
        return self.elements is not None

    @property
    def max_elements(self) -> int | None:
        if self.static or self.ranges is None:
            return self.elements
        return element_count(tuple(greatest for _, greatest in self.ranges))

    @property
    def typical_elements(self) -> int | None:
        return self.elements if self.static else element_count(self.typical_shape)

    @property
    def bytes(self) -> int | None:
        return byte_size(self.dtype, self.elements)


@define(eq=False, repr=False, weakref_slot=False)
class Node:
    """One operation. What is decided about it is kept in the `Plan`, not here."""

    name: str
    """Unique over all depths of the graph."""
    op: str
    graph: Graph
    index: int
    """The position in the file, counted over all depths."""
    inputs: list[Tensor | None] = field(factory=list)
    """None for an absent optional input. Ends with the `captured` outer tensors of its bodies."""
    outputs: list[Tensor | None] = field(factory=list)
    domain: str = ""
    version: int = 0
    """The version of the domain's operator set that the graph imports."""
    attrs: Mapping[str, Any] = NOTHING
    """Numbers, strings and lists of them, defaults included. May be shared: replace, never edit."""
    meta: Mapping[str, str] = NOTHING
    bodies: Mapping[str, Graph] = NOTHING
    captured: int = 0
    compute: bool = True
    """False for the inputs, constants, outputs and events that a GE graph writes as nodes."""
    control_inputs: Sequence[Node] = ()
    stream: int = 0
    """The stream that the file gives it; -1 for none."""
    recorded_engine: str | None = None
    """Where placement starts from, if the file says."""
    pinned_engine: str | None = None
    """A user's pin in the file."""
    source: object = None
    """The file format's own record of the node. Its target has the type, and an accessor."""

    def __repr__(self) -> str:
        return f"Node({self.name!r}, {self.op})"

    @property
    def operands(self) -> list[Tensor | None]:
        """The inputs that the op itself names."""
        return self.inputs[: len(self.inputs) - self.captured]

    @property
    def tensors(self) -> list[Tensor]:
        """The inputs and outputs that are present."""
        return [tensor for tensor in self.inputs + self.outputs if tensor is not None]

    @property
    def producers(self) -> list[Node]:
        """The compute nodes that it reads from, each once."""
        found = {tensor.producer: None for tensor in self.inputs if tensor is not None}
        return [node for node in found if node is not None and node.compute]

    @property
    def consumers(self) -> list[Node]:
        """The compute nodes that read from it, each once."""
        found = {node: None for t in self.outputs if t is not None for node in t.consumers}
        return [node for node in found if node.compute]

    @property
    def static(self) -> bool:
        return all(tensor.static for tensor in self.tensors)

    @property
    def module(self) -> str:
        """The dotted path of the innermost module that made it, or empty."""
        return module_path(self.name, self.meta)

    @property
    def parent(self) -> Node | None:
        return self.graph.owner

    @property
    def body(self) -> list[Node]:
        """The compute nodes of its bodies, at every depth, in file order."""
        nodes = [node for body in self.bodies.values() for node in body.compute_nodes()]
        return sorted(nodes, key=file_order)


@define(eq=False, repr=False)
class Graph:
    """A model, or a body of one of its nodes."""

    name: str
    format: Literal["onnx", "ge"]
    nodes: list[Node] = field(factory=list)
    """This depth only. ONNX: file order, producers first. GE: file order, which is the schedule."""
    inputs: list[Tensor] = field(factory=list)
    outputs: list[Tensor] = field(factory=list)
    owner: Node | None = None
    static: bool = True
    path: Path | None = None
    """The file that a root graph was read from."""
    warnings: list[Diagnostic] = field(factory=list)
    """What the reader had to say about the file."""
    source: object = None
    """The file format's own record of the graph. Its target has the type, and an accessor."""

    def __repr__(self) -> str:
        return f"Graph({self.name!r}, {len(self.nodes)} nodes)"

    def graphs(self) -> Iterator[Graph]:
        """This graph and the bodies at every depth, each before the bodies that it holds."""
        pending = [self]
        while pending:
            graph = pending.pop()
            yield graph
            bodies = [body for node in graph.nodes if node.bodies for body in node.bodies.values()]
            pending.extend(reversed(bodies))

    def compute_nodes(self) -> list[Node]:
        """The compute nodes of every depth, in file order."""
        nodes = [node for graph in self.graphs() for node in graph.nodes if node.compute]
        return sorted(nodes, key=file_order)

    def to_networkx(self) -> networkx.DiGraph[str]:
        """The nodes of this depth by name, joined by their data and control edges."""
        import networkx

        result: networkx.DiGraph[str] = networkx.DiGraph(name=self.name)
        result.add_nodes_from((node.name, {"op": node.op, "node": node}) for node in self.nodes)
        for node in self.nodes:
            sources = [tensor.producer for tensor in node.inputs if tensor is not None]
            result.add_edges_from(
                (source.name, node.name)
                for source in (*sources, *node.control_inputs)
                if source is not None and source.graph is self
            )
        return result
