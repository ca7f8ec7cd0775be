"""What is decided about a graph: engines, streams, scopes, kernels, events and copies."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from attrs import define, field, frozen

from gepass.ir.graph import NOTHING, Graph, Node, Tensor
from gepass.ir.record import Origin, Record, Split
from gepass.support.diagnostics import Diagnostic

HOST_MEMORY = "host"

Bins = Literal["any", "pow2", "exact"] | tuple[int, ...]


@frozen(eq=False)
class EngineSpec:
    """An engine's name and settings. There is one object per name in a run."""

    name: str
    backend: str
    cost: float = 1
    memory: str = HOST_MEMORY
    composite: bool = False
    bins: Bins = "any"
    options: Mapping[str, Any] = NOTHING
    automatic: bool = True
    """False for an engine that gets nodes only by a pin or a rule."""
    capacity: int | None = None
    """The most bytes of weights that it may hold."""
    allows_libraries: bool = False
    """Whether its options may load native code. Only the caller can allow that, not a rule."""
    has_op_table: bool = False


@define(eq=False)
class Scope:
    """Nodes that are to become one super kernel, before any cut."""

    name: str
    members: list[Node]
    """In file order."""
    origin: Origin | None = None
    """None for a scope that the graph's file marks."""
    max_nodes: int | None = None
    strict: Literal["abort", "bypass"] | None = None
    options: Mapping[str, Any] = NOTHING


@define(eq=False, repr=False, weakref_slot=False)
class Kernel:
    """One launch: a super kernel, a group on a composite engine, or one node."""

    name: str
    engine: EngineSpec
    graph: Graph
    """The graph or body that launches it."""
    members: list[Node]
    """What it computes at that depth, producers first. That may repeat another kernel's
    DequantizeLinear, or a node that reads only constants."""
    nodes: list[Node]
    """Its own members, and their bodies' nodes if it launches those whole, in file order."""
    inputs: list[Tensor]
    """What it reads and does not make, each once, constants included."""
    outputs: list[Tensor]
    """What it makes that is read outside it, or is an output of its graph."""
    stream: int = 0
    scope: str | None = None
    options: Mapping[str, Any] = NOTHING
    runs_bodies: bool = False
    """True for one If, Loop or Scan whose bodies have kernels of their own."""

    def __repr__(self) -> str:
        return f"Kernel({self.name!r}, {len(self.nodes)} nodes on {self.engine.name})"

    @property
    def feeds(self) -> list[Tensor]:
        """The inputs that each launch is given. The engine holds the constants itself."""
        return [tensor for tensor in self.inputs if not tensor.is_const]


@frozen
class Event:
    """Orders two streams: the kernel of `before` starts once the kernel of `after` has ended."""

    after: Node
    before: Node


@frozen
class Copy:
    """A tensor that goes from one memory to another, between two compute nodes."""

    tensor: Tensor
    source: str
    target: str


@define(eq=False)
class Plan:
    """The decisions about `graph`. The phases fill it in order."""

    graph: Graph
    engines: Mapping[str, EngineSpec]
    engine_of: dict[Node, EngineSpec] = field(factory=dict)
    marks: dict[Node, tuple[str, ...]] = field(factory=dict)
    """Sorted; only for nodes that have any."""
    stream_of: dict[Node, int] = field(factory=dict)
    scopes: list[Scope] = field(factory=list)
    kernels: list[Kernel] = field(factory=list)
    """Those of every depth. Within one graph or body, their order is the order of launch."""
    kernel_of: dict[Node, Kernel] = field(factory=dict)
    splits: list[Split] = field(factory=list)
    events: list[Event] = field(factory=list)
    copies: list[Copy] = field(factory=list)
    merged: Graph | None = None
    """The graph with a `SuperKernel` node in place of each kernel's members, once it is built."""
    record: Record = field(factory=Record)
    diagnostics: list[Diagnostic] = field(factory=list)
    stock_options: dict[EngineSpec, Mapping[str, Any]] = field(factory=dict)
    """For each engine in use that stock ONNX Runtime has a provider for, as options of `ort`."""
    widened: Plan | None = None
    """The twin that is executed in its place, if float16 values cross its cuts as float32."""

    @property
    def streams(self) -> list[int]:
        return sorted({kernel.stream for kernel in self.kernels})

    @property
    def executed(self) -> Plan:
        """The plan whose kernels are launched, verified and exported."""
        return self if self.widened is None else self.widened
