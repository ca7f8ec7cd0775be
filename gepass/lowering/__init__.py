"""From a plan to the execution graph that the runtime runs."""

from gepass.lowering.builder import lower
from gepass.lowering.generators import Generators
from gepass.lowering.graph import ExecutionGraph

__all__ = ["ExecutionGraph", "Generators", "lower"]
