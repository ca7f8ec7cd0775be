"""What each ONNX op means, in terms of `values`."""

from gepass.engines.native.trace.ops import elementwise, movement, reductions
from gepass.engines.native.trace.ops.table import OPS, Call

__all__ = ["OPS", "Call", "elementwise", "movement", "reductions"]
