"""Ascend Graph Engine graphs: `ge_proto_*.txt` dumps and `.air` files."""

from gepass.targets.ge.read import apply_attributes, read_ge
from gepass.targets.ge.write import write_ge

__all__ = ["apply_attributes", "read_ge", "write_ge"]
