"""Ascend Graph Engine graphs: `ge_proto_*.txt` dumps and `.air` files."""

from gepass.formats.ge.read import apply_attributes, read_ge
from gepass.formats.ge.write import write_ge

__all__ = ["apply_attributes", "read_ge", "write_ge"]
