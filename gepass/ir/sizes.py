"""Sizes as polynomials of a launch's dimensions, so that one schedule serves many shapes.

An `Expr` also has a value, that of the launch being traced. Comparing one gives that launch's
answer, and records it as a guard: the schedule serves only launches that would answer alike.
`same` and `quotient` look at the formulas alone, and so record nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

Monomial = tuple[int, ...]
"""The numbers of the variables that are multiplied, sorted."""
Polynomial = dict[Monomial, int]
Evaluator = Callable[[Sequence[Any]], list[int] | None]


class Expr:
    """A size that is not constant. Equal polynomials of one trace are one object."""

    __slots__ = ("symbols", "terms", "value")
    __hash__ = object.__hash__

    def __init__(self, symbols: Symbols, terms: Polynomial, value: int) -> None:
        self.symbols = symbols
        self.terms = terms
        self.value = value

    def __repr__(self) -> str:
        return repr(self.value)

    def __add__(self, other: Size) -> Size:
        return self.symbols.add(self, other)

    def __mul__(self, other: Size) -> Size:
        return self.symbols.multiply(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __abs__(self) -> Size:
        return -self if self < 0 else self

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return self.symbols.divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return self.symbols.divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, int | Expr) and self.symbols.is_zero(self - other)

    def __bool__(self) -> bool:
        return not self.symbols.is_zero(self)

    def __lt__(self, other: Size) -> bool:
        return self.symbols.is_negative(self - other)

    def __gt__(self, other: Size) -> bool:
        return self.symbols.is_negative(other - self)

    def __le__(self, other: Size) -> bool:
        return not self > other

    def __ge__(self, other: Size) -> bool:
        return not self < other


Size = int | Expr
Shape = tuple[Size, ...]


class Symbols:
    """The variables and guards of one trace, kept as the lines of a function of the feeds.

    Only integers that gepass worked out are written into it, never a model's text.
    """

    def __init__(self) -> None:
        self._values: list[int] = []
        self._variables: dict[str, Expr] = {}
        self._lines: dict[str, None] = {}
        self._blobs: list[bytes] = []
        self._exprs: dict[frozenset[tuple[Monomial, int]], Expr] = {}
        self._sums: dict[tuple[Expr, Size], Size] = {}
        self._products: dict[tuple[Expr, Size], Size] = {}
        self._zero: dict[Expr, bool] = {}
        self._negative: dict[Expr, bool] = {}

    def variable(self, formula: str, value: int) -> Expr:
        if formula not in self._variables:
            number = len(self._values)
            self._values.append(value)
            self._lines[f"v{number} = {formula}"] = None
            self._variables[formula] = self._interned({(number,): 1})
        return self._variables[formula]

    def require(self, condition: str) -> None:
        self._lines[f"if not ({condition}): return None"] = None

    def require_shape(self, feed: int, shape: Iterable[Size]) -> None:
        self.require(f"feeds[{feed}].shape == ({''.join(f'{formula(size)},' for size in shape)})")

    def require_bytes(self, feed: int, content: bytes) -> None:
        self.require(f"feeds[{feed}].tobytes() == blobs[{len(self._blobs)}]")
        self._blobs.append(content)

    def fix(self) -> None:
        """Serve only launches in which every variable so far has this launch's value."""
        for number, value in enumerate(self._values):
            self.require(f"v{number} == {value}")

    def evaluator(self, sizes: Iterable[Size]) -> Evaluator:
        """From a launch's feeds to the values of `sizes`, or to None if a guard fails."""
        lines = [*self._lines, f"return [{', '.join(map(formula, sizes))}]"]
        scope: dict[str, Any] = {"blobs": self._blobs}
        exec("\n ".join(["def evaluate(feeds):", *lines]), scope)
        evaluate: Evaluator = scope["evaluate"]
        return evaluate

    def is_zero(self, size: Size) -> bool:
        if isinstance(size, int):
            return not size
        if size not in self._zero:
            self._zero[size] = not size.value
            self.require(f"{formula(size)} {'!=' if size.value else '=='} 0")
        return self._zero[size]

    def is_negative(self, size: Size) -> bool:
        if isinstance(size, int):
            return size < 0
        if size not in self._negative:
            self._negative[size] = size.value < 0
            self.require(f"{formula(size)} {'<' if size.value < 0 else '>='} 0")
        return self._negative[size]

    def add(self, left: Expr, right: Size) -> Size:
        total = self._sums.get((left, right))
        if total is None:
            terms = dict(left.terms)
            for monomial, factor in _terms(right).items():
                terms[monomial] = terms.get(monomial, 0) + factor
            total = self._sums[left, right] = self.size(terms)
        return total

    def multiply(self, left: Expr, right: Size) -> Size:
        result = self._products.get((left, right))
        if result is None:
            terms: Polynomial = {}
            for first, one in left.terms.items():
                for second, other in _terms(right).items():
                    monomial = tuple(sorted(first + second))
                    terms[monomial] = terms.get(monomial, 0) + one * other
            result = self._products[left, right] = self.size(terms)
        return result

    def divide(self, dividend: Size, divisor: Size) -> Size:
        if self.is_zero(divisor):
            raise ZeroDivisionError
        exact = quotient(dividend, divisor)
        if exact is not None:
            return exact
        whole: Size = 0
        if isinstance(divisor, int):
            whole = self.size({m: c // divisor for m, c in _terms(dividend).items()})
            dividend -= whole * divisor
            if isinstance(dividend, int):
                return whole + dividend // divisor
        text = f"({formula(dividend)}) // ({formula(divisor)})"
        return whole + self.variable(text, concrete(dividend) // concrete(divisor))

    def size(self, terms: Polynomial) -> Size:
        terms = {monomial: factor for monomial, factor in terms.items() if factor}
        return self._interned(terms) if any(terms) else terms.get((), 0)

    def _interned(self, terms: Polynomial) -> Expr:
        key = frozenset(terms.items())
        if key not in self._exprs:
            value = 0
            for monomial, factor in terms.items():
                for number in monomial:
                    factor *= self._values[number]
                value += factor
            self._exprs[key] = Expr(self, terms, value)
        return self._exprs[key]


def _terms(size: Size) -> Polynomial:
    return {(): size} if isinstance(size, int) else size.terms


def formula(size: Size) -> str:
    return " + ".join(
        "*".join([f"{factor:d}", *[f"v{number}" for number in monomial]])
        for monomial, factor in _terms(size).items()
    )


def concrete(size: Size) -> int:
    """Its value in the launch being traced: good for a choice that is right for any value."""
    return size if isinstance(size, int) else size.value


def fixed(size: Size) -> int:
    """Its value in the launch being traced, to which a guard then holds it."""
    if isinstance(size, Expr):
        size.symbols.is_zero(size - size.value)
    return concrete(size)


def same(one: Size, other: Size) -> bool:
    """Whether they are equal in every launch."""
    return one is other or (isinstance(one, int) and isinstance(other, int) and one == other)


def is_one(size: Size) -> bool:
    """A dimension that only happens to be 1 keeps its loop, and so the code of other sizes."""
    return isinstance(size, int) and size == 1


def agree(one: Size, other: Size) -> bool:
    """`==` that leaves no guard where the answer is no, for choices in which no is always safe."""
    return concrete(one) == concrete(other) and one == other


def quotient(dividend: Size, divisor: Size) -> Size | None:
    """What `divisor` must be multiplied by to give `dividend` in every launch, if anything."""
    if isinstance(dividend, int):
        if isinstance(divisor, int) and dividend % divisor == 0:
            return dividend // divisor
        return None if dividend else 0

    def order(monomial: Monomial) -> tuple[int, Monomial]:
        return len(monomial), monomial[::-1]

    divisors = _terms(divisor)
    leading = max(divisors, key=order)
    result: Size = 0
    rest: Size = dividend
    while not same(rest, 0):
        top = max(_terms(rest), key=order)
        factor, uneven = divmod(_terms(rest)[top], divisors[leading])
        variables = list(top)
        for number in leading:
            if number not in variables:
                return None
            variables.remove(number)
        if uneven:
            return None
        term = dividend.symbols.size({tuple(variables): factor})
        result, rest = result + term, rest - term * divisor
    return result


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def ceil_div(dividend: Size, divisor: Size) -> Size:
    return (dividend + divisor - 1) // divisor


def round_up(size: Size, multiple: int) -> Size:
    return ceil_div(size, multiple) * multiple


def least(*sizes: Size) -> Size:
    """`min` without a guard."""
    return _extreme(min, sizes)


def greatest(*sizes: Size) -> Size:
    """`max` without a guard."""
    return _extreme(max, sizes)


def _extreme(choose: Callable[[Iterable[int]], int], sizes: Sequence[Size]) -> Size:
    value = choose(map(concrete, sizes))
    distinct = dict.fromkeys(sizes)
    expr = next((size for size in distinct if isinstance(size, Expr)), None)
    if expr is None or len(distinct) == 1:
        return value if expr is None else expr
    return expr.symbols.variable(f"{choose.__name__}({', '.join(map(formula, distinct))})", value)
