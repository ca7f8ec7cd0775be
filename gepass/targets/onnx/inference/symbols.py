"""Arithmetic on symbolic sizes. Two results are the same string only if they are always equal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from gepass.ir import Dim, Shape

_LONGEST_FORMULA = 48
_MOST_PARTS = 16


class Symbols:
    def __init__(self) -> None:
        self._minted = 0
        self._declared: set[Dim] = set()
        self._births: dict[str, int] = {}
        self._short_names: dict[str, str] = {}
        self._products: dict[str, tuple[int, tuple[str, ...]]] = {}
        self._broadcasts: dict[str, frozenset[str]] = {}

    @property
    def now(self) -> int:
        return self._minted

    def declare(self, dims: Iterable[Dim]) -> None:
        """A file may name a dimension `2*N` or `?1`, and that says nothing about its size."""
        self._declared.update(dims)

    def _unlike_declared(self, name: str) -> str:
        while name in self._declared:
            name += "'"
        return name

    def fresh(self) -> str:
        """A size that is equal to no other, as far as is known."""
        self._minted += 1
        name = self._unlike_declared(f"?{self._minted}")
        self._births[name] = self._minted
        return name

    def known_at(self, moment: int, dim: Dim) -> bool:
        """Whether `dim` is made only of sizes that existed when `now` was `moment`."""
        return not isinstance(dim, str) or self._births.get(dim, 0) <= moment

    def formula(self, text: str, parts: Iterable[Dim]) -> str:
        if len(text) > _LONGEST_FORMULA:
            text = self._short_names.setdefault(text, f"?f{len(self._short_names)}")
        text = self._unlike_declared(text)
        self._births[text] = max(self._births.get(p, 0) for p in parts if isinstance(p, str))
        return text

    def add(self, left: Dim, right: Dim) -> Dim:
        if isinstance(left, int) and isinstance(right, int):
            return left + right
        if not (_is_size(left) and _is_size(right)):
            return None
        if left == 0 or right == 0:
            return left or right
        first, second = sorted(map(str, (left, right)))
        return self.formula(f"({first}+{second})", (left, right))

    def product(self, dims: Iterable[Dim]) -> Dim:
        factored = self._factors(dims)
        return None if factored is None else self._multiplied(*factored)

    def quotient(self, dividend: Iterable[Dim], divisor: Iterable[Dim]) -> Dim:
        """One product over another, rounded down."""
        above, below = self._factors(dividend), self._factors(divisor)
        if above is None or below is None or above[0] < 0 or below[0] <= 0:
            return None
        if above[0] % below[0] == 0 and below[1] <= above[1]:
            return self._multiplied(above[0] // below[0], above[1] - below[1])
        top, bottom = self._multiplied(*above), self._multiplied(*below)
        if top is None or bottom is None:
            return None
        if isinstance(top, int) and isinstance(bottom, int):
            return top // bottom
        return self.formula(f"({top}/({bottom}))", (top, bottom))

    def _factors(self, dims: Iterable[Dim]) -> tuple[int, Counter[str]] | None:
        number, names = 1, Counter[str]()
        for dim in dims:
            if dim is None:
                return None
            if isinstance(dim, str):
                dim, parts = self._products.get(dim, (1, (dim,)))
                names.update(parts)
            number *= dim
        return number, names

    def _multiplied(self, number: int, names: Counter[str]) -> Dim:
        parts = tuple(sorted(names.elements()))
        if not 0 <= number < 2**63 or len(parts) > _MOST_PARTS:
            return None
        if not parts or number == 0:
            return number
        if number == 1 and len(parts) == 1:
            return parts[0]
        name = self.formula("*".join(parts if number == 1 else (str(number), *parts)), parts)
        self._products[name] = (number, parts)
        return name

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
        name = self.formula(f"({'|'.join(sorted(parts))})", parts)
        self._broadcasts[name] = parts
        return name


def _is_size(dim: Dim) -> bool:
    return isinstance(dim, str) or (dim is not None and dim >= 0)
