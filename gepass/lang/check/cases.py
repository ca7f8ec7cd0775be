"""`test` blocks, checked."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from attrs import frozen

from gepass.ir import EngineSpec
from gepass.ir.phases import ENGINES_KNOWN, Phase
from gepass.lang.check.checker import Checker
from gepass.lang.check.names import Namespace
from gepass.lang.check.terms import Term
from gepass.lang.eval.compiler import Compiler
from gepass.lang.library.types import BOOL, INT, Type
from gepass.lang.syntax import tree as syntax
from gepass.support.diagnostics import GepassError, Span, did_you_mean


@frozen(eq=False)
class TestCase:
    name: str
    span: Span
    """Of its name."""
    file: Path
    params: Mapping[str, object]
    dims: Mapping[str, int]
    graph_text: str | None
    graph_path: Path | None
    graph_span: Span
    conditions: tuple[Term, ...]
    messages: tuple[syntax.ExpectMessage, ...]


def check_test(
    test: syntax.Test,
    file: Path,
    names: Namespace,
    params: Mapping[str, Type],
    engines: Mapping[str, EngineSpec],
) -> TestCase:
    """`params` are those of the test's file and of all that it imports."""
    error = names.problems.error
    conditions, messages = [], []
    for expectation in test.expectations:
        if isinstance(expectation, syntax.Expect):
            conditions.append(Checker(names).expect(expectation.condition, BOOL))
        elif expectation.kind.text in ("error", "warn"):
            messages.append(expectation)
        else:
            hint = 'write `expect error "text"` or `expect warn "text"`'
            message = f"a test cannot expect `{expectation.kind.text}`"
            error("test", message, expectation.kind.span, hint=hint)
    if conditions and any(message.kind.text == "error" for message in messages):
        hint = "move this expectation to a test of its own"
        error("test", "a run that fails leaves no plan to read", conditions[0].span, hint=hint)
    if not test.inline and "\0" in test.graph.text:
        error("value", "a path cannot hold a NUL character", test.graph.span)
    return TestCase(
        test.name.text,
        test.name.span,
        file,
        _check_params(test.params, names, params, engines) if test.params else {},
        _check_dims(test.dims, names) if test.dims else {},
        test.graph.text if test.inline else None,
        None if test.inline else file.parent / test.graph.text,
        test.graph.span,
        tuple(conditions),
        tuple(messages),
    )


def _check_dims(given: syntax.Map, names: Namespace) -> dict[str, int]:
    checker = Checker(names, Phase.SETTINGS, "a test's `dims`")
    entries = checker.entries(given.entries)
    return {entry.key.text: checker.constant(checker.expect(entry.value, INT)) for entry in entries}


def _check_params(
    given: syntax.Map,
    names: Namespace,
    params: Mapping[str, Type],
    engines: Mapping[str, EngineSpec],
) -> dict[str, object]:
    checker = Checker(names, ENGINES_KNOWN, "a test's `with`")
    # An engine whose declaration has a mistake has no settings.
    blank = {name: EngineSpec(name, "") for name in names.engines}
    compiler = Compiler.without_graph({**blank, **engines})
    values = {}
    for entry in checker.entries(given.entries):
        name = entry.key.text
        if name not in params:
            names.missing("param", name, entry.key.span, did_you_mean(name, params))
            continue
        term = checker.known(checker.expect(entry.value, params[name]), f"`{name}`")
        try:
            values[name] = _by_name(compiler.evaluate(term)) if term.valid else None
        except GepassError as failure:
            names.problems.add(*failure.diagnostics)
    return values


def _by_name(value: object) -> object:
    """An engine is handed over by its name, as `--set` does it."""
    if isinstance(value, list):
        return list(map(_by_name, value))
    return value.name if isinstance(value, EngineSpec) else value
