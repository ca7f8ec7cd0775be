"""What the packing, the blocking loops and the microkernel ask of a weight format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from gepass.backends.native.cpu import Cpu
from gepass.backends.native.trace.primitives import Value, pad
from gepass.backends.native.vectors.builder import Register
from gepass.ir.sizes import fixed

WORD = 4
"""In bytes. Operands and sums are made of words, so a vector has one for each of its columns."""

Evaluate = Callable[[Value], NDArray[Any]]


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
    The defaults suit float32 activations, and weights that `load` turns into float32.
    """

    @property
    def group_size(self) -> int:
        return 1

    @property
    def weights(self) -> Group:
        return Group()

    @property
    def activations(self) -> Group:
        return Group(body=self.group_size)

    @property
    def result(self) -> str:
        return "float32"

    @property
    def unroll(self) -> int:
        """The words of a body that the microkernel takes between `begin` and `end`."""
        return 1

    @property
    def widens(self) -> bool:
        """Whether `load` gives float32, of narrower weights."""
        return self.activations.dtype == "float32" != self.weights.dtype

    def tile_rows(self, cpu: Cpu) -> int:
        """MR. Unpacking takes registers from the tile."""
        return 4

    def prologue(self, left: Value) -> Value:
        """The left operand as `activations` describes it. This is where a format rounds it."""
        if self.group_size == 1:
            return left
        return pad(left, 1, 0, -fixed(left.shape[1]) % self.group_size)

    @abstractmethod
    def pack(self, right: Value, evaluate: Evaluate, cpu: Cpu) -> NDArray[Any]:
        """[words, N]: each column's groups in turn. `evaluate` gives `right`, or its sources."""

    # In the microkernel. Each lane is a column, and a header has a vector for each of its words.

    @abstractmethod
    def load(self, words: Register, header: Sequence[Register]) -> Iterator[Register]:
        """The weights in one word of a body: a vector for each word of activations they meet."""

    def begin(self, sums: Register) -> Register:
        """What `multiply_add` adds to, which may be narrower than the sums."""
        return sums

    def multiply_add(self, activation: Register, weights: Register, partial: Register) -> Register:
        return activation.fma(weights, partial)

    def end(self, sums: Register, partial: Register) -> Register:
        return partial

    def scale(
        self, total: Register, sums: Register, header: Sequence[Register], left: Sequence[Register]
    ) -> Register:
        """`total` plus a group's integer sums. Only asked if the activations have a header."""
        raise NotImplementedError
