"""Size arithmetic: the small integer tensors that decide shapes, worked out as formulas."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

from gepass.backends.native.guards import Guards
from gepass.backends.native.trace.primitives import (
    FLOATS,
    Apply,
    Concat,
    Feed,
    Literal,
    Lookup,
    Ramp,
    Reduce,
    Reshape,
    Value,
    View,
    Weight,
)
from gepass.ir.sizes import Expr, Size, concrete, fixed, greatest, least

_MAX_ELEMENTS = 256
_LIMITS = {"int32": 2**31, "int64": 2**63, "float32": 2**24, "float64": 2**53, "bool": 2}
"""Below these, a type holds integers exactly."""


class _NoFormulaError(Exception):
    pass


def _truncated(x: Size, y: Size) -> Size:
    if not y:
        raise _NoFormulaError
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


_OPS: dict[str, Callable[..., Size]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _truncated,
    "rem": lambda x, y: x - _truncated(x, y) * y,
    "neg": operator.neg,
    "abs": abs,
    "max": greatest,
    "min": least,
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "select": lambda condition, x, y: x if condition else y,
    **dict.fromkeys(("cast", "saturate", "floor", "ceil", "round"), lambda x: x),
}
_LOGIC: dict[str, Callable[..., Size]] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.not_,
    "cast": bool,
}


class SizeArithmetic:
    def __init__(self, symbols: Guards, feeds: Sequence[NDArray[Any]]) -> None:
        self._symbols = symbols
        self._feeds = feeds
        self._known: dict[Value, list[Size] | None] = {}

    def elements(self, wanted: Value) -> list[Size] | None:
        """In C order. None for a value that is large, or is not made of whole numbers."""
        pending = [wanted]
        while pending:
            value = pending[-1]
            small = concrete(value.size) <= _MAX_ELEMENTS
            missing = [source for source in value.sources if small and source not in self._known]
            pending += missing
            if not missing and pending.pop() not in self._known:
                try:
                    self._known[value] = self._checked(value)
                except _NoFormulaError:
                    self._known[value] = None
        return self._known[wanted]

    def _checked(self, value: Value) -> list[Size]:
        largest = max(map(concrete, (value.size, *value.shape)))
        if largest > _MAX_ELEMENTS or value.dtype not in _LIMITS:
            raise _NoFormulaError
        shape = [fixed(size) for size in value.shape]
        limit, result = _LIMITS[value.dtype], []
        for element in self._evaluate(value, list(itertools.product(*map(range, shape)))):
            if not -limit <= element < limit:
                raise _NoFormulaError
            if not isinstance(element, Expr) and element != int(element):
                raise _NoFormulaError
            result.append(element if isinstance(element, Expr) else int(element))
        return result

    def _evaluate(self, value: Value, indices: list[tuple[int, ...]]) -> Iterator[Any]:
        match value:
            case Literal():
                yield from [value.number] * len(indices)
            case Ramp():
                yield from (value.start + value.step * at for at in range(len(indices)))
            case Weight() if value.tensor.constant is not None:
                array = value.tensor.constant.array()
                if array is None:
                    raise _NoFormulaError
                yield from array.reshape(-1).tolist()
            case Feed() if value.dtype not in FLOATS:
                array = self._feeds[value.position]
                for at in range(array.size):
                    yield self._symbols.element(value.position, array, at)
            case Reshape():
                yield from self._all(value.source)
            case _:
                yield from (self._element(value, index) for index in indices)

    def _element(self, value: Value, index: tuple[int, ...]) -> Size:
        match value:
            case Apply():
                logic = _LOGIC.get(value.op) if value.dtype == "bool" else None
                function = logic or _OPS.get(value.op)
                if function is None or (value.op == "div" and value.dtype in FLOATS):
                    raise _NoFormulaError
                operands = [self._at(x, index[len(index) - len(x.shape) :]) for x in value.operands]
                return function(*map(bool, operands) if logic else operands)
            case View():
                picked = [
                    start + sum([index[dim] * step for dim, step in steps])
                    for start, steps in value.index_map
                ]
                return self._at(value.source, picked)
            case Concat():
                at: Size = index[value.axis]
                for part in value.parts:
                    if at < part.shape[value.axis]:
                        return self._at(part, (*index[: value.axis], at, *index[value.axis + 1 :]))
                    at -= part.shape[value.axis]
            case Lookup():
                offset = self._at(value.offset, index[len(index) - len(value.offset.shape) :])
                offset += sum(map(operator.mul, index, value.strides))
                return self._all(value.table)[fixed(offset)]
            case Reduce() if value.dtype != "bool":
                self._all(value.source)
                choices = [
                    range(fixed(size)) if axis in value.axes else [index[axis]]
                    for axis, size in enumerate(value.source.shape)
                ]
                terms = [self._at(value.source, each) for each in itertools.product(*choices)]
                return functools.reduce(_OPS[value.op], terms)
        raise _NoFormulaError

    def _all(self, value: Value) -> list[Size]:
        elements = self._known[value]
        if elements is None:
            raise _NoFormulaError
        return elements

    def _at(self, value: Value, index: Sequence[Size]) -> Size:
        elements = self._all(value)
        flat: Size = 0
        for size, at in zip(value.shape, index, strict=True):
            flat = flat * size + (0 if size == 1 else at)
        return elements[fixed(flat)]
