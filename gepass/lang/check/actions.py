"""The actions: the phase of each, and the checking of what it is given."""

from __future__ import annotations

from attrs import frozen

from gepass.diagnostics import Span, did_you_mean
from gepass.ir import Origin
from gepass.lang.check import terms
from gepass.lang.check.checker import Checker
from gepass.lang.check.terms import Term
from gepass.lang.library.types import ANY, ENGINE, INT, KERNEL, NODE, STR, Type, list_of, map_of
from gepass.lang.syntax import tree as syntax

PHASE_OF = {
    "set": 1,
    **dict.fromkeys(("pin", "forbid", "together"), 2),
    **dict.fromkeys(("place", "mark"), 4),
    **dict.fromkeys(("stream", "scope", "fuse", "split"), 5),
    **dict.fromkeys(("evict", "dissolve"), 6),
    **dict.fromkeys(("warn", "error"), 7),
}


@frozen(eq=False)
class ActionTerms:
    """A checked action. It becomes a `matches.Action` for each match."""

    verb: str
    origin: Origin
    span: Span
    targets: tuple[Term, ...] = ()
    engines: tuple[Term, ...] = ()
    text: tuple[Term, ...] = ()
    """To be joined. A message has a part for each side of a `+`, so that it survives an unknown."""
    value: Term | None = None
    options: Term | None = None

    @property
    def terms(self) -> list[Term]:
        return [*self.targets, *self.engines, *self.text, *filter(None, (self.value, self.options))]


def check_action(action: syntax.Action, origin: Origin, checker: Checker) -> ActionTerms:
    verb, span = action.verb, action.span
    if verb == "set":
        return _check_set(action, origin, checker)
    kind = KERNEL if PHASE_OF[verb] == PHASE_OF["evict"] else NODE
    targets = tuple(_one_or_list(expr, kind, checker) for expr in action.targets)
    if verb == "forbid":
        engines = tuple(_one_or_list(expr, ENGINE, checker) for expr in action.engines)
    else:
        engines = tuple(checker.expect(expr, ENGINE) for expr in action.engines)
        if len(engines) > 1:
            hint = (
                "for a second choice, write a rule of lower priority" if verb == "place" else None
            )
            checker.problems.error(f"`{verb}` takes one engine", engines[1].span, hint=hint)
    options = _check_options(action.options, checker) if action.options else None
    return ActionTerms(
        verb, origin, span, targets, engines, _check_text(action, checker), None, options
    )


def _one_or_list(expr: syntax.Expr, kind: Type, checker: Checker) -> Term:
    term = checker.check(expr, kind)
    return checker.convert(term, list_of(kind) if term.type.name == "List" else kind)


def _check_text(action: syntax.Action, checker: Checker) -> tuple[Term, ...]:
    if action.value is None:
        return (terms.Constant(action.span, STR, (), action.side),) if action.side else ()
    text = checker.expect(action.value, STR)
    if action.verb in ("warn", "error"):
        return tuple(checker.convert(summand, STR) for summand in _summands(text))
    if action.verb == "mark" and text.marks:
        checker.problems.error(
            "a mark's label cannot depend on `.marks`",
            *dict.fromkeys((text.span, text.marks.span)),
            hint="labels made from labels might never end; test `.marks` in a `where`",
        )
    what = "a scope's name" if action.verb == "scope" else "a label"
    return (checker.require(text, bool, f"{what} cannot be empty"),)


def _summands(text: Term) -> list[Term]:
    if isinstance(text, terms.Apply) and text.signature.joins_text:
        return [summand for part in text.parts for summand in _summands(part)]
    return [text]


def _check_set(action: syntax.Action, origin: Origin, checker: Checker) -> ActionTerms:
    assert action.value is not None
    value = checker.expect(action.value, ANY)
    if "Map" in str(value.type):
        checker.problems.error("an attribute cannot be a map", value.span)
    match action.targets[0]:
        case syntax.Field(owner=syntax.Field(name=syntax.Word(text="attrs")) as attrs, name=word):
            name: Term = terms.Constant(word.span, STR, (), word.text)
        case syntax.Operation(
            operator="[]", operands=(syntax.Field(name=syntax.Word(text="attrs")) as attrs, key)
        ):
            name = checker.expect(key, STR)
        case other:
            hint = "write `set n.attrs.name = value`; to choose an engine, write `place n on e`"
            checker.problems.error("only an attribute can be set", other.span, hint=hint)
            return ActionTerms("set", origin, action.span)
    target = _one_or_list(attrs.owner, NODE, checker)
    return ActionTerms("set", origin, action.span, (target,), text=(name,), value=value)


def _check_options(options: syntax.Map, checker: Checker) -> Term:
    checked = {}
    for entry in checker.entries(options.entries):
        match entry.key.text:
            case "max_nodes":
                term = checker.expect(entry.value, INT)
                term = checker.require(term, lambda n: n > 0, "`max_nodes` must be at least 1")
            case "strict":
                message = '`strict` must be "abort" or "bypass"'
                term = checker.expect(entry.value, STR)
                term = checker.require(term, ("abort", "bypass").__contains__, message)
            case "options":
                term = checker.expect(entry.value, map_of(ANY))
            case other:
                hint = did_you_mean(other, ("max_nodes", "strict", "options"))
                checker.problems.error(
                    f"a scope has no option `{other}`",
                    entry.key.span,
                    hint=hint or "it has max_nodes and strict; the engine's go in `options: {...}`",
                )
                continue
        checked[entry.key.text] = term
    return terms.MapOf(options.span, map_of(ANY), tuple(checked.values()), tuple(checked))
