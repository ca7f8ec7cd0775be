"""What each ONNX op means, in terms of `primitives`. A new op is one function under `@op`."""

from gepass.backends.native.trace.ops import (
    attention,
    contrib_attention,
    elementwise,
    generators,
    lookups,
    matmuls,
    movement,
    quantisation,
    reductions,
)
from gepass.backends.native.trace.ops.table import OPS, Call

__all__ = [
    "OPS",
    "Call",
    "attention",
    "contrib_attention",
    "elementwise",
    "generators",
    "lookups",
    "matmuls",
    "movement",
    "quantisation",
    "reductions",
]
