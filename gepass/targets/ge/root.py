"""What a GE file tells beyond its nodes: how far it is compiled, and from what."""

from __future__ import annotations

from pathlib import Path

from attrs import define, field, frozen

from gepass.ir import Graph, Node
from gepass.ir.record import BuiltKernel


@frozen
class Trace:
    """The way back from a compiled dump to the uncompiled graph."""

    model: Graph
    originals: dict[Node, list[Node]]
    """For each compute node of the dump, the model's nodes that it was made from."""


@define(eq=False, repr=False)
class GeRoot(Graph):
    shows_eligibility: bool = False
    """Whether the file says which of its nodes can be in a super kernel. What-ifs do not count."""
    is_compiled: bool = False
    is_final: bool = False
    """Whether GE's super-kernel pass has run on it."""
    built: dict[Node, BuiltKernel] = field(factory=dict)
    side_files: list[Path] = field(factory=list)
    """The super kernels' own dumps that were read with it."""
    trace: Trace | None = None


def root_of(graph: Graph) -> GeRoot:
    while graph.owner is not None:
        graph = graph.owner.graph
    assert isinstance(graph, GeRoot)
    return graph
