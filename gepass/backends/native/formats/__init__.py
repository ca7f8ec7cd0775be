"""Weight formats: how a matmul's constant operand is packed, loaded and scaled."""

from __future__ import annotations

from gepass.backends.native.formats.base import WeightFormat
from gepass.backends.native.formats.blocks import block_format
from gepass.backends.native.formats.floats import FLOAT32, BFloat16, Float16
from gepass.backends.native.trace.primitives import HALVES, Value, is_constant, narrow_form
from gepass.backends.native.trace.quantised import blocks_of

__all__ = ["FLOAT32", "WeightFormat", "compact_form"]


def compact_form(right: Value) -> tuple[Value, WeightFormat]:
    """The right operand of a float32 matmul as the model stores it, and the format for that."""
    if len(right.shape) == 2:
        if (half := narrow_form(right, *HALVES)) and is_constant(half):
            return half, Float16() if half.dtype == "float16" else BFloat16()
        if (blocks := blocks_of(right)) and (form := block_format(blocks, None)):
            return blocks, form
    return right, FLOAT32
