"""Checks what each action is given."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from attrs import frozen

from gepass.ir import NOTHING, Origin
from gepass.ir.precision import BLOCKS, PRECISIONS
from gepass.lang import actions
from gepass.lang.check import terms
from gepass.lang.check.checker import Checker
from gepass.lang.check.replacements import check_call
from gepass.lang.check.terms import Term
from gepass.lang.library.types import (
    ANY,
    ENGINE,
    FLOAT,
    INT,
    KERNEL,
    NODE,
    STR,
    Type,
    list_of,
    map_of,
)
from gepass.lang.syntax import tree as syntax
from gepass.support.diagnostics import Span, did_you_mean

_SCOPE_OPTIONS = {"max_nodes": INT, "strict": STR, "options": map_of(ANY)}
OPTIONS = {"scope": _SCOPE_OPTIONS, "fuse": _SCOPE_OPTIONS, "precision": {"block": INT}}
OPTIONS |= {"replace": {"tolerance": FLOAT, "taken_by": list_of(ENGINE)}}
"""The keys of each action's `with {...}`."""
_REQUIREMENTS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "block": (lambda size: size in BLOCKS, "16, 32, 64, 128 or 256"),
    "max_nodes": (lambda count: count > 0, "at least 1"),
    "strict": (lambda word: word in ("abort", "bypass"), '"abort" or "bypass"'),
    "tolerance": (lambda limit: 0 <= limit < math.inf, "finite, and not negative"),
}


class Distinct(tuple[Term, ...]):
    """Items and lists of them, to be gathered into one tuple that has each item once."""


class Message(tuple[Term, ...]):
    """A text to be joined. It has a part for each side of a `+`, so that it survives an unknown."""


Argument = Term | Distinct | Message


@frozen(eq=False)
class CheckedAction:
    kind: type[actions.Action]
    origin: Origin
    span: Span
    arguments: list[Argument]
    """For the fields of `kind` after its origin, in order."""

    @property
    def terms(self) -> list[Term]:
        return [t for each in self.arguments for t in ([each] if isinstance(each, Term) else each)]


def check_action(action: syntax.Action, origin: Origin, checker: Checker) -> CheckedAction:
    kind = actions.ACTIONS[action.verb]
    return CheckedAction(kind, origin, action.span, _check_arguments(kind, action, checker))


def _check_arguments(
    kind: type[actions.Action], action: syntax.Action, checker: Checker
) -> list[Argument]:
    if kind is actions.Set:
        return _check_set(action, checker)
    if action.value and issubclass(kind, actions.Warn):
        summands = _summands(checker.expect(action.value, STR))
        return [Message(checker.convert(summand, STR) for summand in summands)]
    target = KERNEL if issubclass(kind, actions.KernelAction) else NODE
    arguments: list[Argument] = [Distinct(_one_or_list(e, target, checker) for e in action.targets)]
    if action.verb in OPTIONS:
        arguments.append(_check_options(action, checker))
    if kind is actions.Replace and action.value:
        arguments += check_call(action.value, checker)
    elif kind is actions.Forbid:
        arguments.append(Distinct(_one_or_list(e, ENGINE, checker) for e in action.engines))
    elif action.engines:
        engine, *others = (checker.expect(expr, ENGINE) for expr in action.engines)
        arguments.append(engine)
        if others:
            second = "for a second choice, write a rule of lower priority"
            hint = second if kind is actions.Place else None
            message = f"`{action.verb}` takes one engine"
            checker.problems.error("arguments", message, others[0].span, hint=hint)
    elif action.side:
        arguments.append(terms.Constant(action.span, STR, (), action.side))
    elif action.value:
        arguments.append(_check_label(kind, action.value, checker))
    return arguments


def _one_or_list(expr: syntax.Expr, kind: Type, checker: Checker) -> Term:
    term = checker.check(expr, kind)
    return checker.convert(term, list_of(kind) if term.type.name == "List" else kind)


def _check_label(kind: type[actions.Action], label: syntax.Expr, checker: Checker) -> Term:
    text = checker.expect(label, STR)
    if kind is actions.Precision:
        names = ", ".join(f'"{name}"' for name in PRECISIONS)
        return checker.require(text, PRECISIONS.__contains__, f"a precision is one of {names}")
    if kind is actions.Mark and text.marks:
        checker.problems.error(
            "cycle",
            "a mark's label cannot depend on `.marks`",
            *dict.fromkeys((text.span, text.marks.span)),
            hint="labels made from labels might never end; test `.marks` in a `where`",
        )
    what = "a scope's name" if kind is actions.Scope else "a label"
    return checker.require(text, bool, f"{what} cannot be empty")


def _summands(text: Term) -> list[Term]:
    if isinstance(text, terms.Apply) and text.signature.joins_text:
        return [summand for part in text.parts for summand in _summands(part)]
    return [text]


def _check_set(action: syntax.Action, checker: Checker) -> list[Argument]:
    assert action.value is not None
    value = checker.expect(action.value, ANY)
    if value.type.holds_map:
        checker.problems.error("type", "an attribute cannot be a map", value.span)
    match action.targets[0]:
        case syntax.Field(owner=syntax.Field(name=syntax.Word(text="attrs")) as attrs, name=word):
            name: Term = terms.Constant(word.span, STR, (), word.text)
        case syntax.Operation(
            operator="[]", operands=(syntax.Field(name=syntax.Word(text="attrs")) as attrs, key)
        ):
            name = checker.expect(key, STR)
        case other:
            hint = "write `set n.attrs.name = value`; to choose an engine, write `place n on e`"
            message = "only an attribute can be set"
            checker.problems.error("arguments", message, other.span, hint=hint)
            return []
    return [Distinct([_one_or_list(attrs.owner, NODE, checker)]), name, value]


def _check_options(action: syntax.Action, checker: Checker) -> Term:
    if action.options is None:
        return terms.Constant(action.span, map_of(ANY), (), NOTHING)
    types, checked = OPTIONS[action.verb], {}
    for entry in checker.entries(action.options.entries):
        key = entry.key.text
        if key not in types:
            owner, hint = f"`{action.verb}`", f"it has {', '.join(types)}"
            if types is _SCOPE_OPTIONS:
                owner = "a scope"
                hint = "it has max_nodes and strict; the engine's go in `options: {...}`"
            hint = did_you_mean(key, types) or hint
            message = f"{owner} has no option `{key}`"
            checker.problems.error("unknown-name", message, entry.key.span, hint=hint)
            continue
        checked[key] = checker.expect(entry.value, types[key])
        if key in _REQUIREMENTS:
            holds, wanted = _REQUIREMENTS[key]
            checked[key] = checker.require(checked[key], holds, f"`{key}` must be {wanted}")
    return terms.MapOf(action.options.span, map_of(ANY), tuple(checked.values()), tuple(checked))
