"""Evaluates one candidate of a rule: its conditions, and then its actions' arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from attrs import evolve

from gepass.diagnostics import GepassError
from gepass.lang.check.actions import ActionTerms
from gepass.lang.check.rules import Rule
from gepass.lang.check.terms import Term
from gepass.lang.eval.compiler import Closure, Compiler, Frame
from gepass.lang.eval.matches import Action, Bound, Failure, Match
from gepass.lang.library.context import Fault
from gepass.lang.library.display import is_known, plain, written

Decide = Callable[[Bound], Match | Failure]


def compile_rule(rule: Rule, compiler: Compiler) -> Decide:
    world = compiler.world
    steps = [(compiler.compile(step.term), step.slot, step.term.span) for step in rule.steps]
    actions = [(_compile_action(action, compiler), action.span) for action in rule.actions]
    step_limit = world.step_limit

    def decide(bound: Bound) -> Match | Failure:
        frame = dict(enumerate(bound))
        world.steps_left = step_limit
        held, unknown = 0, None
        try:
            for closure, slot, span in steps:
                value = closure(frame)
                if slot is not None:
                    frame[slot] = value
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
                action = closure(frame)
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


def _compile_action(action: ActionTerms, compiler: Compiler) -> Closure:
    """Gives an `Action`, or None if one of its arguments is unknown."""
    verb, origin = action.verb, action.origin
    arguments: dict[str, Closure] = {}
    if action.targets:
        arguments["targets"] = _each_once(action.targets, compiler)
    if action.engines:
        arguments["engines"] = _each_once(action.engines, compiler)
    if verb in ("warn", "error"):
        arguments["text"] = _message(action.text, compiler)
    elif action.text:
        arguments["text"] = compiler.compile(action.text[0])
    if action.value:
        arguments["value"] = _data(action.value, compiler)
    if action.options:
        arguments["options"] = _data(action.options, compiler)
    named = list(arguments.items())

    def evaluate(frame: Frame) -> Action | None:
        evaluated = Action(verb, origin)
        for name, closure in named:
            value = closure(frame)
            if value is None:
                return None
            setattr(evaluated, name, value)
        return evaluated

    return evaluate


def _each_once(terms: tuple[Term, ...], compiler: Compiler) -> Closure:
    closures = [(compiler.compile(term), term.span) for term in terms]

    def gather(frame: Frame) -> tuple[Any, ...] | None:
        found: dict[Any, None] = {}
        for closure, span in closures:
            value = closure(frame)
            if isinstance(value, list):
                try:
                    compiler.world.count_targets(len(value))
                except Fault as fault:
                    raise fault.at(span) from None
                found.update(dict.fromkeys(value))
            else:
                found[value] = None
        return None if None in found else tuple(found)

    return gather


def _message(parts: tuple[Term, ...], compiler: Compiler) -> Closure:
    closures = [compiler.compile(part) for part in parts]
    return lambda frame: "".join(["?" if (t := part(frame)) is None else t for part in closures])


def _data(term: Term, compiler: Compiler) -> Closure:
    closure = compiler.compile(term)

    def data(frame: Frame) -> Any:
        value = closure(frame)
        try:
            compiler.world.spend_on(value)
        except Fault as fault:
            raise fault.at(term.span) from None
        return plain(value) if is_known(value) else None

    return data
