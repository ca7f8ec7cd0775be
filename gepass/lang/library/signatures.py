"""Typed operations, and the choice among those that share a name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from attrs import evolve, frozen

from gepass.ir.phases import Phase
from gepass.lang.library.context import Context, Fault
from gepass.lang.library.display import OMITTED, written
from gepass.lang.library.types import ANY, NEVER, T, Type, fits, join, type_of


@frozen
class Signature:
    """One form of a field, an operator or a function."""

    parameters: tuple[Type, ...]
    result: Type
    run: Callable[..., Any]
    """Is given the `Context` and the arguments."""
    phase: Phase | None = None
    """The first phase that can use it, unless the arguments alone decide its value."""
    sees_unknown: bool = False
    """Otherwise an unknown argument makes the result unknown, and `run` is not called."""
    regex: int | None = None
    """Which argument is a regular expression, to be checked early if it is constant."""
    groups: int = 0
    """The groups that the regular expression must have."""
    joins_text: bool = False
    inline: str | None = None
    """A Python expression that does what `run` does without a call, such as `{0} == {1}`."""


def choose(name: str, forms: Sequence[Signature], given: Sequence[Type]) -> Signature | None:
    """The form for these arguments. If some are attributes, one that chooses when it is run."""
    fitting = [bound for form in forms if (bound := _bind(form, given))]
    open_ = [position for position, type in enumerate(given) if type.innermost == ANY]
    if not fitting or not open_:
        return fitting[0] if fitting else None

    def run(context: Context, *arguments: object) -> object:
        kinds = {position: _type_read(context, arguments[position]) for position in open_}
        for form in fitting:
            if all(_is_surely(kind, form.parameters[at]) for at, kind in kinds.items()):
                return form.run(context, *arguments)
        found = " and ".join(
            f"{written(value, 40)} ({kinds.get(position, given[position])})"
            for position, value in enumerate(arguments)
            if value is not OMITTED
        )
        raise Fault(f"{name} cannot take {found}", ATTRIBUTE_HINT)

    results = {form.result for form in fitting}
    return evolve(
        fitting[0], run=run, inline=None, result=results.pop() if len(results) == 1 else ANY
    )


ATTRIBUTE_HINT = "an attribute's type depends on the op; narrow the match to the ops that you mean"


def checked_as(wanted: Type) -> Signature:
    """Lets an attribute's value through if it is of the type that its place needs."""

    def run(context: Context, value: object) -> object:
        kind = _type_read(context, value)
        if not _is_surely(kind, wanted):
            message = f"expected {wanted.with_article}, but this is {written(value, 40)} ({kind})"
            raise Fault(message, ATTRIBUTE_HINT)
        return value

    return Signature((ANY,), wanted, run)


def _type_read(context: Context, value: object) -> Type:
    context.spend_on(value)
    return NEVER if value is None else type_of(value)


def _is_surely(kind: Type, wanted: Type) -> bool:
    # What holds `ANY` even now is a list of mixed items.
    mixed = kind.innermost == ANY and (
        wanted.innermost not in (ANY, T) or wanted.depth > kind.depth
    )
    return fits(kind, wanted) and not mixed


def _bind(form: Signature, given: Sequence[Type]) -> Signature | None:
    """`form` with a type in the place of its result's `T`, if it takes such arguments."""
    if len(given) != len(form.parameters) or not all(map(fits, given, form.parameters)):
        return None
    variable: Type | None = NEVER
    for type, parameter in zip(given, form.parameters, strict=True):
        while parameter.item:
            type, parameter = type.item or type, parameter.item
        if parameter == T and variable:
            variable = join(variable, type)
    return evolve(form, result=_substitute(form.result, variable)) if variable else None


def _substitute(type: Type, variable: Type) -> Type:
    if type.item:
        return Type(type.name, _substitute(type.item, variable))
    return variable if type == T else type
