"""What each operator takes, gives and does."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

from gepass.lang import limits
from gepass.lang.library.context import Context, Fault, OverLimit
from gepass.lang.library.display import ABSENT, OMITTED, Indexed, written
from gepass.lang.library.fields import as_data
from gepass.lang.library.signatures import ATTRIBUTE_HINT, Signature
from gepass.lang.library.types import BOOL, FLOAT, INT, SIMPLE, STR, T, list_of, map_of

LIST = list_of(T)
_TOO_LARGE = f"this number is over the limit of {limits.INT_BITS} bits"


def bounded(number: Any) -> Any:
    if type(number) is int and number.bit_length() > limits.INT_BITS:
        raise OverLimit(_TOO_LARGE)
    return number


def _arithmetic(apply: Callable[[Any, Any], Any], *, whole: bool = True) -> list[Signature]:
    def run(_: Context, left: Any, right: Any) -> Any:
        try:
            return bounded(apply(left, right))
        except (ZeroDivisionError, OverflowError, ValueError):
            return None

    real = Signature((FLOAT, FLOAT), FLOAT, run)
    return [Signature((INT, INT), INT, run), real] if whole else [real]


def _whole_power(_: Context, base: int, exponent: int) -> int:
    if exponent < 0:
        raise Fault(f"an Int has no power of {exponent}", f"write the base as a Float: {base}.0")
    if (abs(base).bit_length() - 1) * exponent > limits.INT_BITS:
        raise OverLimit(_TOO_LARGE)
    return int(bounded(base**exponent))


def _concatenate(context: Context, left: Any, right: Any) -> Any:
    context.spend(len(left) + len(right))
    return left + right


def _repeat(context: Context, items: Any, times: int) -> Any:
    times = max(times, 0) if items else 0
    context.spend(len(items) * times)
    return items * times


def equal(context: Context, left: object, right: object) -> bool | None:
    if left is None or right is None:
        return None
    if not (isinstance(left, list) and isinstance(right, list)):
        _need_same_kind(left, right)
        return bool(left == right)
    if len(left) != len(right):
        return False
    context.spend(len(left))
    result: bool | None = True
    for pair in zip(left, right, strict=True):
        same = equal(context, *pair)
        if same is False:
            return False
        result = result and same
    return result


def _need_same_kind(left: object, right: object) -> None:
    kinds = {type(left), type(right)}
    if len(kinds) > 1 and kinds != {int, float} and ABSENT not in (left, right):
        raise Fault(f"cannot compare {written(left, 40)} with {written(right, 40)}", ATTRIBUTE_HINT)


def _negated(form: Signature) -> Signature:
    def negated(context: Context, left: Any, right: Any) -> bool | None:
        result = form.run(context, left, right)
        return None if result is None else not result

    return Signature(form.parameters, BOOL, negated, inline=form.inline and f"not {form.inline}")


def _ordering(holds: Callable[[Any, Any], bool], sign: str) -> list[Signature]:
    def on_lists(context: Context, left: list[Any], right: list[Any]) -> bool | None:
        context.spend(len(left))
        for pair in zip(left, right, strict=False):
            if None in pair:
                return None
            if pair[0] != pair[1]:
                return holds(*pair)
        return holds(len(left), len(right))

    return [
        *(
            Signature((type, type), BOOL, lambda _, a, b: holds(a, b), inline=f"{{0}} {sign} {{1}}")
            for type in (FLOAT, STR)
        ),
        *(Signature((list_of(type), list_of(type)), BOOL, on_lists) for type in (FLOAT, STR)),
    ]


def _in_list(context: Context, item: Any, items: list[Any]) -> bool | None:
    searched: Any = items
    if type(items) is Indexed:
        searched = items.members
    elif items:
        context.spend(len(items))
    return True if item in searched else None if None in searched else False


def _in_lists(context: Context, item: list[Any], items: list[Any]) -> bool | None:
    context.spend(len(items))
    found = {equal(context, item, other) for other in items}
    return True if True in found else None if None in found else False


def _in_text(context: Context, part: str, text: str) -> bool:
    context.spend(len(text))
    return part in text


def _item(_: Context, items: Any, index: int) -> Any:
    item = items[index] if -len(items) <= index < len(items) else None
    return None if item is ABSENT else item


def _entry(context: Context, entries: Mapping[str, Any], key: str) -> Any:
    value = entries.get(key)
    if type(entries) is Written:
        return value
    if isinstance(value, list | tuple):
        context.spend(len(value))
    return as_data(value)


class Written(dict[str, Any]):
    """A map that a rule wrote, whose values need no converting."""


def _slice(context: Context, items: Any, *bounds: Any) -> Any:
    start, end, step = (None if bound is OMITTED else bound for bound in bounds)
    if step == 0:
        return None
    part = items[start:end:step]
    context.spend(len(part))
    return part


_EQUAL = [
    *(
        Signature((type, type), BOOL, lambda _, a, b: a == b, inline="{0} == {1}")
        for type in SIMPLE
    ),
    Signature((LIST, LIST), BOOL, equal),
]
_IN = [
    *(Signature((type, list_of(type)), BOOL, _in_list) for type in SIMPLE),
    Signature((LIST, list_of(LIST)), BOOL, _in_lists),
    Signature((STR, STR), BOOL, _in_text),
    Signature((STR, map_of(T)), BOOL, lambda _, key, entries: key in entries),
]

OPERATORS: dict[str, list[Signature]] = {
    "+": [
        *_arithmetic(operator.add),
        Signature((STR, STR), STR, _concatenate, joins_text=True),
        Signature((LIST, LIST), LIST, _concatenate),
    ],
    "-": [
        *_arithmetic(operator.sub),
        *(Signature((type,), type, lambda _, number: -number) for type in (INT, FLOAT)),
    ],
    "*": [
        *_arithmetic(operator.mul),
        *(Signature((type, INT), type, _repeat) for type in (STR, LIST)),
        *(Signature((INT, type), type, lambda w, n, x: _repeat(w, x, n)) for type in (STR, LIST)),
    ],
    "/": _arithmetic(operator.truediv, whole=False),
    "//": _arithmetic(operator.floordiv),
    "%": _arithmetic(operator.mod),
    "**": [Signature((INT, INT), INT, _whole_power), *_arithmetic(math.pow, whole=False)],
    "not": [Signature((BOOL,), BOOL, lambda _, value: not value, inline="not {0}")],
    "==": _EQUAL,
    "!=": list(map(_negated, _EQUAL)),
    "<": _ordering(operator.lt, "<"),
    "<=": _ordering(operator.le, "<="),
    ">": _ordering(operator.gt, ">"),
    ">=": _ordering(operator.ge, ">="),
    "in": _IN,
    "not in": list(map(_negated, _IN)),
    "[]": [
        Signature((LIST, INT), T, _item),
        Signature((STR, INT), STR, _item),
        Signature((map_of(T), STR), T, _entry),
    ],
    "[:]": [Signature((type, INT, INT, INT), type, _slice) for type in (LIST, STR)],
}
