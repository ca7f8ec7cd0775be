"""What can be written at the cursor."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from attrs import evolve, frozen
from lsprotocol.types import CompletionItemKind as Kind

from gepass.backends import catalog
from gepass.lang.check.actions import OPTIONS
from gepass.lang.check.patterns import op_type
from gepass.lang.check.settings import SETTINGS
from gepass.lang.library.fields import FIELDS
from gepass.lang.library.functions import FUNCTIONS
from gepass.lang.library.types import ENGINE, INVALID, NODE, SIMPLE, TENSOR, Type
from gepass.lang.syntax import tree as syntax
from gepass.lang.syntax.modules import Module
from gepass.lsp import hover, reference
from gepass.lsp.analysis import Analysis, walk
from gepass.lsp.hover import Description
from gepass.lsp.ops import onnx_ops
from gepass.lsp.project import Project, real_path
from gepass.lsp.repair import Cursor, find_cursor, repair
from gepass.lsp.symbols import Symbol, Symbols, replacement_of
from gepass.lsp.trial import GraphNames
from gepass.support import shipped
from gepass.support.diagnostics import GepassError, Source, Span

MOST_SUGGESTIONS = 1000


@frozen
class Suggestion:
    text: str
    kind: Kind
    detail: str = ""
    documentation: str = ""


def complete(
    project: Project, source: Source, offset: int, graph: GraphNames
) -> tuple[Span, list[Suggestion]]:
    """The text to replace, and what may replace it, the likeliest first."""
    cursor = find_cursor(source, offset)
    if cursor is None:
        return Span(source, offset, offset), []
    found: dict[str, Suggestion] = {}
    for each in _suggest(project, cursor, graph):
        found.setdefault(each.text, each)
    suggestions = list(found.values())
    if len(suggestions) > MOST_SUGGESTIONS:
        typed = source.text[cursor.word.start : offset].casefold()
        suggestions = [each for each in suggestions if typed in each.text.casefold()]
    return cursor.word, [_spelled(each, cursor) for each in suggestions[:MOST_SUGGESTIONS]]


def _suggest(project: Project, cursor: Cursor, graph: GraphNames) -> Iterator[Suggestion]:
    if cursor.kind == "TEXT":
        yield from _ops(GraphNames()) if cursor.word.text[:1].isupper() else ()
        return
    try:
        repaired = repair(cursor)
    except GepassError:  # Over the limit of errors.
        return
    if repaired.offset is not None:
        path = Path(cursor.word.source.path)
        analysis = Analysis(project.with_texts({path: repaired.text}), path)
        if analysis.module:
            around = analysis.path_to(repaired.offset)
            site = _Site(analysis, analysis.module, Symbols(analysis), around, graph)
            yield from site.suggestions(cursor)
    for word in repaired.keywords if cursor.kind == "NAME" else ():
        yield Suggestion(word, Kind.Keyword, documentation=reference.about_keyword(word))


def _spelled(suggestion: Suggestion, cursor: Cursor) -> Suggestion:
    """A graph's names may hold anything, so they are escaped as their place needs."""
    text, opening = suggestion.text, cursor.token.text[: cursor.word.start - cursor.token.start]
    if cursor.kind != "STRING" and text.isidentifier():
        return suggestion
    quote = opening[-1:] or '"'
    if opening.startswith("r"):  # It has no escapes, but a regular expression in it has.
        return evolve(suggestion, text=re.sub(f"[{quote}\n\r]", _as_code_point, text))
    text = re.sub(r"[\0-\x1f]", _as_code_point, re.sub(rf"[\\{quote}]", r"\\\g<0>", text))
    return evolve(suggestion, text=text if opening else f'"{text}"')


def _as_code_point(character: re.Match[str]) -> str:
    return f"\\u{ord(character[0]):04x}"


@frozen
class _Site:
    """The place of the placeholder in the repaired file."""

    analysis: Analysis
    module: Module
    symbols: Symbols
    path: list[syntax.Syntax]
    graph: GraphNames

    def suggestions(self, cursor: Cursor) -> Iterable[Suggestion]:
        match self.path:
            case [_, action, call] | [_, action, call, syntax.Word()] if replacement_of(
                action
            ) is call and not isinstance(call, syntax.Field):
                return self._declared(Kind.Function, syntax.Function)
            case [_, syntax.Action(verb="set", targets=(target,)), field, syntax.Word()] if (
                field is target and not self._is_attrs(next(field.children()))
            ):
                return [_described("attrs", Kind.Field, hover.describe_field(NODE, "attrs"))]
            case [*_, syntax.Name() as name]:
                return self._names(name)
            case [*_, syntax.Literal()]:
                return self._strings()
            case [*_, syntax.Field(owner=owner), syntax.Word()]:
                return self._fields(owner)
            case [*_, syntax.Call(), syntax.Word()]:
                return self._functions()
            case [*_, syntax.Binding(op_types=ops), word] if word in ops:
                return _ops(self.graph, cursor.kind == "STRING")
            case [*_, syntax.TypeName(), syntax.Word()]:
                names = [*map(str, SIMPLE), "List"]
                return [_described(n, Kind.Class, hover.describe_type(n)) for n in names]
            case [*outer, syntax.Entry(), syntax.Word()]:
                written = [*outer[-1].children()]
                taken = {each.key.text for each in written if isinstance(each, syntax.Entry)}
                return [each for each in self._keys(outer) if each.text not in taken]
            case [syntax.Import(), _]:
                names = sorted(shipped.rule_files())
                return [*self._files(".ge"), *(Suggestion(name, Kind.File) for name in names)]
        return ()

    def _names(self, name: syntax.Name) -> Iterator[Suggestion]:
        typed = self.analysis.expressions.get(name)
        engines = [_symbol(each, Kind.EnumMember) for each in self.symbols.engines.values()][::-1]
        local = [
            Suggestion(text, Kind.Variable, "" if term.type == INVALID else f"{text}: {term.type}")
            for text, term in (typed.local.items() if typed else ())
        ]
        values = self._declared(Kind.Constant, syntax.Param, syntax.Let)
        wants_engine = typed is not None and typed.wanted == ENGINE
        yield from [*engines, *values, *local] if wants_engine else [*local, *values]
        yield from self._functions()
        yield _described("graph", Kind.Variable, hover.describe_graph())
        yield from engines

    def _declared(self, kind: Kind, *declarations: type) -> list[Suggestion]:
        visible = self.symbols.visible(self.module)
        return [_symbol(s, kind) for s in visible if isinstance(s.declaration, declarations)]

    def _functions(self) -> Iterator[Suggestion]:
        yield from self._declared(Kind.Function, syntax.Def)
        yield from (_described(n, Kind.Function, hover.describe_function(n)) for n in FUNCTIONS)

    def _fields(self, owner: syntax.Expr) -> Iterator[Suggestion]:
        type = self.analysis.type_of(owner)
        # In `all(t.`, the `for` that will say what `t` is has not been typed yet.
        unbound = type == INVALID and isinstance(owner, syntax.Name)
        for each in (TENSOR, NODE) if unbound else (type,):
            for name in FIELDS.get(each, ()):
                yield _described(name, Kind.Field, hover.describe_field(each, name))
        yield from (each for each in self._attributes(owner) if each.text.isidentifier())

    def _field_read(self, expr: syntax.Syntax) -> tuple[Type, str] | None:
        if isinstance(expr, syntax.Field):
            return self.analysis.type_of(expr.owner), expr.name.text
        return None

    def _is_attrs(self, expr: syntax.Syntax) -> bool:
        return self._field_read(expr) == (NODE, "attrs")

    def _attributes(self, attrs: syntax.Syntax) -> Iterator[Suggestion]:
        """Of the op types that the pattern gives the node, or else of all in the graph."""
        if not isinstance(attrs, syntax.Field) or not self._is_attrs(attrs):
            return
        bindings = (each for each in walk(self.path[0]) if isinstance(each, syntax.Binding))
        words = [w for b in bindings if b.name.text == attrs.owner.span.text for w in b.op_types]
        for op in [op_type(word.text)[1] for word in words] or self.graph.attributes:
            schema = onnx_ops().get(op)
            described = schema.attributes if schema else {}
            for name in [*self.graph.attributes.get(op, ()), *described]:
                yield Suggestion(name, Kind.Property, op, described.get(name, ""))

    def _keys(self, outer: list[syntax.Syntax]) -> Iterable[Suggestion]:
        types: dict[str, Type] = {}
        match outer:
            case [syntax.Engine()]:
                types = SETTINGS
            case [_, syntax.Action(verb=verb, options=options), map] if map is options:
                types = OPTIONS.get(verb, {})
            case [syntax.Test() as test, syntax.Map() as map] if map is test.params:
                params = self.symbols.params(self.module)
                return [_symbol(each, Kind.Constant) for each in params]
            case [syntax.Engine() as engine, syntax.Entry(key=syntax.Word(text="options")), _]:
                options_of = _backend_options(engine).items()
                return [
                    Suggestion(key, Kind.Property, getattr(kind, "__name__", str(kind)))
                    for key, kind in options_of
                ]
        return [_described(k, Kind.Property, hover.describe_key(k, types)) for k in types]

    def _strings(self) -> Iterable[Suggestion]:
        *outer, literal = self.path
        if isinstance(outer[-1], syntax.List):
            *outer, literal = outer
        match outer:
            case [*_, syntax.Comparison(operands=operands) | syntax.Operation(operands=operands)]:
                others = [each for each in operands if each is not literal]
                return [
                    suggestion
                    for other in others
                    for suggestion in (*self._values(other), *self._attributes(other))
                ]
            case [*_, syntax.Call(function=function, arguments=arguments)]:
                return self._arguments(function.text, arguments)
            case [syntax.Engine(), syntax.Entry(key=syntax.Word(text="backend"))]:
                return [Suggestion(name, Kind.Module) for name in catalog.backend_names()]
            case [syntax.Engine(), syntax.Entry(key=syntax.Word(text="ops"))]:
                return self._files(".csv", ".json")
        return ()

    def _arguments(self, function: str, given: tuple[syntax.Expr, ...]) -> Iterable[Suggestion]:
        if function == "node":
            return _listed(self.graph.values.get((NODE, "name"), {}))
        if function == "in_module":
            return _listed(self.graph.enclosing_modules)
        if any(form.regex for form in FUNCTIONS.get(function, ())):
            return [evolve(each, text=re.escape(each.text)) for each in self._values(given[0])]
        return ()

    def _values(self, expr: syntax.Syntax) -> Iterable[Suggestion]:
        read = self._field_read(expr)
        if read == (NODE, "op"):
            return _ops(self.graph)
        return _listed(self.graph.values.get(read, {})) if read else ()

    def _files(self, *suffixes: str) -> list[Suggestion]:
        here = self.analysis.path
        paths = sorted([*here.parent.glob("*"), *here.parent.glob("[!.]*/*")])
        return [
            Suggestion(path.relative_to(here.parent).as_posix(), Kind.File)
            for path in paths
            if path.suffix.lower() in suffixes and real_path(path) != real_path(here)
        ]


def _backend_options(engine: syntax.Engine) -> dict[str, object]:
    spec = catalog.built_in_engines().get(engine.name.text)
    name = spec.backend if spec else ""
    for each in engine.settings:
        if each.key.text == "backend" and isinstance(each.value, syntax.Literal):
            name = str(each.value.value)
    try:
        backend = catalog.find_backend(name)
    except GepassError:  # The check reports a plug-in that does not load.
        return {}
    return dict(backend.options) if backend else {}


def _ops(graph: GraphNames, with_domains: bool = False) -> Iterator[Suggestion]:
    present = graph.values.get((NODE, "op"), {})
    yield from _listed(graph.qualified_ops if with_domains else {})
    for op in [*present, *onnx_ops()]:
        schema = onnx_ops().get(op)
        yield Suggestion(op, Kind.Class, present.get(op, ""), schema.summary if schema else "")


def _listed(details: dict[str, str]) -> list[Suggestion]:
    return [Suggestion(text, Kind.Value, detail) for text, detail in details.items()]


def _symbol(symbol: Symbol, kind: Kind) -> Suggestion:
    return Suggestion(symbol.name, kind, symbol.signature, hover.describe_symbol(symbol).markdown())


def _described(text: str, kind: Kind, description: Description | None) -> Suggestion:
    assert description is not None
    return Suggestion(text, kind, description.code.partition("\n")[0], description.text)
