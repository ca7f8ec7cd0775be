"""Names for symbolic sizes. Two dimensions have the same name only if they are always equal.

ONNX's own rules pass a dimension on by its name, so each polynomial of `ir.sizes` gets one.
"""

from __future__ import annotations

import operator
from bisect import insort
from collections import Counter
from collections.abc import Iterable
from itertools import count

from gepass.ir import Dim, Shape, sizes

_LONGEST_NAME = 48
_MOST_PARTS = 16
"""In a sum, a product or a broadcast. Products of sums would otherwise grow exponentially."""


class SymbolicDims:
    """A name stands for a size, never for a negative number: what might be one is unknown."""

    def __init__(self) -> None:
        self.now = 0
        """How many fresh names there are."""
        self._symbols = sizes.Symbols()
        self._sizes: dict[str, sizes.Expr] = {}
        self._names: dict[sizes.Expr, str] = {}
        self._births: dict[Dim, int] = {}
        """For each name that is taken, the `now` from which all its parts existed."""
        self._abbreviations = count()
        self._broadcasts: dict[str, frozenset[str]] = {}

    def declare(self, dims: Iterable[Dim]) -> None:
        """A file may name a dimension `2*N` or `?1`, and that says nothing about its size."""
        self._births = dict.fromkeys(dims, 0) | self._births

    def fresh(self) -> str:
        """A size that is equal to no other, as far as is known."""
        self.now += 1
        return self._name(self._symbols.variable(self.now), f"?{self.now}", self.now)

    def known_at(self, moment: int, dim: Dim) -> bool:
        """Whether `dim` is made only of sizes that existed when `now` was `moment`."""
        return self._births.get(dim, 0) <= moment

    def formula(self, text: str, *parts: Dim) -> str:
        """A function of `parts` that is no polynomial."""
        return self._name(self._symbols.variable((text, *parts)), text, self._birth(parts))

    def add(self, left: Dim, right: Dim, sign: int = 1) -> Dim:
        if left is None or right is None:
            return None
        total = self._size(left) + sign * self._size(right)
        if isinstance(total, int):
            return total
        written = "+".join(sorted(map(str, (left, right)))) if sign > 0 else f"{left}-{right}"
        return self._dim(total, f"({written})")

    def product(self, dims: Iterable[Dim]) -> Dim:
        number: sizes.Size = 1
        names: list[str] = []
        for dim in dims:
            if dim is None:
                return None
            if isinstance(dim, str):
                insort(names, dim)
            else:
                number *= self._size(dim)
        result = self._dim(number)
        for at, name in enumerate(names, 1):
            if result is not None:
                written = "*".join([str(number)] * (number != 1) + names[:at])
                result = self._dim(self._size(result) * self._size(name), written)
        return result

    def quotient(self, dividend: Iterable[Dim], divisor: Iterable[Dim]) -> Dim:
        """One product over another, rounded down."""
        above, below = Counter(dividend), Counter(divisor)
        if None in above or not self.product(below.elements()):
            return None
        if below <= above:
            return self.product((above - below).elements())
        top, bottom = self.product(above.elements()), self.product(below.elements())
        if top is None or bottom is None:
            return None
        if isinstance(top, int) and isinstance(bottom, int):
            return top // bottom
        exact = sizes.quotient(self._size(top), self._size(bottom))
        if exact is None:
            return self.formula(f"({top}/({bottom}))", top, bottom)
        return self._dim(exact)

    def broadcast(self, shapes: Iterable[Shape]) -> Shape:
        shapes = list(shapes)
        rank = max(map(len, shapes))
        columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
        return tuple(self._broadcast_dim(set(column) - {1}) for column in columns)

    def _broadcast_dim(self, dims: set[Dim]) -> Dim:
        if len(dims) <= 1:
            return next(iter(dims), 1)
        if numbers := [dim for dim in dims if isinstance(dim, int)]:
            return max(numbers)
        if None in dims:
            return None
        # Either symbol may turn out to be 1, so the result is equal to neither.
        parts = frozenset().union(*(self._broadcasts.get(str(dim), {str(dim)}) for dim in dims))
        if len(parts) > _MOST_PARTS:
            return None
        name = self.formula(f"({'|'.join(sorted(parts))})", *sorted(parts))
        self._broadcasts[name] = parts
        return name

    def _size(self, dim: int | str) -> sizes.Size:
        if not isinstance(dim, str):
            return operator.index(dim)  # A malformed node may give floats.
        if dim not in self._sizes:
            self._sizes[dim] = variable = self._symbols.variable(dim)
            self._names[variable] = dim
        return self._sizes[dim]

    def _dim(self, size: sizes.Size, written: str | None = None) -> Dim:
        """A new polynomial is named as the model wrote it, unless its canonical form is shorter."""
        terms = sizes.terms_of(size)
        if not all(0 <= c < 2**63 and len(m) <= _MOST_PARTS for m, c in terms.items()):
            return None
        if isinstance(size, int):
            return size
        if size in self._names:
            return self._names[size]
        names = {n: self._names[self._symbols.variables[n]] for m in terms for n in m}
        text = sizes.text(size, names.__getitem__)
        if len(terms) > 1:
            text = min(written or f"({text})", f"({text})", key=len)
        if len(terms) > _MOST_PARTS:
            size = self._symbols.variable(size)
        return self._name(size, text, self._birth(names.values()))

    def _birth(self, parts: Iterable[Dim]) -> int:
        return max(self._births.get(part, 0) for part in parts)

    def _name(self, size: sizes.Expr, name: str, birth: int) -> str:
        if size not in self._names:
            if len(name) > _LONGEST_NAME:
                name = f"?f{next(self._abbreviations)}"
            while name in self._births:
                name += "'"
            self._sizes[name], self._names[size], self._births[name] = size, name, birth
        return self._names[size]
