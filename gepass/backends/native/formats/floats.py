"""Weights that are floats. Operands that are computed at each launch are streamed as float32."""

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
from gepass.backends.native.vectors.halves import from_bfloat16, from_float16


@frozen
class Float32(WeightFormat):
    def tile_rows(self, cpu: Cpu) -> int:
        return cpu.blocking.mr

    def pack(self, right: Value, evaluate: Evaluate, cpu: Cpu) -> NDArray[Any]:
        return evaluate(right)

    def load(self, words: Register, header: Sequence[Register]) -> Iterator[Register]:
        yield words


@frozen
class Float16(WeightFormat):
    """A vector of words holds one row's halves and then the next row's, as CPUs convert them."""

    group_size = 2
    weights = Group("int32")

    def pack(self, right: Value, evaluate: Evaluate, cpu: Cpu) -> NDArray[Any]:
        bits = evaluate(right).view(np.uint16)
        whole = np.pad(bits, ((0, len(bits) % 2), (0, -bits.shape[1] % cpu.lanes)))
        pairs = whole.reshape(len(whole) // 2, 2, -1, cpu.lanes).swapaxes(1, 2)
        return np.ascontiguousarray(pairs).view(np.int32).reshape(len(pairs), -1)

    def load(self, words: Register, header: Sequence[Register]) -> Iterator[Register]:
        for start in (0, words.lanes):
            yield self._widen(words.reinterpret("i16").part(start, words.lanes))

    def _widen(self, halves: Register) -> Register:
        return from_float16(halves)


@frozen
class BFloat16(Float16):
    def _widen(self, halves: Register) -> Register:
        return from_bfloat16(halves)


FLOAT32 = Float32()
