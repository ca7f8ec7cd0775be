"""The kinds of task that fusion makes of matmuls and convolutions."""

from __future__ import annotations

from attrs import frozen

from gepass.backends.native.trace.primitives import Contraction, Convolution, MatMul, Value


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
