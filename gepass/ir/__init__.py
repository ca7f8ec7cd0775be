"""The graph that rules read, and the plan that they make of it. No file format is known here."""

from gepass.ir.graph import Graph, Node
from gepass.ir.plan import Copy, EngineSpec, Event, Kernel, Plan, Scope, Split
from gepass.ir.record import Origin, Record, Remark, RuleTally
from gepass.ir.tensor import Constant, Dim, Shape, Tensor

__all__ = [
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
]
