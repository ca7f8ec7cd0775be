"""The kinds of task that fusion makes of matmuls and convolutions."""

from __future__ import annotations

from attrs import define, frozen

from gepass.backends.native.cpu import Blocking
from gepass.backends.native.trace.primitives import (
    Contraction,
    Convolution,
    Lookup,
    MatMul,
    Value,
    apply,
)
from gepass.ir.sizes import concrete, round_up


@frozen
class PackedMatMul:
    """Its weights are constant, and packed once in their format."""

    contractions: tuple[MatMul, ...]
    """One, or two of one left operand, as in a gated layer."""


@frozen
class StreamedMatMul:
    """A prologue computes its right operand, a block at a time."""

    contractions: tuple[MatMul]


@frozen
class DirectConvolution:
    """Its input is streamed likewise, and its taps are offsets into the block."""

    contractions: tuple[Convolution]


@frozen
class Attention:
    """A streamed matmul whose left operand is made, row by row, of the result of another."""

    contractions: tuple[MatMul]
    scores: MatMul
    reductions: frozenset[Value]
    """Those between the two, such as a softmax's."""


Fused = PackedMatMul | StreamedMatMul | DirectConvolution | Attention
"""Each computes its `contractions` block by block, and its epilogue stores what follows them."""


def first_of(fused: Fused) -> Contraction:
    """The one whose left operand the task reads from memory."""
    return fused.scores if isinstance(fused, Attention) else fused.contractions[0]


@define(eq=False)
class Panels(Value):
    """Packed weights, in the order in which they are read: [NC block, matrix, panel, word, NR]."""

    matmul: MatMul


def from_panels(rows: Lookup, matmul: MatMul, blocking: Blocking) -> Value:
    """What `rows` would read from the transpose of the matmul's float32 weights."""
    depth, columns = map(concrete, matmul.right.shape)
    panels = Panels("float32", (depth * round_up(columns, blocking.nc),), matmul)
    start = rows.offset - apply("rem", rows.offset / depth, blocking.nr) * (depth - 1)
    return Lookup("float32", rows.shape, panels, start, (*rows.strides[:-1], blocking.nr))
