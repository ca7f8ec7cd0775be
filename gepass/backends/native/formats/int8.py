"""MatMulInteger's weights: plain int8, with sums in int32 and no scale."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from gepass.backends.native.cpu import Cpu
from gepass.backends.native.formats.base import Evaluate, Group, WeightFormat
from gepass.backends.native.trace.primitives import Value
from gepass.backends.native.vectors.builder import Register
from gepass.backends.native.vectors.dots import Dot, best_dot


@frozen
class Int8(WeightFormat):
    dot: Dot

    group_size = 4
    weights = Group("int32")
    result = "int32"
    unroll = 2

    @classmethod
    def best(cls, cpu: Cpu, largest_weight: int) -> Int8:
        return cls(best_dot(cpu, 255 * largest_weight))

    @property
    def activations(self) -> Group:
        return Group("int32", body=self.dot.bits // 8)

    @property
    def left_dtype(self) -> str:
        return {Dot.PAIRS: "int16", Dot.SDOT: "int8"}.get(self.dot, "uint8")

    def shift(self, dtype: str) -> int:
        """What must be added to activations of this type, for `left_dtype` to hold them."""
        return {("int8", "uint8"): 128, ("uint8", "int8"): -128}.get((dtype, self.left_dtype), 0)

    def pack(self, right: Value, evaluate: Evaluate, cpu: Cpu) -> NDArray[Any]:
        array = evaluate(right)
        groups = np.pad(array, ((0, -len(array) % 4), (0, 0))).reshape(-1, 4, array.shape[1])
        order = (0, 2, 1, 3) if self.dot is Dot.PAIRS else range(4)
        return np.stack([groups[:, at] for at in order], -1).view(np.int32)[..., 0]

    def load(self, words: Register, header: Sequence[Register]) -> Iterator[Register]:
        if self.dot is Dot.PAIRS:
            halves = words.reinterpret("i16")
            yield (halves << 8 >> 8).reinterpret("i32")
            yield (halves >> 8).reinterpret("i32")
        else:
            yield words

    def multiply_add(self, activation: Register, weights: Register, partial: Register) -> Register:
        """Products of whole bytes are widened at once."""
        dot = self.dot
        return dot.end(partial, dot.multiply_add(activation, weights, dot.begin(partial)))
