"""Weights of 2, 4 or 8 bits in blocks. A block is a group, and its header has its scale."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from gepass.backends.native.cpu import Cpu
from gepass.backends.native.formats.base import Evaluate, Group, WeightFormat
from gepass.backends.native.trace.primitives import Literal, Rounded, Value, is_constant
from gepass.backends.native.trace.quantised import Blocks
from gepass.backends.native.vectors.builder import Register
from gepass.backends.native.vectors.dots import Dot, best_dot, narrow_run

_MOST_ROUNDED = 256
"""Up to this size, float32 holds a block's integer sums exactly."""
_LEAST_RANGE = 2.0**-120
"""Below this, 127 over it would overflow."""


def block_format(blocks: Blocks, rounding: Cpu | None) -> FloatBlocks | None:
    """None if the weights are not constant. Given a CPU, the activations are rounded to int8."""
    if not is_constant(blocks):
        return None
    zero = float(blocks.zeros.number) if isinstance(blocks.zeros, Literal) else None
    if rounding is None or blocks.block > _MOST_ROUNDED:
        return FloatBlocks(blocks.bits, blocks.block, zero)
    return IntegerBlocks(blocks.bits, blocks.block, zero, best_dot(rounding, _largest(blocks.bits)))


def _largest(bits: int) -> int:
    return 127 * ((1 << bits) - 1)


@frozen
class FloatBlocks(WeightFormat):
    """The activations stay float32, and each weight is dequantised as it is loaded."""

    bits: int
    block: int
    zero: float | None
    """That of all blocks, or None if each has its own, after its scale."""

    @property
    def group_size(self) -> int:
        return self.block

    @property
    def weights(self) -> Group:
        return Group("int32", 1 + (self.zero is None), self.block * self.bits // 32)

    def pack(self, right: Value, evaluate: Evaluate, cpu: Cpu) -> NDArray[Any]:
        assert isinstance(right, Blocks)
        header = map(evaluate, (right.scales, right.zeros)[: self.weights.header])
        parts = [*[each[..., None] for each in header], np.ascontiguousarray(evaluate(right.codes))]
        words = np.concatenate([part.view(np.int32) for part in parts], -1)
        return words.reshape(len(words), -1).T

    def load(self, words: Register, header: Sequence[Register]) -> Iterator[Register]:
        for codes in self._fields(words, 32):
            yield (codes.convert("sitofp", "float") - self._zero(header)) * header[0].as_float()

    def _fields(self, words: Register, width: int) -> Iterator[Register]:
        """Each with one code in every `width` bits."""
        mask = sum(((1 << self.bits) - 1) << start for start in range(0, 32, width))
        for shift in range(0, width, self.bits):
            yield words.shift_out(shift) & (mask + 2**31) % 2**32 - 2**31

    def _zero(self, header: Sequence[Register]) -> Register:
        return header[1].as_float() if self.zero is None else header[0].as_float().like(self.zero)


@frozen
class IntegerBlocks(FloatBlocks):
    """Each block of activations is rounded to int8, and its header is its scale and its sum."""

    dot: Dot

    @property
    def activations(self) -> Group:
        return Group("int32", 2, self.block * self.dot.bits // 32)

    @property
    def unroll(self) -> int:
        steps = 2 ** narrow_run(_largest(self.bits)).bit_length() // 2
        return min(steps * self.bits // 8 if self.dot is Dot.BYTES else 4, self.weights.body, 4)

    @property
    def _offset(self) -> int:
        """What is taken off a code, for it to fit a signed byte."""
        return 128 if self.dot is Dot.SDOT and self.bits == 8 else 0

    def prologue(self, left: Value) -> Value:
        whole = super().prologue(left)
        words = whole.shape[1] // self.block * self.activations.words
        return Rounded("int32", (left.shape[0], words), whole, self)

    def rounded(self, x: Register) -> Sequence[Register]:
        """The header and the body of one block of activations, as ONNX Runtime rounds them."""
        # As integers, magnitudes compare alike, and a NaN is the greatest.
        largest = abs(x).bits().across("smax").as_float()
        inverse = (largest > _LEAST_RANGE).select(largest.like(127) / largest, 0)
        pushed = x * inverse.splat(x.lanes) + 1.5 * 2**23
        codes = pushed.bits() - pushed.like(1.5 * 2**23).bits()
        # In the order in which `load` meets them.
        by_word = np.arange(self.block).reshape(-1, 32 // self.dot.bits, self.dot.bits // self.bits)
        body = codes.convert("trunc", f"i{self.dot.bits}").shuffle(by_word.mT.ravel().tolist())
        return largest / 127, codes.across("add").convert("sitofp", "float"), body

    def load(self, words: Register, header: Sequence[Register]) -> Iterator[Register]:
        return self._fields(words ^ -0x7F7F7F80 if self._offset else words, self.dot.bits)

    def begin(self, sums: Register) -> Register:
        return self.dot.begin(sums)

    def multiply_add(self, activation: Register, weights: Register, partial: Register) -> Register:
        return self.dot.multiply_add(weights, activation, partial)

    def end(self, sums: Register, partial: Register) -> Register:
        return self.dot.end(sums, partial)

    def scale(
        self, total: Register, sums: Register, header: Sequence[Register], left: Sequence[Register]
    ) -> Register:
        scale, sum_of_codes = (word.as_float() for word in left)
        centred = sum_of_codes.fma(
            self._offset - self._zero(header), sums.convert("sitofp", "float")
        )
        return centred.fma(scale * header[0].as_float(), total)
