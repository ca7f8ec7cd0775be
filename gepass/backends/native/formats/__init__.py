"""Weight formats: how a matmul's constant operand is packed, loaded and scaled. One per file."""

from gepass.backends.native.formats.base import WeightFormat
from gepass.backends.native.formats.float32 import FLOAT32
from gepass.backends.native.trace.primitives import Value

__all__ = ["FLOAT32", "WeightFormat", "format_of"]

COMPACT_FORMATS: tuple[type[WeightFormat], ...] = ()
"""Tried in this order. Weights that none of them matches are plain float32."""


def format_of(left: Value, right: Value) -> WeightFormat:
    matches = (each.match(left, right) for each in COMPACT_FORMATS if len(right.shape) == 2)
    return next(filter(None, matches), FLOAT32)
