"""A file's `param`s, `let`s, `def`s and `function`s, each checked after those that it uses."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

from gepass.ir.phases import ENGINES_KNOWN, GRAPH_KNOWN
from gepass.lang import limits
from gepass.lang.check import terms
from gepass.lang.check.checker import Checker
from gepass.lang.check.names import Namespace
from gepass.lang.check.params import SETTABLE, Overrides
from gepass.lang.check.replacements import check_function
from gepass.lang.check.terms import Function, Term, invalid
from gepass.lang.library.types import INVALID, NEVER, SIMPLE, Type, list_of
from gepass.lang.syntax import tree as syntax
from gepass.support.diagnostics import did_you_mean

_TYPES = {type.name: type for type in SIMPLE}


def check_definitions(
    definitions: Sequence[syntax.Definition], names: Namespace, overrides: Overrides
) -> None:
    """Adds them to `names`."""
    by_name: dict[str, syntax.Definition] = {}
    for definition in definitions:
        name = definition.name
        names.check_not_reserved(name.text, name.span)
        first = by_name.setdefault(name.text, definition)
        if first is not definition:
            message = f"`{name.text}` is defined twice"
            names.problems.error("duplicate", message, name.span, first.name.span)
    for definition in _in_order_of_use(by_name, names):
        if isinstance(definition, syntax.Def):
            names.own[definition.name.text] = _check_def(definition, names)
        elif isinstance(definition, syntax.Function):
            names.own[definition.name.text] = check_function(definition, names)
        elif isinstance(definition, syntax.Param):
            names.own[definition.name.text] = _check_param(definition, names, overrides)
        else:
            names.own[definition.name.text] = _check_let(definition, names)


def _in_order_of_use(
    by_name: dict[str, syntax.Definition], names: Namespace
) -> list[syntax.Definition]:
    uses = {
        definition: {
            by_name[name]: None
            for name, called in _free_names(definition)
            if name in by_name and called == isinstance(by_name[name], syntax.Def)
        }
        for definition in by_name.values()
    }
    while True:
        try:
            return list(TopologicalSorter(uses).static_order())
        except CycleError as error:
            cycle: list[syntax.Definition] = error.args[1][::-1]
        first, path = cycle[0].name, " -> ".join(each.name.text for each in cycle[:12])
        hint = "nothing may recurse, so that every run ends; see `downstream` and `mark`"
        message = f"`{first.text}` depends on itself: {path}"
        names.problems.error("cycle", message, first.span, hint=hint)
        for definition in cycle:
            uses[definition] = {}
            name = definition.name
            names.own[name.text] = (
                Function(name.span, (INVALID,) * len(definition.parameters), invalid(name.span))
                if isinstance(definition, syntax.Def)
                else invalid(name.span)
            )


def _free_names(definition: syntax.Definition) -> Iterator[tuple[str, bool]]:
    """The names that it takes from outside, each with whether it is called."""
    if isinstance(definition, syntax.Function):
        return
    parameters = definition.parameters if isinstance(definition, syntax.Def) else ()
    pending: list[tuple[syntax.Syntax, frozenset[str], int]] = [
        (definition.value, frozenset(parameter.name.text for parameter in parameters), 0)
    ]
    while pending:
        part, bound, depth = pending.pop()
        if depth > 2 * limits.NESTING:
            continue
        if isinstance(part, syntax.Name) and part.text not in bound:
            yield part.text, False
        elif isinstance(part, syntax.Call):
            yield part.function.text, True
        if isinstance(part, syntax.Comprehension):
            for loop in part.loops[: limits.NESTING]:
                pending.append((loop.items, bound, depth + 1))
                bound |= {loop.name.text}
                pending += [(loop.filter, bound, depth + 1)] if loop.filter else []
            pending.append((part.item, bound, depth + 1))
        else:
            pending += [(child, bound, depth + 1) for child in part.children()]


def _check_def(definition: syntax.Def, names: Namespace) -> Function:
    checker, types = Checker(names), []
    for parameter in definition.parameters:
        if parameter.name.text in checker.locals:
            message = f"two parameters are named `{parameter.name.text}`"
            names.problems.error("duplicate", message, parameter.name.span)
        types.append(checker.declare(parameter.name, _resolve(parameter.type, names)).type)
    return Function(definition.name.span, tuple(types), checker.check(definition.value))


def _check_let(let: syntax.Let, names: Namespace) -> Term:
    why = "it sees the graph as it was read; write a `def`, or a `let` inside the rule"
    checker = Checker(names, GRAPH_KNOWN, "a top-level `let`", why)
    value = checker.check(let.value)
    term = terms.Global(let.name.span, value.type, (value,))
    checker.constant(term)
    return term


def _check_param(param: syntax.Param, names: Namespace, overrides: Overrides) -> Term:
    checker = Checker(names, ENGINES_KNOWN, "a `param`", "write a `let`")
    if param.type:
        type = _resolve(param.type, names)
        value = checker.expect(param.value, type)
    else:
        value = checker.check(param.value)
        type = value.type
    if type.innermost not in (*SETTABLE, INVALID):
        hint = f"give its type, as in `param {param.name.text}: List[Str] = []`"
        message = "this param's type is unclear"
        if type.innermost != NEVER:
            hint = "it can be a Bool, Int, Float, Str or Engine, or a list of them"
            message = f"a param cannot be {type.with_article}"
        names.problems.error("type", message, param.name.span, hint=hint)
        type = INVALID
    if type == INVALID:
        overrides.declared.add(param.name.text)
        return invalid(param.name.span)
    checker.constant(value)
    return terms.Use(param.name.span, type, (overrides.term_for(param.name, type) or value,))


def _resolve(written: syntax.TypeName, names: Namespace) -> Type:
    error, lists = names.problems.error, 0
    while written.name.text == "List" and written.item and lists < limits.TYPE_NESTING:
        written, lists = written.item, lists + 1
    name = written.name.text
    if name == "List" and written.item:
        limit = f"{limits.TYPE_NESTING} levels of nesting"
        error("limit", f"these lists are over the limit of {limit}", written.name.span)
    elif name == "List":
        message = "a List needs the type of its items"
        error("type", message, written.span, hint="write `List[Int]`, say")
    elif name not in _TYPES:
        hint = (
            did_you_mean(name, [*_TYPES, "List"]) or f"the types are {', '.join(_TYPES)} and List"
        )
        error("unknown-name", f"there is no type `{name}`", written.name.span, hint=hint)
    elif written.item:
        error("type", f"only a List has items, not {_TYPES[name].with_article}", written.span)
    type = INVALID if written.item else _TYPES.get(name, INVALID)
    for _ in range(lists):
        type = list_of(type)
    return type
