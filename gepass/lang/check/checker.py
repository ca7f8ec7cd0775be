"""The type checker for expressions: syntax in, terms out, and every mistake reported."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count
from operator import attrgetter
from typing import Any

from attrs import evolve

from gepass.ir.phases import ENGINES_KNOWN, GRAPH_KNOWN, Phase
from gepass.ir.replacement import Replacement
from gepass.lang import limits
from gepass.lang.check import hints, terms
from gepass.lang.check.names import Namespace
from gepass.lang.check.terms import Function, Read, Term, invalid
from gepass.lang.library.context import Context, Fault
from gepass.lang.library.display import OMITTED, is_known
from gepass.lang.library.fields import FIELDS
from gepass.lang.library.functions import FUNCTIONS, TAKE_SEVERAL
from gepass.lang.library.operators import OPERATORS
from gepass.lang.library.regexes import check_regex
from gepass.lang.library.signatures import Signature, checked_as, choose
from gepass.lang.library.types import (
    ANY,
    BOOL,
    ENGINE,
    FLOAT,
    GRAPH,
    INT,
    INVALID,
    NEVER,
    STR,
    Type,
    fits,
    join,
    list_of,
    map_of,
    type_of,
)
from gepass.lang.syntax import tree as syntax
from gepass.support.diagnostics import GepassError, Hint, Span, change, counted, did_you_mean


def engine_term(name: str, span: Span) -> Term:
    signature = Signature((), ENGINE, lambda context: context.engines[name])
    term = terms.Apply(span, ENGINE, (), signature)
    term.read(Read(ENGINES_KNOWN, f"the engine `{name}`", span))
    return term


class Checker:
    """Checks the expressions of one rule, definition or test, which runs in `phase`."""

    def __init__(
        self, names: Namespace, phase: Phase = Phase.CHECK, who: str = "", why: str | None = None
    ) -> None:
        self.names, self.problems = names, names.problems
        self.phase, self.who, self.why = phase, who, why
        self.locals: dict[str, Term] = {}
        self._slots = count()
        self._nesting = 0
        self._said_too_deep = False

    def declare(self, name: syntax.Word, type: Type) -> terms.Variable:
        self.names.check_not_reserved(name.text, name.span)
        variable = terms.Variable(name.span, type, (), next(self._slots))
        self.locals[name.text] = variable
        self.names.observer.declared(name, type)
        return variable

    def expect(self, expr: syntax.Expr, wanted: Type) -> Term:
        return self.convert(self.check(expr, wanted), wanted)

    def convert(self, term: Term, wanted: Type) -> Term:
        if not fits(term.type, wanted):
            message = f"expected {wanted.with_article}, but this is {term.type.with_article}"
            hint = hints.for_mismatch(term.type, wanted, term.span)
            return self._error("type", message, term.span, hint)
        if term.type.innermost == ANY and wanted.innermost not in (ANY, INVALID):
            return terms.Apply(term.span, wanted, (term,), checked_as(wanted))
        return term

    def require(
        self, term: Term, holds: Callable[[Any], bool], message: str, *, sees_unknown: bool = False
    ) -> Term:
        """`term`, with a check of its value: now if it is constant, or else when it is run."""

        def run(context: Context, value: Any) -> Any:
            context.spend_on(value)
            if not holds(value):
                raise Fault(message)
            return value

        checked = terms.Apply(
            term.span, term.type, (term,), Signature((), term.type, run, sees_unknown=sees_unknown)
        )
        self.constant(checked)
        return checked

    def known(self, term: Term, what: str) -> Term:
        return self.require(term, is_known, f"{what} cannot be unknown", sees_unknown=True)

    def constant(self, term: Term) -> Any:
        """The value of `term` if it is known without a graph, and else None."""
        try:
            return self.names.constants.evaluate(term) if term.is_constant else None
        except GepassError as error:
            self.problems.add(*error.diagnostics)
            term.valid = False
            return None

    def check(self, expr: syntax.Expr, wanted: Type | None = None) -> Term:
        """`wanted` only improves hints."""
        if self._nesting >= limits.NESTING:
            return self._too_deep(expr.span)
        self._nesting += 1
        term = self._check(expr, wanted)
        self._nesting -= 1
        self.names.observer.checked(expr, term, wanted, self.locals)
        if term.depth > limits.NESTING:
            return self._too_deep(expr.span) if term.valid else invalid(expr.span)
        if term.type.depth > limits.TYPE_NESTING:
            message = f"these lists are over the limit of {limits.TYPE_NESTING} levels of nesting"
            return self._error("limit", message, expr.span)
        return term

    def _too_deep(self, span: Span) -> Term:
        message = f"this expression is over the limit of {limits.NESTING} levels of nesting"
        if not self._said_too_deep:
            self._said_too_deep = True
            hint = "the levels of the `def`s and `let`s that it uses count too"
            self._error("limit", message, span, hint)
        return invalid(span)

    def _error(self, code: str, message: str, span: Span, hint: str | None = None) -> Term:
        self.problems.error(code, message, span, hint=hint)
        return invalid(span)

    def _check(self, expr: syntax.Expr, wanted: Type | None) -> Term:
        span = expr.span
        match expr:
            case syntax.Literal(value=value):
                return terms.Constant(span, type_of(value), (), value)
            case syntax.Omitted():
                return terms.Constant(span, INT, (), OMITTED)
            case syntax.Name():
                return self._name(expr, wanted)
            case syntax.Field():
                return self._field(expr)
            case syntax.Operation():
                return self._operation(expr)
            case syntax.Comparison():
                return self._comparison(expr)
            case syntax.Logic():
                parts = tuple([self.expect(operand, BOOL) for operand in expr.operands])
                return terms.Logic(span, BOOL, parts, expr.operator == "or")
            case syntax.Default():
                return self._default(expr)
            case syntax.Conditional():
                branches = self.check(expr.then, wanted), self.check(expr.otherwise, wanted)
                type = self._common(branches, "the two sides of this `if`")
                return terms.Conditional(span, type, (self.expect(expr.condition, BOOL), *branches))
            case syntax.Call():
                return self._call(expr)
            case syntax.List():
                return self._list(span, [self.check(item, wanted) for item in expr.items])
            case syntax.Comprehension():
                return self._comprehension(expr)
            case syntax.Map():
                values = [self.expect(entry.value, ANY) for entry in self.entries(expr.entries)]
                keys = tuple(dict.fromkeys(entry.key.text for entry in expr.entries))
                return terms.MapOf(span, map_of(ANY), tuple(values), keys)
        raise NotImplementedError(expr)

    def entries(self, entries: Sequence[syntax.Entry]) -> list[syntax.Entry]:
        firsts: dict[str, syntax.Entry] = {}
        for entry in entries:
            first = firsts.setdefault(entry.key.text, entry)
            if first is not entry:
                message = f"`{entry.key.text}` is given twice"
                self.problems.error("duplicate", message, entry.key.span, first.key.span)
        return list(firsts.values())

    def _reading(self, term: Term, read: Read | None) -> Term:
        """`term`, which reads `read` itself or through a definition."""
        if read is None:
            return term
        term.read(read)
        if read.phase > self.phase:
            spans = dict.fromkeys((term.span, read.span))
            message = f"{self.who} cannot read {read.what}"
            self.problems.error("phase", message, *spans, hint=self.why)
            return invalid(term.span)
        return term

    def _name(self, expr: syntax.Name, wanted: Type | None) -> Term:
        name, span = expr.text, expr.span
        found = self.locals.get(name) or self.names.find(name, Term, span)
        if isinstance(found, terms.Variable):
            variable = evolve(found, span=span)
            variable.marks = found.marks
            return variable
        if isinstance(found, Term):
            return self._reading(terms.Use(span, found.type, (found,)), found.latest)
        if name in self.names.engines:
            engine = engine_term(name, span)
            return self._reading(engine, engine.latest)
        if name == "graph":
            graph = terms.Apply(span, GRAPH, (), Signature((), GRAPH, attrgetter("plan.graph")))
            return self._reading(graph, Read(GRAPH_KNOWN, "the graph", span))
        known = [*self.locals, *self.names.visible(Term), *self.names.engines, "graph"]
        hint = hints.for_name(name, known)
        if hint is None and wanted == ENGINE:
            hint = self.names.hint_to_declare(span, f'engine {name} {{ backend = "ort" }}')
        elif hint is None and name[0].isupper():
            hint = Hint(f'for an op type, write a string: "{name}"', change(span, f'"{name}"'))
        if name in FUNCTIONS or name in self.names.visible(Function):
            hint = f"`{name}` is a function: call it, as in `{name}(...)`"
        self.names.missing("engine" if wanted == ENGINE else "name", name, span, hint)
        return invalid(span)

    def _field(self, expr: syntax.Field) -> Term:
        owner, name = self.check(expr.owner), expr.name.text
        if owner.type.name == "Map" or owner.type == ANY:
            key = terms.Constant(expr.name.span, STR, (), name)
            return self._operate("[]", expr.span, (owner, key))
        if owner.type in (INVALID, NEVER):
            return terms.Constant(expr.span, owner.type, (), None)
        signature = FIELDS.get(owner.type, {}).get(name)
        if signature is None:
            message = f"{owner.type.with_article} has no field `{name}`"
            hint = hints.for_field(owner.type, expr)
            return self._error("unknown-name", message, expr.name.span, hint)
        term = terms.Apply(expr.span, signature.result, (owner,), signature)
        if signature.phase is None:
            return term
        read = Read(signature.phase, f"`.{name}`, which is not decided yet", expr.span)
        if name == "marks":
            term.marks = read
        return self._reading(term, read)

    def _operation(self, expr: syntax.Operation) -> Term:
        if expr.operator == "not":
            return self._operate("not", expr.span, (self.expect(expr.operands[0], BOOL),))
        operands = tuple([self.check(operand) for operand in expr.operands])
        if expr.operator == "**" and operands[0].type == INT:
            exponent = operands[1]
            if exponent.type == INT and (self.constant(exponent) or 0) < 0:
                operands = (operands[0], terms.Use(exponent.span, FLOAT, (exponent,)))
        return self._operate(expr.operator, expr.span, operands)

    def _operator(self, operator: str, span: Span, operands: Sequence[Term]) -> Signature | None:
        given = [operand.type for operand in operands]
        if INVALID in given:
            return None
        name = {"[]": "an index", "[:]": "a slice"}.get(operator, f"`{operator}`")
        signature = choose(name, OPERATORS[operator], given)
        if signature is None:
            shown = [o for o in operands if getattr(o, "value", None) is not OMITTED]
            found = " and ".join(operand.type.with_article for operand in shown)
            hint = hints.for_operands(operator, operands, span)
            self._error("type", f"{name} cannot take {found}", span, hint)
        return signature

    def _operate(self, operator: str, span: Span, operands: tuple[Term, ...]) -> Term:
        form = self._operator(operator, span, operands)
        return terms.Apply(span, form.result, operands, form) if form else invalid(span)

    def _comparison(self, expr: syntax.Comparison) -> Term:
        self._check_dtypes(expr)
        parts = [self.check(expr.operands[0])]
        for operand in expr.operands[1:]:
            parts.append(self.check(operand, parts[-1].type))
        forms = [
            self._operator(operator, expr.span, parts[position : position + 2])
            for position, operator in enumerate(expr.operators)
        ]
        signatures = tuple(filter(None, forms))
        if len(signatures) < len(forms):
            return invalid(expr.span)
        if len(signatures) == 1:
            return terms.Apply(expr.span, BOOL, tuple(parts), signatures[0])
        return terms.Chain(expr.span, BOOL, tuple(parts), signatures)

    def _check_dtypes(self, expr: syntax.Comparison) -> None:
        if not any(isinstance(e, syntax.Field) and e.name.text == "dtype" for e in expr.operands):
            return
        for operand in expr.operands:
            for item in operand.items if isinstance(operand, syntax.List) else (operand,):
                name = item.value if isinstance(item, syntax.Literal) else None
                if isinstance(name, str) and (hint := hints.for_dtype(name, item.span)):
                    message = f'no tensor has the dtype "{name}"'
                    self.problems.warn("dtype", message, item.span, hint)

    def _default(self, expr: syntax.Default) -> Term:
        parts = self.check(expr.value), self.check(expr.fallback)
        if isinstance(expr.value, syntax.Literal | syntax.List | syntax.Map):
            hint = "`??` binds tighter than `*` and `>`: write `(a > 1) ?? false`"
            message = "the left side of `??` is never unknown"
            return self._error("type", message, expr.value.span, hint)
        return terms.Default(expr.span, self._common(parts, "the two sides of `??`"), parts)

    def _common(self, parts: Sequence[Term], what: str) -> Type:
        common = NEVER
        for part in parts:
            joined = join(common, part.type)
            if joined is None:
                found = f"{common.with_article} and {part.type.with_article}"
                return self._error("type", f"{what} differ in type: {found}", part.span).type
            common = joined
        return common

    def _list(self, span: Span, items: Sequence[Term]) -> Term:
        type = list_of(self._common(items, "the items of this list"))
        return terms.ListOf(span, type, tuple(items))

    def _comprehension(self, expr: syntax.Comprehension) -> Term:
        outer, loops = dict(self.locals), []
        if len(expr.loops) > limits.NESTING:
            return self._too_deep(expr.span)
        for loop in expr.loops:
            source = self.check(loop.items)
            if source.type == ANY:
                source = terms.Apply(source.span, list_of(ANY), (source,), checked_as(list_of(ANY)))
            elif source.type.name != "List" and source.type not in (INVALID, NEVER):
                message = f"`for` needs a list, but this is {source.type.with_article}"
                source = self._error("type", message, source.span)
            slot = self.declare(loop.name, source.type.item or source.type).slot
            filters = [self.expect(loop.filter, BOOL)] if loop.filter else []
            loops.append((source, loop.name.text, slot, filters))
        term = self.check(expr.item)
        type, flattens = list_of(term.type), False
        for source, name, slot, filters in reversed(loops):
            term = terms.Loop(expr.span, type, (source, term, *filters), name, slot, flattens)
            flattens = True
        self.locals = outer
        return term

    def _call(self, expr: syntax.Call) -> Term:
        name = expr.function.text
        function = self.names.find(name, Function, expr.function.span)
        arguments = [self.check(argument) for argument in expr.arguments]
        if isinstance(function, Function):
            return self._call_definition(expr, function, arguments)
        if name in FUNCTIONS:
            return self._call_builtin(expr, arguments)
        hint: str | None = did_you_mean(name, [*FUNCTIONS, *self.names.visible(Function)])
        if name in self.names.visible(Replacement):
            hint = f"`{name}` makes nodes: it can only follow `replace ... by`"
        self.names.missing("function", name, expr.function.span, hint)
        return invalid(expr.span)

    def _call_definition(self, expr: syntax.Call, function: Function, given: list[Term]) -> Term:
        if len(given) != len(function.parameters):
            wanted = counted(len(function.parameters), "argument")
            message = f"`{expr.function.text}` takes {wanted}, not {len(given)}"
            self.problems.error("arguments", message, expr.span, function.span)
            return invalid(expr.span)
        arguments = tuple(map(self.convert, given, function.parameters))
        call = terms.Call(expr.span, function.body.type, arguments, function)
        return self._reading(call, function.body.latest)

    def _call_builtin(self, expr: syntax.Call, arguments: list[Term]) -> Term:
        name = expr.function.text
        if name in TAKE_SEVERAL and len(arguments) > 1:
            arguments = [self._list(expr.span, arguments)]
        given = [argument.type for argument in arguments]
        if INVALID in given:
            return invalid(expr.span)
        form = choose(f"`{name}`", FUNCTIONS[name], given)
        if form is None:
            found = " and ".join(type.with_article for type in given) or "nothing"
            hint = hints.for_call(name, FUNCTIONS[name])
            return self._error("arguments", f"`{name}` cannot take {found}", expr.span, hint)
        if form.regex is not None and isinstance(text := self.constant(arguments[form.regex]), str):
            try:
                check_regex(text, form.groups)
            except Fault as fault:
                return self._error("value", fault.message, arguments[form.regex].span, fault.hint)
        term = terms.Apply(expr.span, form.result, tuple(arguments), form)
        read = None if form.phase is None else Read(form.phase, "the graph", expr.span)
        return self._reading(term, read)
