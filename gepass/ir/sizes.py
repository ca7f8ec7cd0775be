"""Symbolic sizes: polynomials with integer coefficients, in canonical form.

Shape inference uses them to see that two dimensions are always equal. `native` uses them so that
one schedule serves many shapes, and gives each variable the value that it has in the launch being
traced. Comparing an `Expr` then gives that launch's answer, and records it as a guard: the schedule
serves only launches that would answer alike. `same` and `quotient` look at the polynomials alone.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Literal, NamedTuple

Monomial = tuple[int, ...]
"""The numbers of the variables that are multiplied, sorted."""
Polynomial = dict[Monomial, int]
Relation = Literal["==", "!=", "<", ">="]


class Expr:
    """A size that is not constant. Equal polynomials of one `Symbols` are one object."""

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


class Call(NamedTuple):
    """The definition of a variable that stands for what no polynomial can say."""

    function: str
    """`floordiv`, `min` or `max`."""
    operands: tuple[Size, ...]


class Symbols:
    """A set of variables, and the polynomials in them."""

    def __init__(self) -> None:
        self.variables: list[Expr] = []
        self.definitions: list[Hashable] = []
        """By the variable's number: a `Call`, or whatever its maker knows it by."""
        self._defined: dict[Hashable, Expr] = {}
        self._exprs: dict[frozenset[tuple[Monomial, int]], Expr] = {}
        self._sums: dict[tuple[Expr, Size], Size] = {}
        self._products: dict[tuple[Expr, Size], Size] = {}
        self._zero: dict[Expr, bool] = {}
        self._negative: dict[Expr, bool] = {}

    def variable(self, definition: Hashable, value: int = 0) -> Expr:
        if definition not in self._defined:
            terms: Polynomial = {(len(self.variables),): 1}
            expr = Expr(self, terms, value)
            self._defined[definition] = self._exprs[frozenset(terms.items())] = expr
            self.variables.append(expr)
            self.definitions.append(definition)
        return self._defined[definition]

    def guard(self, size: Expr, relation: Relation) -> None:
        """Records that `size` stands in this relation to 0. Only a tracer's subclass can."""
        raise TypeError("a symbolic size cannot be compared outside a trace")

    def is_zero(self, size: Size) -> bool:
        if isinstance(size, int):
            return not size
        if size not in self._zero:
            self._zero[size] = not size.value
            self.guard(size, "!=" if size.value else "==")
        return self._zero[size]

    def is_negative(self, size: Size) -> bool:
        if isinstance(size, int):
            return size < 0
        if size not in self._negative:
            self._negative[size] = size.value < 0
            self.guard(size, "<" if size.value < 0 else ">=")
        return self._negative[size]

    def add(self, left: Expr, right: Size) -> Size:
        total = self._sums.get((left, right))
        if total is None:
            terms = dict(left.terms)
            for monomial, factor in terms_of(right).items():
                terms[monomial] = terms.get(monomial, 0) + factor
            total = self._sums[left, right] = self.size(terms)
        return total

    def multiply(self, left: Expr, right: Size) -> Size:
        result = self._products.get((left, right))
        if result is None:
            terms: Polynomial = {}
            for first, one in left.terms.items():
                for second, other in terms_of(right).items():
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
            whole = self.size({m: c // divisor for m, c in terms_of(dividend).items()})
            dividend -= whole * divisor
            if isinstance(dividend, int):
                return whole + dividend // divisor
        call = Call("floordiv", (dividend, divisor))
        return whole + self.variable(call, concrete(dividend) // concrete(divisor))

    def size(self, terms: Polynomial) -> Size:
        terms = {monomial: factor for monomial, factor in terms.items() if factor}
        return self._interned(terms) if any(terms) else terms.get((), 0)

    def _interned(self, terms: Polynomial) -> Expr:
        key = frozenset(terms.items())
        if key not in self._exprs:
            value = 0
            for monomial, factor in terms.items():
                for number in monomial:
                    factor *= self.variables[number].value
                value += factor
            self._exprs[key] = Expr(self, terms, value)
        return self._exprs[key]


def terms_of(size: Size) -> Polynomial:
    return {(): size} if isinstance(size, int) else size.terms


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

    divisors = terms_of(divisor)
    leading = max(divisors, key=order)
    result: Size = 0
    rest: Size = dividend
    while not same(rest, 0):
        top = max(terms_of(rest), key=order)
        factor, uneven = divmod(terms_of(rest)[top], divisors[leading])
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
    return expr.symbols.variable(Call(choose.__name__, tuple(distinct)), value)


def text(size: Size, name: Callable[[int], str]) -> str:
    """Such as `1+2*M*N-K`, given the name of each variable by its number."""
    added: list[str] = []
    subtracted: list[str] = []
    for monomial, factor in terms_of(size).items():
        number = [] if monomial and abs(factor) == 1 else [str(abs(factor))]
        (subtracted if factor < 0 else added).append("*".join(number + sorted(map(name, monomial))))
    return "-".join(["+".join(sorted(added)), *sorted(subtracted)])
