"""Which declaration each name in the files stands for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from attrs import frozen

from gepass.backends.catalog import built_in_engines
from gepass.ir.replacement import Replacement
from gepass.lang.check.terms import Function, Variable
from gepass.lang.library.types import ENGINE, INVALID
from gepass.lang.syntax import tree as syntax
from gepass.lang.syntax.modules import Module
from gepass.lsp.analysis import Analysis, walk, with_imports
from gepass.support.diagnostics import Span


@frozen(eq=False)
class Symbol:
    name: str
    signature: str
    """Such as `param small: Int`."""
    definitions: tuple[Span, ...]
    """An engine may be declared in several files, or be built in and have none."""
    declaration: syntax.Syntax | None = None
    """None for a local name."""

    @property
    def is_built_in(self) -> bool:
        is_engine = not self.definitions or isinstance(self.declaration, syntax.Engine)
        return is_engine and self.name in built_in_engines()


class Symbols:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._declared = {
            span: Symbol(span.text, _typed(span.text, type), (span,))
            for span, type in analysis.variables.items()
        }
        self._own: dict[Module, list[Symbol]] = {}
        self.engines = {n: Symbol(n, f"engine {n}: {ENGINE}", ()) for n in built_in_engines()}
        for module in analysis.namespaces:
            self._declare(module)
        self.occurrences: dict[Span, Symbol] = {
            **self._declared,
            **{span: each for each in self.engines.values() for span in each.definitions},
        }
        for module in analysis.namespaces:
            for declaration in module.tree.declarations:
                uses = self._uses(declaration, module)
                self.occurrences |= {span: symbol for span, symbol in uses if symbol}

    def at(self, offset: int) -> tuple[Span, Symbol] | None:
        for span, symbol in self.occurrences.items():
            if span.start <= offset <= span.end and self._analysis.is_here(span):
                return span, symbol
        return None

    def visible(self, module: Module) -> list[Symbol]:
        """The top-level names of a file, before the imported ones that they shadow."""
        return [symbol for each in (module, *module.imports) for symbol in self._own[each]]

    def params(self, module: Module) -> list[Symbol]:
        """Those that a test can set."""
        symbols = (symbol for each in with_imports(module) for symbol in self._own[each])
        return [each for each in symbols if isinstance(each.declaration, syntax.Param)]

    def _declare(self, module: Module) -> None:
        own = self._own[module] = []
        for each in module.tree.declarations:
            if isinstance(each, syntax.Import | syntax.Test):
                continue
            name, span = each.name.text, each.name.span
            if isinstance(each, syntax.Engine):
                others = self.engines[name].definitions if name in self.engines else ()
                self.engines[name] = Symbol(name, f"engine {name}: {ENGINE}", (*others, span), each)
                continue
            self._declared[span] = Symbol(name, self._signature(each, module), (span,), each)
            own.append(self._declared[span])

    def _signature(self, declaration: syntax.Definition | syntax.Rule, module: Module) -> str:
        name = declaration.name.text
        written = f"{type(declaration).__name__.lower()} {name}"
        checked = self._analysis.namespaces[module].own.get(name)
        if not isinstance(declaration, syntax.Definition) or checked is None:
            return written
        if isinstance(declaration, syntax.Def) and isinstance(checked, Function):
            parameters = ", ".join(each.span.text for each in declaration.parameters)
            return _typed(f"{written}({parameters})", checked.body.type)
        if isinstance(checked, Replacement):
            return f"{written}({', '.join([*checked.inputs, *checked.attributes])})"
        return written if isinstance(checked, Function) else _typed(written, checked.type)

    def _uses(self, root: syntax.Syntax, module: Module) -> Iterator[tuple[Span, Symbol | None]]:
        visible = self.visible(module)
        replacements = [*map(replacement_of, root.children())]
        for part in walk(root):
            match part:
                case syntax.Name(text=name):
                    yield (
                        part.span,
                        (
                            self._local(part, root)
                            or _find(name, visible, syntax.Param, syntax.Let)
                            or self.engines.get(name)
                        ),
                    )
                case syntax.Call(function=word):
                    kind = syntax.Function if part in replacements else syntax.Def
                    yield word.span, _find(word.text, visible, kind)
                case syntax.Match(chains=chains):
                    # A pattern declares a name where it first stands.
                    firsts: dict[str, Span] = {}
                    for word in (each.name for chain in chains for each in chain.bindings):
                        yield word.span, self._declared.get(firsts.setdefault(word.text, word.span))
                case syntax.Test(params=syntax.Map(entries=entries)):
                    for key in (entry.key for entry in entries):
                        yield unquoted(key.span), _find(key.text, self.params(module), syntax.Param)

    def _local(self, name: syntax.Name, root: syntax.Syntax) -> Symbol | None:
        typed = self._analysis.expressions.get(name)
        term = typed.local.get(name.text) if typed else None
        if term is None or isinstance(term, Variable):
            return self._declared.get(term.span) if term else None
        # The checker puts a constant `let`'s value in the place of its name.
        lets = (each.name for each in root.children() if isinstance(each, syntax.Let))
        return next((self._declared.get(w.span) for w in lets if w.text == name.text), None)


def replacement_of(part: syntax.Syntax) -> syntax.Expr | None:
    """What follows `by`, where a call names a `function` and not a `def`."""
    return part.value if isinstance(part, syntax.Action) and part.verb == "replace" else None


def _find(name: str, symbols: Iterable[Symbol], *kinds: type) -> Symbol | None:
    return next((s for s in symbols if s.name == name and isinstance(s.declaration, kinds)), None)


def _typed(text: str, type: object) -> str:
    return text if type == INVALID else f"{text}: {type}"


def unquoted(span: Span) -> Span:
    """What is between the quotes, if the span starts with a string; and else the span."""
    text = span.text
    start = 2 if text.startswith(('r"', "r'")) else 1 if text.startswith(('"', "'")) else 0
    end = text.find(text[start - 1], start) if start else -1
    return span if end < 0 else Span(span.source, span.start + start, span.start + end)
