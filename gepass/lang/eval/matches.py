"""Compiles a rule into the function that decides a candidate: conditions, and then actions."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from attrs import define, evolve

from gepass.lang.actions import Action
from gepass.lang.check.actions import Argument, Distinct, Message
from gepass.lang.check.rules import Rule
from gepass.lang.check.terms import Constant, Variable
from gepass.lang.eval.codegen import FunctionWriter, slots
from gepass.lang.eval.compiler import Compiler
from gepass.lang.library.context import Context
from gepass.lang.library.display import is_known, plain, written
from gepass.lang.library.types import SIMPLE
from gepass.support.diagnostics import GepassError, Span

Bound = tuple[Any, ...]
"""A candidate: the nodes of a pattern's names in order, one kernel, or nothing."""


@define(eq=False, weakref_slot=False)
class Match:
    rule: Rule
    bound: Bound
    actions: tuple[Action, ...]


@define(eq=False, weakref_slot=False)
class Failure:
    """A candidate that does not fire."""

    rule: Rule
    bound: Bound
    clause: Span
    """The condition that was false or unknown, or the action that had an unknown argument."""
    unknown: bool
    progress: int
    """How near it came: the number of conditions, and parts of an `and`, that held."""


Decide = Callable[[Bound], Match | Failure]


def compile_rule(rule: Rule, compiler: Compiler) -> Decide:
    code = FunctionWriter(compiler, ["bound"])
    names = slots(range(len(rule.pattern.names)))
    code.known.update(names)
    code.line(f"[{', '.join(names)}] = bound")
    code.line(f"context.steps_left = {compiler.context.step_limit}")
    with code.block("try"), code.reporting_faults():
        _write_rule(rule, code)
    with code.block(f"except {code.constant(GepassError)} as error"):
        code.line(f"raise {code.constant(partial(_in_context, rule))}(error, bound) from None")
    return code.finish()


def _write_rule(rule: Rule, code: FunctionWriter) -> None:
    of_this = f"{code.constant(rule)}, bound"
    fail = f"return {code.constant(Failure)}({of_this}, {{}}, {{}}, held)".format
    code.line("held = 0; unknown = None")
    for premise in rule.premises:
        value, span = code.value(premise.term), code.constant(premise.term.span)
        if premise.slot is not None:
            code.line(f"{slots([premise.slot])[0]} = {value}")
        else:
            code.line(f"if {value}: held += 1")
            code.line(f"elif {value} is not None: {fail(span, False)}")
            code.line(f"else: unknown = unknown or {span}")  # A later one may still be false.
    code.line(f"if unknown: {fail('unknown', True)}")
    actions = []
    for action in rule.actions:
        arguments = [code.constant(action.origin)]
        for argument in action.arguments:
            arguments.append(value := _write_argument(argument, code))
            if value not in code.known:
                code.line(f"if {value} is None: {fail(code.constant(action.span), True)}")
        actions.append(code.assign(f"{code.constant(action.kind)}({', '.join(arguments)})"))
    code.line(f"return {code.constant(Match)}({of_this}, {_tuple(actions)})")


def _write_argument(argument: Argument, code: FunctionWriter) -> str:
    if isinstance(argument, Distinct):
        values = [code.value(term) for term in argument]
        # Different names of a pattern are different nodes.
        if all(isinstance(term, Variable) for term in argument) and code.known.issuperset(values):
            return code.assign_known(_tuple(dict.fromkeys(values)))
        return code.assign(
            f"{code.constant(partial(_each_once, argument))}(context, {_tuple(values)})"
        )
    if isinstance(argument, Message):
        return code.assign_known(f"{code.constant(_joined)}({_tuple(map(code.value, argument))})")
    value = code.value(argument)
    if argument.type in SIMPLE or isinstance(argument, Constant):
        return value
    return code.assign(f"{code.constant(_data)}(context, {value})", argument.span)


def _tuple(items: Iterable[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"


def _in_context(rule: Rule, error: GepassError, bound: Bound) -> GepassError:
    pairs = zip(rule.pattern.names, bound, strict=True)
    note = ", ".join([f"in the rule `{rule.name}`", *(f"{n} = {written(v)}" for n, v in pairs)])
    return type(error)(evolve(each, notes=(note,)) for each in error.diagnostics)


def _each_once(
    terms: Distinct, context: Context, values: tuple[Any, ...]
) -> tuple[Any, ...] | None:
    found: dict[object, None] = {}
    for term, value in zip(terms, values, strict=True):
        if isinstance(value, list):
            context.count_targets(len(value), term.span)
            found.update(dict.fromkeys(value))
        else:
            found[value] = None
    return None if None in found else tuple(found)


def _joined(parts: tuple[str | None, ...]) -> str:
    return "".join(["?" if text is None else text for text in parts])


def _data(context: Context, value: object) -> object:
    context.spend_on(value)
    return plain(value) if is_known(value) else None
