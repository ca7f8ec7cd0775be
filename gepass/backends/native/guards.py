"""The variables and guards of one trace, and the function of the feeds that evaluates them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from gepass.ir.sizes import Call, Expr, Relation, Size, Symbols, terms_of

Evaluator = Callable[[Sequence[Any]], list[int] | None]


class Guards(Symbols):
    """Kept as lines of Python, with only integers that gepass worked out, never a model's text."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: dict[str, None] = {}
        self._blobs: list[bytes] = []

    def variable(self, definition: Hashable, value: int = 0) -> Expr:
        expr = super().variable(definition, value)
        if isinstance(definition, Call):
            definition = f"{definition.function}({', '.join(map(_formula, definition.operands))})"
        [(number,)] = expr.terms
        self._lines[f"v{number} = {definition}"] = None
        return expr

    def guard(self, size: Expr, relation: Relation) -> None:
        self.require(f"{_formula(size)} {relation} 0")

    def require(self, condition: str) -> None:
        self._lines[f"if not ({condition}): return None"] = None

    def require_shape(self, feed: int, shape: Iterable[Size]) -> None:
        self.require(f"feeds[{feed}].shape == ({''.join(f'{_formula(size)},' for size in shape)})")

    def require_bytes(self, feed: int, content: bytes) -> None:
        self.require(f"feeds[{feed}].tobytes() == blobs[{len(self._blobs)}]")
        self._blobs.append(content)

    def fix(self) -> None:
        """Serve only launches in which every variable so far has this launch's value."""
        for number, variable in enumerate(self.variables):
            self.require(f"v{number} == {variable.value}")

    def evaluator(self, sizes: Iterable[Size]) -> Evaluator:
        """From a launch's feeds to the values of `sizes`, or to None if a guard fails."""
        lines = [*self._lines, f"return [{', '.join(map(_formula, sizes))}]"]
        scope: dict[str, Any] = {"blobs": self._blobs, "floordiv": operator.floordiv}
        exec("\n ".join(["def evaluate(feeds):", *lines]), scope)
        evaluate: Evaluator = scope["evaluate"]
        return evaluate


def _formula(size: Size) -> str:
    return " + ".join(
        "*".join([f"{factor:d}", *[f"v{number}" for number in monomial]])
        for monomial, factor in terms_of(size).items()
    )
