"""Plain float32 weights. Operands that are computed at each launch are streamed in it too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from attrs import frozen
from numpy.typing import NDArray

from gepass.backends.native.formats.base import WeightFormat
from gepass.backends.native.trace.primitives import Value

if TYPE_CHECKING:
    from gepass.backends.native.codegen.builder import Register


@frozen
class Float32(WeightFormat):
    def unpack(self, words: Value) -> Value:
        return words

    def pack(self, right: Value, evaluate: Callable[[Value], NDArray[Any]]) -> NDArray[Any]:
        return evaluate(right)

    def load(self, words: Register, header: Sequence[Register]) -> Sequence[Register]:
        return [words]


FLOAT32 = Float32()
