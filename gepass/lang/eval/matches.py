"""Evaluates one candidate of a rule: its conditions, and then its actions' arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from attrs import define, evolve

from gepass.diagnostics import GepassError, Span
from gepass.lang.actions import Action
from gepass.lang.check.actions import Argument, CheckedAction, Distinct, Message
from gepass.lang.check.rules import Rule
from gepass.lang.check.terms import Constant, Term
from gepass.lang.eval.compiler import Closure, Compiler, Environment
from gepass.lang.library.display import is_known, plain, written
from gepass.lang.library.types import SIMPLE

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
    context = compiler.context
    premises = [(compiler.compile(each.term), each.slot, each.term.span) for each in rule.premises]
    actions = [(_compile_action(action, compiler), action.span) for action in rule.actions]
    step_limit = context.step_limit

    def decide(bound: Bound) -> Match | Failure:
        env = dict(enumerate(bound))
        context.steps_left = step_limit
        held, unknown = 0, None
        try:
            for closure, slot, span in premises:
                value = closure(env)
                if slot is not None:
                    env[slot] = value
                elif value:
                    held += 1
                elif value is None:
                    # A later condition may still make the whole false.
                    unknown = unknown or span
                else:
                    return Failure(rule, bound, span, False, held)
            if unknown:
                return Failure(rule, bound, unknown, True, held)
            evaluated = []
            for closure, span in actions:
                action = closure(env)
                if action is None:
                    return Failure(rule, bound, span, True, held)
                evaluated.append(action)
        except GepassError as error:
            raise _in_context(error, rule, bound) from None
        return Match(rule, bound, tuple(evaluated))

    return decide


def _in_context(error: GepassError, rule: Rule, bound: Bound) -> GepassError:
    pairs = zip(rule.pattern.names, bound, strict=True)
    note = ", ".join([f"in the rule `{rule.name}`", *(f"{n} = {written(v)}" for n, v in pairs)])
    return type(error)(evolve(each, notes=(note,)) for each in error.diagnostics)


def _compile_action(action: CheckedAction, compiler: Compiler) -> Closure:
    """Gives an `Action`, or None if one of its arguments is unknown."""
    kind, origin = action.kind, action.origin
    closures = [_compile_argument(argument, compiler) for argument in action.arguments]

    def evaluate(env: Environment) -> Action | None:
        arguments = []
        for closure in closures:
            if (value := closure(env)) is None:
                return None
            arguments.append(value)
        return kind(origin, *arguments)

    return evaluate


def _compile_argument(argument: Argument, compiler: Compiler) -> Closure:
    if isinstance(argument, Distinct):
        return _each_once(argument, compiler)
    if isinstance(argument, Message):
        parts = [compiler.compile(part) for part in argument]
        return lambda env: "".join(["?" if (text := part(env)) is None else text for part in parts])
    is_plain = argument.type in SIMPLE or isinstance(argument, Constant)
    return compiler.compile(argument) if is_plain else _data(argument, compiler)


def _each_once(terms: tuple[Term, ...], compiler: Compiler) -> Closure:
    closures = [(compiler.compile(term), term.span) for term in terms]

    def gather(env: Environment) -> tuple[object, ...] | None:
        found: dict[object, None] = {}
        for closure, span in closures:
            value = closure(env)
            if isinstance(value, list):
                compiler.context.count_targets(len(value), span)
                found.update(dict.fromkeys(value))
            else:
                found[value] = None
        return None if None in found else tuple(found)

    return gather


def _data(term: Term, compiler: Compiler) -> Closure:
    closure = compiler.compile(term)

    def data(env: Environment) -> object:
        value = closure(env)
        compiler.context.spend_on(value, term.span)
        return plain(value) if is_known(value) else None

    return data
