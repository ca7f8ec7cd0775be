"""What the packing, the blocking loops and the microkernel ask of a weight format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from gepass.backends.native.trace.primitives import Value

if TYPE_CHECKING:
    from gepass.backends.native.codegen.builder import Register

WORD = 4
"""In bytes. Operands and sums are made of words, so a vector has one for each of its columns."""


class Group(NamedTuple):
    """The words that one group takes in a column of the weights, or in a row of the activations."""

    dtype: str = "float32"
    """Of a word: float32, or int32 for one that holds narrower numbers."""
    header: int = 0
    """The words that come first, such as a scale and a zero point."""
    body: int = 1

    @property
    def words(self) -> int:
        return self.header + self.body


class WeightFormat(ABC):
    """It divides K into groups: the shortest runs that fill whole words and share their scale.

    Equal formats share packed weights and code, by their `repr`: make each a frozen attrs class.
    The defaults suit float32 activations, and weights that need no scaling.
    """

    group_size = 1
    weights = Group()
    activations = Group()
    accumulator = "float32"
    """The type of the sums within a group."""

    @property
    def is_scaled(self) -> bool:
        return bool(self.weights.header or self.activations.header)

    @property
    def result(self) -> str:
        return "float32" if self.is_scaled else self.accumulator

    # In the trace.

    @classmethod
    def match(cls, left: Value, right: Value) -> WeightFormat | None:
        """The format, if the matrix `right` is made from the model's weights in this form."""
        return None

    def prologue(self, left: Value) -> Value:
        """The activations as `activations` describes them, from whole groups of the left operand.

        This is where a format quantises them. The result is stored, and so computed only once.
        """
        return left

    @abstractmethod
    def unpack(self, words: Value) -> Value:
        """Undoes `pack` along the last axis, so that a tied embedding needs no second copy."""

    # Before the first launch.

    @abstractmethod
    def pack(self, right: Value, evaluate: Callable[[Value], NDArray[Any]]) -> NDArray[Any]:
        """[words, N]: each column's groups in turn. `evaluate` gives any of `right`'s sources."""

    # In the microkernel. Each lane is a column, and a header has a vector for each of its words.

    @abstractmethod
    def load(self, words: Register, header: Sequence[Register]) -> Sequence[Register]:
        """The weights in one word of a body: a vector for each word of activations they meet."""

    def multiply_add(self, activation: Register, weights: Register, sums: Register) -> Register:
        return activation.fma(weights, sums)

    def scale(
        self, sums: Register, header: Sequence[Register], activations: Sequence[Register]
    ) -> Register:
        """A group's sums as float32, given its two headers. Only a scaled format is asked."""
        return sums
