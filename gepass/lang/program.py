"""Rule files, loaded and checked as one program."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path

from attrs import evolve, field, frozen

from gepass.engines.registry import Catalog
from gepass.ir import NOTHING, EngineSpec
from gepass.ir.precision import Ranges
from gepass.lang.check.cases import TestCase, check_test
from gepass.lang.check.definitions import check_definitions
from gepass.lang.check.names import Namespace, Observer
from gepass.lang.check.params import Overrides
from gepass.lang.check.rules import Rule, check_rule
from gepass.lang.check.settings import EngineDeclarations, named_files
from gepass.lang.check.terms import Term
from gepass.lang.eval.compiler import Compiler
from gepass.lang.library.types import Type
from gepass.lang.op_tables.table import OpTable
from gepass.lang.problems import Problems
from gepass.lang.syntax import tree as syntax
from gepass.lang.syntax.modules import Module, load_modules, read_source
from gepass.lang.timings import Profile, Timings
from gepass.support.collector import collector_paused
from gepass.support.diagnostics import Diagnostic, Source, did_you_mean

__all__ = ["Program", "Rule", "TestCase", "load_program"]


@frozen(eq=False)
class Program:
    rules: list[Rule]
    """By name, and rules of one name by their files' content, so no order of writing shows."""
    engines: dict[str, EngineSpec]
    op_tables: dict[str, OpTable]
    """By the name of the engine."""
    tests: list[TestCase]
    params: Collection[str]
    inputs: list[Path]
    """The rule files, and the files that their engines name."""
    warnings: list[Diagnostic]
    namespaces: list[Namespace]
    """One for each file, where files that are alike count once."""
    catalog: Catalog
    timings: Timings = field(factory=Timings)
    profile: Profile | None = None
    """A device's profile, from which `timings` are taken once there is a graph."""
    """The seconds of each node by name, if a profile is given."""
    ranges: Ranges | None = None
    """If calibration inputs are given."""


@collector_paused()
def load_program(
    paths: Sequence[Path],
    params: Mapping[str, object] = NOTHING,
    *,
    catalog: Catalog,
    param_texts: Mapping[str, str] = NOTHING,
    disabled: Collection[str] = (),
    allow_libraries: bool = False,
    implied: Mapping[str, EngineSpec] = NOTHING,
    read: Callable[[Path], Source] = read_source,
    observer: Observer | None = None,
) -> Program:
    """Parse and check files and their imports. One `InputError` holds every mistake.

    Rules may name the `implied` engines without declaring them. A declaration replaces one.
    """
    problems = Problems()
    modules, files = load_modules(paths, problems, read)
    declared = [each for module in modules for each in module.tree.declarations]
    engines = {
        *catalog.built_in_engines(),
        *implied,
        *(e.name.text for e in declared if isinstance(e, syntax.Engine)),
    }
    linker = _Linker(catalog, problems, Overrides(params, param_texts, engines, problems))
    for module in modules:
        linker.check(module, observer or Observer())
    specs, tables = {**implied, **linker.engines.specs()}, linker.engines.op_tables
    if allow_libraries:
        specs = {name: evolve(spec, allows_libraries=True) for name, spec in specs.items()}
    tests = [check(specs) for check in linker.tests]
    problems.raise_any()

    linker.overrides.report_undeclared()
    rules = [linker.rules[key] for key in sorted(linker.rules)]
    known = {rule.name for rule in rules}
    for name in sorted(set(disabled) - known):
        message = f"there is no rule `{name}`"
        problems.error("unknown-name", message, hint=did_you_mean(name, known, most=3))
    problems.raise_any()
    return Program(
        [rule for rule in rules if rule.name not in disabled],
        specs,
        tables,
        tests,
        linker.overrides.declared,
        [*files, *named_files(specs.values()), *(table.path for table in tables.values())],
        problems.warnings,
        list(linker.namespaces.values()),
        catalog,
    )


class _Linker:
    """Checks the modules, each after its imports, and gathers what they declare."""

    def __init__(self, catalog: Catalog, problems: Problems, overrides: Overrides) -> None:
        self.problems, self.overrides = problems, overrides
        self.engines = EngineDeclarations(catalog, problems)
        self.rules: dict[tuple[str, str], Rule] = {}
        self.tests: list[Callable[[Mapping[str, EngineSpec]], TestCase]] = []
        """They are checked last, since a `with` may read an engine's settings."""
        self.namespaces: dict[Module, Namespace] = {}
        self._params: dict[Module, dict[str, Type]] = {}
        self._constants = Compiler.without_graph()

    def check(self, module: Module, observer: Observer) -> None:
        declarations = module.tree.declarations
        names = self.namespaces[module] = Namespace(
            self.problems,
            self.overrides.engines,
            self._constants,
            [self.namespaces[each] for each in module.imports],
            doubtful=_doubtful_names(module),
            observer=observer,
            declarations=declarations,
        )
        observer.entered(module, names)
        definitions = [each for each in declarations if isinstance(each, syntax.Definition)]
        check_definitions(definitions, names, self.overrides)

        params = self._params[module] = {}
        for each in module.imports:
            params |= self._params[each]
        for word in (each.name for each in definitions if isinstance(each, syntax.Param)):
            if isinstance(term := names.own[word.text], Term):
                params[word.text] = term.type

        for declaration in declarations:
            if isinstance(declaration, syntax.Engine):
                self.engines.add(declaration, names, module.path.parent)
            elif isinstance(declaration, syntax.Rule):
                self._add_rule(declaration, module, names)
            elif isinstance(declaration, syntax.Test):
                self.tests.append(partial(check_test, declaration, module.path, names, params))

    def _add_rule(self, written: syntax.Rule, module: Module, names: Namespace) -> None:
        rule = check_rule(written, names)
        first = self.rules.setdefault((rule.name, module.digest), rule)
        if first is not rule:
            message = f"two rules are named `{rule.name}`"
            self.problems.error("duplicate", message, rule.span, first.span)
        start, end = written.span.start, written.span.end
        if not rule.actions and not any(start < gap.start < end for gap in module.tree.skipped):
            hint = 'add one, such as `place n on host`, `fuse n` or `warn "text"`'
            message = f"the rule `{rule.name}` has no action"
            self.problems.error("incomplete", message, rule.span, hint=hint)


def _doubtful_names(module: Module) -> set[str] | None:
    if not module.complete:
        return None
    return {word for gap in module.tree.skipped for word in re.findall(r"\w+", gap.text)}
