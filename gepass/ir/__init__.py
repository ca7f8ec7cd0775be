"""The graph that rules read, and the plan that they make of it. No file format is known here."""

from gepass.ir.graph import NOTHING, Constant, Graph, Node, Tensor
from gepass.ir.plan import Copy, EngineSpec, Event, Kernel, Plan, Scope
from gepass.ir.record import Origin, Record, Remark, RuleTally, Split
from gepass.ir.shapes import Dim, Shape, byte_size

__all__ = [
    "NOTHING",
    "Constant",
    "Copy",
    "Dim",
    "EngineSpec",
    "Event",
    "Graph",
    "Kernel",
    "Node",
    "Origin",
    "Plan",
    "Record",
    "Remark",
    "RuleTally",
    "Scope",
    "Shape",
    "Split",
    "Tensor",
    "byte_size",
]
