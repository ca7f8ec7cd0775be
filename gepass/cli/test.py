"""`gepass test`."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click
from attrs import evolve

from gepass.backends import catalog
from gepass.cli.planning import ALLOW_LIBRARIES, RULES
from gepass.cli.terminal import say, show_diagnostics
from gepass.support.diagnostics import Diagnostic, GepassError, InputError, Span
from gepass.support.shipped import default_rules

if TYPE_CHECKING:
    from gepass.ir import Graph
    from gepass.lang.program import TestCase

_RuleKey = tuple[str, int]
"""A rule's file's text and its place there, which stay the same however often it is loaded."""


@click.command("test")
@click.argument("paths", nargs=-1, type=RULES, metavar="RULES.ge ...")
@ALLOW_LIBRARIES
def command(paths: tuple[Path, ...], allow_libraries: bool) -> int:
    """Run the `test` blocks of rule files, and list the rules that no test fired."""
    from gepass.lang.program import load_program
    from gepass.lang.syntax.modules import read_source

    tests: list[TestCase] = []
    unfired: dict[_RuleKey, str] = {}
    for path in dict.fromkeys(paths or default_rules()):
        program, text = load_program([path], catalog=catalog), read_source(path).text
        tests += [test for test in program.tests if test.span.source.text == text]
        own = (rule for rule in program.rules if rule.span.source.text == text)
        unfired.update((_key(rule.span), f"{rule.name} ({rule.span})") for rule in own)

    failed = 0
    for test in tests:
        failures, fired = _run(test, allow_libraries)
        say(f"{'FAILED' if failures else 'ok':6}  {test.file}: {test.name}")
        show_diagnostics(failures)
        failed += bool(failures)
        for key in fired:
            unfired.pop(key, None)
    if unfired:
        say("", "Rules that no test fired:", *(f"  {rule}" for rule in unfired.values()))
    say("", f"{len(tests) - failed} passed, {failed} failed")
    return int(failed > 0)


def _key(span: Span) -> _RuleKey:
    return span.source.text, span.start


def _run(test: TestCase, allow_libraries: bool) -> tuple[list[Diagnostic], list[_RuleKey]]:
    from gepass.driver import Settings, compile_graph
    from gepass.lang.program import load_program
    from gepass.lang.tools.expectations import judge

    try:
        graph = _read_graph(test)
    except InputError as error:
        return [evolve(d, spans=(*d.spans, test.graph_span)) for d in error.diagnostics], []
    try:
        program = load_program(
            [test.file], test.params, allow_libraries=allow_libraries, catalog=catalog
        )
        compilation = compile_graph(lambda: graph, program, Settings())
    except GepassError as error:
        # The rules that a conflict or a broken pin points at have fired.
        blamed = [span for diagnostic in error.diagnostics for span in diagnostic.spans]
        return judge(test, None, error.diagnostics), _rules_holding(test, blamed)
    with closing(compilation.registry):
        plan = compilation.plan
        fired = [_key(tally.span) for tally in plan.record.rules if tally.span and tally.fired]
        return judge(test, compilation.interpreter, plan.diagnostics), fired


def _rules_holding(test: TestCase, spans: list[Span]) -> list[_RuleKey]:
    from gepass.lang.program import load_program

    rules = [_key(rule.span) for rule in load_program([test.file], catalog=catalog).rules]
    holders = (
        max((rule for rule in rules if rule[0] == text and rule[1] <= start), default=None)
        for text, start in map(_key, spans)
    )
    return list(filter(None, holders))


def _read_graph(test: TestCase) -> Graph:
    from gepass.targets import read_graph
    from gepass.targets.onnx.reader import read_onnx_text
    from gepass.targets.sizes import Sizes

    sizes = Sizes(test.dims, static=bool(test.dims))
    if test.graph_path is not None:
        return read_graph(test.graph_path, sizes)
    return read_onnx_text(test.graph_text or "", sizes)
