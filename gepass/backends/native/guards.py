"""The variables and guards of one trace, as the bytecode that `gepass_bind` interprets.

Machine code for them would cost every trace a run of LLVM, to save microseconds for each new shape.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from enum import IntEnum, auto
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gepass.ir.sizes import Call, Expr, Monomial, Relation, Size, Symbols

REGISTER_BYTES = 16
"""Models write "to the end" as the largest int64, so sums pass that on the way to a small size."""


class Op(IntEnum):
    """An instruction is an op and two operands. All but the guards fill the next register."""

    CONSTANT = auto()
    """Of its low and high half."""
    ADD = auto()
    MUL = auto()
    FLOORDIV = auto()
    MIN = auto()
    MAX = auto()
    RANK = auto()
    """Of a feed. The next four also take an axis, or the position of an element."""
    DIM = auto()
    BOOL = auto()
    INT32 = auto()
    INT64 = auto()
    EQUAL = auto()
    """The first of the guards."""
    DIFFERENT = auto()
    LESS = auto()
    NOT_LESS = auto()
    SAME_BYTES = auto()
    """Of a feed and a length. So many bytes follow, padded to whole words."""


_RELATIONS = {"==": Op.EQUAL, "!=": Op.DIFFERENT, "<": Op.LESS, ">=": Op.NOT_LESS}


class Reading(NamedTuple):
    """The definition of a variable that is a feed's dimension, or one of its elements."""

    op: Op
    feed: int
    at: int


class Guards(Symbols):
    def __init__(self) -> None:
        super().__init__()
        self.bytecode: list[int] = []
        self.registers = self.feeds = 0
        self.read_feeds: dict[int, np.dtype[Any]] = {}
        """The feeds whose data the bytecode reads, each with its type."""
        self._emitted: dict[tuple[Op, int, int], int] = {}
        self._of_size: dict[Size, int] = {}
        self._of_monomial: dict[Monomial, int] = {}

    def dimension(self, feed: int, axis: int, value: int) -> Expr:
        return self.variable(Reading(Op.DIM, feed, axis), value)

    def element(self, feed: int, array: NDArray[Any], at: int) -> Expr:
        self.read_feeds[feed] = array.dtype
        return self.variable(Reading(Op[array.dtype.name.upper()], feed, at), int(array.item(at)))

    def variable(self, definition: Hashable, value: int = 0) -> Expr:
        expr = super().variable(definition, value)
        [monomial] = expr.terms
        if monomial in self._of_monomial:
            return expr
        if isinstance(definition, Call):
            emit = partial(self._emit, Op[definition.function.upper()])
            self._of_monomial[monomial] = reduce(emit, map(self.register, definition.operands))
        else:
            assert isinstance(definition, Reading)
            self._of_monomial[monomial] = self._emit(*definition)
        return expr

    def guard(self, size: Expr, relation: Relation) -> None:
        self._emit(_RELATIONS[relation], self.register(size), self.register(0))

    def require_rank(self, feed: int, rank: int) -> None:
        """It must come before any other use of the feed."""
        self.feeds = max(self.feeds, feed + 1)
        self._emit(Op.EQUAL, self._emit(Op.RANK, feed, 0), self.register(rank))

    def require_shape(self, feed: int, shape: Iterable[Size]) -> None:
        for axis, size in enumerate(shape):
            self._emit(Op.EQUAL, self._emit(Op.DIM, feed, axis), self.register(size))

    def require_bytes(self, feed: int, array: NDArray[Any]) -> None:
        """The feed's shape must have been fixed."""
        self.read_feeds[feed] = array.dtype
        if (Op.SAME_BYTES, feed, array.nbytes) not in self._emitted:
            self._emit(Op.SAME_BYTES, feed, array.nbytes)
            padded = array.tobytes() + bytes(-array.nbytes % 8)
            self.bytecode += np.frombuffer(padded, np.int64).tolist()

    def fix(self) -> None:
        """Serve only launches in which every variable so far has this launch's value."""
        for variable in self.variables:
            self._emit(Op.EQUAL, self.register(variable), self.register(variable.value))

    def register(self, size: Size) -> int:
        """The register that holds `size` once the bytecode has run."""
        register = self._of_size.get(size)
        if register is None:
            if isinstance(size, int):
                halves = np.frombuffer(size.to_bytes(REGISTER_BYTES, "little", signed=True), "<i8")
                register = self._emit(Op.CONSTANT, *halves.tolist())
            else:
                terms = map(self._term, size.terms, size.terms.values())
                register = reduce(partial(self._emit, Op.ADD), terms)
            self._of_size[size] = register
        return register

    def _term(self, monomial: Monomial, factor: int) -> int:
        if not monomial:
            return self.register(factor)
        if monomial not in self._of_monomial:
            parts = self._term(monomial[:-1], 1), self._of_monomial[monomial[-1:]]
            self._of_monomial[monomial] = self._emit(Op.MUL, *parts)
        register = self._of_monomial[monomial]
        return register if factor == 1 else self._emit(Op.MUL, register, self.register(factor))

    def _emit(self, op: Op, first: int, second: int) -> int:
        instruction = op, first, second
        if instruction not in self._emitted:
            self._emitted[instruction] = self.registers
            self.bytecode += instruction
            self.registers += op < Op.EQUAL
        return self._emitted[instruction]
